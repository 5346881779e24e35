"""Pinning what goes into a release."""
