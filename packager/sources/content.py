"""The three places that a file's bytes can be in: on disk, in a zip, or in memory."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from packager.errors import InputError
from packager.files import CHUNK_BYTES
from packager.formats.view import FormatError
from packager.formats.zipread import ZipEntry, member_chunks, raw_chunks


def _joined_path(file: "DiskFile") -> str:
    return file._top + file._rest.replace("/", os.sep) if file._top else file._rest


@dataclass(init=False, unsafe_hash=True)
class DiskFile:
    __slots__ = ("_rest", "_top", "size")

    path: str = cast(str, property(_joined_path))
    size: int  # type: ignore[misc]  # mypy takes the property for a default.

    def __init__(self, path: str, size: int, *, top: str = "") -> None:
        """`path` may go on from `top`. A folder's files then hold no second copy of their names."""
        self._top, self._rest, self.size = top, path, size

    def open(self) -> BinaryIO:
        try:
            return open(self.path, "rb")
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error

    def chunks(self) -> Iterator[bytes]:
        with self.open() as stream:
            while chunk := stream.read(CHUNK_BYTES):
                yield chunk


@dataclass(frozen=True, slots=True)
class ZipMember:
    archive: Path
    entry: ZipEntry

    @property
    def size(self) -> int:
        return self.entry.size

    def open(self) -> BinaryIO:
        stream = tempfile.SpooledTemporaryFile(max_size=8 * CHUNK_BYTES)  # noqa: SIM115
        for chunk in self.chunks():
            stream.write(chunk)
        stream.seek(0)
        return cast(BinaryIO, stream)

    def chunks(self) -> Iterator[bytes]:
        return self._explained(member_chunks(self.archive, self.entry))

    def raw_chunks(self) -> Iterator[bytes]:
        return self._explained(raw_chunks(self.archive, self.entry))

    def _explained(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except FormatError as error:
            raise InputError(
                f"cannot read {self.entry.name} in {self.archive}: {error}",
                "the archive is damaged, or changed during the build; fetch or make it again",
            ) from error


@dataclass(frozen=True, slots=True)
class MemoryFile:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data)

    def chunks(self) -> Iterator[bytes]:
        return (self.data[start : start + CHUNK_BYTES] for start in range(0, self.size, CHUNK_BYTES))


Content = DiskFile | ZipMember | MemoryFile
"""Each yields its bytes in pieces of CHUNK_BYTES, so that they compress alike wherever they lie."""


def read_content(content: Content) -> bytes:
    if isinstance(content, MemoryFile):
        return content.data
    if isinstance(content, DiskFile):
        # Three system calls, where a file object makes seven. A file of another size is read again.
        with suppress(OSError):
            descriptor = os.open(content.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
            try:
                if len(data := os.read(descriptor, content.size + 1)) == content.size:
                    return data
            finally:
                os.close(descriptor)
    return b"".join(content.chunks())
