"""Looks into zips, tar archives and compressed files, which it tells by their first bytes."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any


class ArchiveError(Exception):
    pass


# A RuntimeError is zipfile's word for a password or an unknown compression.
ARCHIVE_ERRORS = (
    *(ArchiveError, zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error),
    *(EOFError, OSError, RuntimeError),
)
_ZIP = (b"PK\3\4", b"PK\5\6")
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_UNREAD = (b"7z\xbc\xaf", b"Rar!\x1a", b"\x28\xb5\x2f\xfd")  # The last is Zstandard.


def is_archive(head: bytes) -> bool:
    return head.startswith((*_ZIP, *_COMPRESSIONS, *_UNREAD)) or _is_tar(head)


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def archive_members(stream: IO[bytes], head: bytes, stem: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file's name and bytes. A compressed file has one, called `stem`."""
    if head.startswith(_UNREAD):
        raise ArchiveError("packager does not read that kind of archive")
    if head.startswith(_ZIP):
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    yield name, member
    elif _is_tar(head):
        with tarfile.open(fileobj=stream) as tar:
            for entry in tar:
                if entry.isfile() and (file := tar.extractfile(entry)):
                    yield entry.name, file
    else:
        decompress = next(opener for start, opener in _COMPRESSIONS.items() if head.startswith(start))
        with decompress(stream) as member:
            yield stem, member
