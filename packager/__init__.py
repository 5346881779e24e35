"""Build, audit, verify and publish releases of native GPU wheels."""

from packager.moved import keep_old_imports

__version__ = "0.2.0"

keep_old_imports()
