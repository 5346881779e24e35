"""From TOML files to a validated release."""
