"""The folder that keeps downloads and earlier work between runs. Anything in it may be deleted."""

from packager.cache.folders import cache_root, cached_folder

__all__ = ["cache_root", "cached_folder"]
