"""Whether a set of wheels will load on every target."""
