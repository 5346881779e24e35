"""Cache entries that are folders: downloads, unpacked archives and tools."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from packager.files import sha256_of, write_atomically


def cache_root() -> Path:
    if chosen := os.environ.get("PACKAGER_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("packager", appauthor=False)


def cached_folder(
    area: str, key: str, fill: Callable[[Path], object], *, checked: bool = False, refresh: bool = False
) -> Path:
    """Return the cache's folder `area/key`, first calling `fill` on an empty folder if it is absent.

    A `checked` folder is hashed on every use, and filled again if it has changed.
    """
    from filelock import FileLock

    folder = cache_root() / area / key
    hashes = folder.with_name(f"{key}.hashes")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f"{key}.lock")):
        if refresh or not folder.is_dir() or (checked and not _is_intact(folder, hashes)):
            staging = Path(tempfile.mkdtemp(dir=folder.parent, prefix=f"{key}.", suffix=".partial"))
            try:
                fill(staging)
                # Even an empty one tells pruning that the folder is packager's.
                write_atomically(hashes, _hashes_of(staging) if checked else b"")
                shutil.rmtree(folder, ignore_errors=True)
                staging.rename(folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        mark_used(folder)
    return folder


def mark_used(entry: Path) -> None:
    """Pruning removes the entries with the oldest times first."""
    with suppress(OSError):
        os.utime(entry)


def _hashes_of(folder: Path) -> bytes:
    files = (path for path in folder.rglob("*") if path.is_file())
    hashes = {path.relative_to(folder).as_posix(): sha256_of(path) for path in files}
    return json.dumps(hashes, sort_keys=True).encode()


def _is_intact(folder: Path, hashes: Path) -> bool:
    try:
        return hashes.read_bytes() == _hashes_of(folder)
    except OSError:
        return False
