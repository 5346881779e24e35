"""Where the input files come from."""
