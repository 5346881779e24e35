"""Cache entries that are single files, named by what they were made from and checked before each use."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from zlib_ng.zlib_ng import crc32

from packager.cache.folders import cache_root, mark_used
from packager.files import read_chunks, replacing

_CHECK_BYTES = 4


def key_of(*parts: object) -> str:
    """A key for work that depends on exactly these JSON values."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Entry:
    path: Path
    size: int

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as stream:
            yield from read_chunks(stream, self.size)


class Entries:
    """Each file ends with a CRC of its key and its data, so a damaged or misplaced one counts as absent."""

    def __init__(self, area: str) -> None:
        self._folder = cache_root() / area

    def find(self, key: str) -> Entry | None:
        path = self._folder / key
        try:
            with path.open("rb") as stream:
                size = path.stat().st_size - _CHECK_BYTES
                check = crc32(key.encode())
                for chunk in read_chunks(stream, size):
                    check = crc32(chunk, check)
                if stream.read() != check.to_bytes(_CHECK_BYTES):
                    return None
        except OSError:
            return None
        mark_used(path)
        return Entry(path, size)

    def read(self, key: str) -> bytes | None:
        entry = self.find(key)
        return b"".join(entry.chunks()) if entry else None

    def write(self, key: str, chunks: Iterable[bytes]) -> Entry:
        path, size, check = self._folder / key, 0, crc32(key.encode())
        complete = False
        try:
            with replacing(path) as stream:
                for chunk in chunks:
                    stream.write(chunk)
                    size, check = size + len(chunk), crc32(chunk, check)
                stream.write(check.to_bytes(_CHECK_BYTES))
                complete = True
        except PermissionError:
            # Windows does not replace a file that another build is reading. That one has the same bytes.
            if not (complete and self.find(key)):
                raise
        return Entry(path, size)
