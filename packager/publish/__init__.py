"""The gate, and the places that a release can go to."""
