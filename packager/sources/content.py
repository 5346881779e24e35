"""The three places that a file's bytes can be in: on disk, in a zip, or in memory."""

import io
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from packager.errors import InputError
from packager.files import CHUNK_BYTES
from packager.formats.view import FormatError
from packager.formats.zipread import ZipEntry, member_chunks, raw_chunks


@dataclass(frozen=True, slots=True)
class DiskFile:
    path: str
    size: int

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
    return b"".join(content.chunks())
