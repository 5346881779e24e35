"""Drafts a recipe from files that already exist."""
