"""Cache entries that are folders: downloads, unpacked archives and tools."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from packager.files import sha256_of, write_atomically


def cache_root() -> Path:
    if chosen := os.environ.get("PACKAGER_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("packager", appauthor=False)


def cached_folder(
    area: str,
    key: str,
    fill: Callable[[Path], object],
    *,
    checked: bool = False,
    refresh: bool = False,
    is_current: Callable[[Path, Collection[str]], bool] | None = None,
) -> Path:
    """Return the cache's folder `area/key`, first calling `fill` on an empty folder if it is absent.

    A `checked` folder is hashed on every use, and filled again if it has changed. Where the key does not
    settle the bytes, as a URL does not, `is_current` judges the folder, and is given its files' SHA-256s.
    """
    from filelock import FileLock

    folder = cache_root() / area / key
    hashes = folder.with_name(f"{key}.hashes")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f"{key}.lock")):
        listing = _intact_listing(folder, hashes) if checked else b""
        is_usable = folder.is_dir() and listing is not None and not refresh
        if is_usable and is_current and listing:
            is_usable = is_current(folder, json.loads(listing).values())
        if not is_usable:
            staging = Path(tempfile.mkdtemp(dir=folder.parent, prefix=f"{key}.", suffix=".partial"))
            try:
                fill(staging)
                new_listing = _hashes_of(staging) if checked else b""
                # If nothing has changed, the files stay: another build may be reading them.
                if not checked or new_listing != listing:
                    # Even an empty one tells pruning that the folder is packager's.
                    write_atomically(hashes, new_listing)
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


def _intact_listing(folder: Path, hashes: Path) -> bytes | None:
    with suppress(OSError):
        listing = hashes.read_bytes()
        if folder.is_dir() and listing == _hashes_of(folder):
            return listing
    return None
