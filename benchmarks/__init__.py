"""Times packager and its peers side by side: `make bench`."""
