"""Readers and writers of file formats. Nothing here knows of recipes."""
