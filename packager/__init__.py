"""Build, audit, verify and publish releases of native GPU wheels."""

__version__ = "0.2.0"
