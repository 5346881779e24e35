"""The folder that keeps downloads and earlier work between runs."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path


def cache_root() -> Path:
    if chosen := os.environ.get("PACKAGER_CACHE_DIR"):
        return Path(chosen).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("packager", appauthor=False)


def cached_folder(area: str, key: str, fill: Callable[[Path], object]) -> Path:
    """Return the folder `area/key` of the cache, calling `fill` on an empty folder first if it is absent."""
    from filelock import FileLock

    folder = cache_root() / area / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f"{key}.lock")):
        if not folder.is_dir():
            staging = Path(tempfile.mkdtemp(dir=folder.parent, suffix=".partial"))
            try:
                fill(staging)
                staging.rename(folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    return folder
