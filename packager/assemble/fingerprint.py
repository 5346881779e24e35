"""Tells which bytes a file holds, several times faster than SHA-256, and notices when they change."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import IO

from blake3 import blake3
from zlib_ng.zlib_ng import crc32, crc32_combine

from packager.errors import InputError
from packager.files import CHUNK_BYTES, read_chunks
from packager.formats.zipwrite import crc_of
from packager.sources.content import DiskFile

Stamp = tuple[int, int, int]

_STRETCH_BYTES = 16 * CHUNK_BYTES


@dataclass(frozen=True, slots=True)
class Fingerprint:
    size: int
    key: str
    """A cryptographic hash, which names the cache's entries for these bytes. No output holds it."""
    crc: int


def fingerprint_of(chunks: Iterable[bytes]) -> Fingerprint:
    key, crc, size = blake3(), 0, 0
    for chunk in chunks:
        key.update(chunk)
        crc, size = crc32(chunk, crc), size + len(chunk)
    return Fingerprint(size, key.hexdigest(), crc)


def crc_in_parallel(file: DiskFile, workers: Executor) -> int:
    def crc_from(start: int) -> int:
        with file.open() as stream:
            stream.seek(start)
            return crc_of(read_chunks(stream, _STRETCH_BYTES))

    whole, starts = 0, range(0, file.size, _STRETCH_BYTES)
    for start, crc in zip(starts, workers.map(crc_from, starts), strict=True):
        whole = crc32_combine(whole, crc, min(_STRETCH_BYTES, file.size - start))
    return whole


def stamp_of(stream: IO[bytes]) -> Stamp:
    """Only ever a reason to distrust a file: an equal stamp does not stand in for reading it."""
    status = os.fstat(stream.fileno())
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def unchanged(name: str, chunks: Iterable[bytes], size: int, crc: int) -> Iterator[bytes]:
    """Pass `chunks` on, and fail at their end if they are not the bytes that were scanned."""
    actual_size = actual_crc = 0
    for chunk in chunks:
        actual_size, actual_crc = actual_size + len(chunk), crc32(chunk, actual_crc)
        if actual_size > size:
            break
        yield chunk
    if (actual_size, actual_crc) != (size, crc):
        raise changed_error(name)


def changed_error(name: str) -> InputError:
    return InputError(
        f"the input for {name} changed during the build", "build again once nothing is writing it"
    )
