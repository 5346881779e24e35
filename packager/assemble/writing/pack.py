"""Gets each file's compressed bytes by the cheapest way: from its zip, from the cache, or in parallel."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from packager.assemble.compressor import Compressor
from packager.assemble.fingerprint import unchanged
from packager.assemble.plan import PlannedFile
from packager.assemble.scan import SMALL_BYTES
from packager.assemble.workers import Workers
from packager.formats.deflate import COMPRESSOR, deflate_whole, is_worthwhile
from packager.formats.zipwrite import DEFLATED, STORED, Digest, Packed, ZipWriter
from packager.progress import Advance
from packager.sources.content import Content, ZipMember, read_content

DEFAULT_LEVEL, FAST_LEVEL = 5, 1


class Packer:
    def __init__(self, workers: Workers, level: int, compressor: Compressor | None = None) -> None:
        """`compressor` is one of the same level that has had a head start."""
        self.workers, self._level = workers, level
        self._compressor = compressor or Compressor(workers, level)

    def recipe_for(self, file: PlannedFile) -> str:
        """Names the compressed bytes that `write` will give for this file."""
        if _is_copied(file):
            return f"{file.scan.sha256}-copied-{file.scan.raw_crc:x}"
        return f"{file.scan.sha256}-{COMPRESSOR}-{self._level}"

    def write(self, writer: ZipWriter, files: Sequence[PlannedFile], advance: Advance) -> None:
        """Add the files in order, while the workers compress those further on."""
        for file in files:
            if not _is_copied(file) and not _is_small(file):
                self._compressor.start(file.path, file.content, file.scan.fingerprint)
        # Reading is left to this thread: the workers would spend longer waiting for the GIL.
        small = self.workers.map_in_batches(self._pack_small, map(_read, filter(_is_small, files)))
        for file in files:
            if _is_copied(file) or _is_small(file):
                packed = _copied(file) if _is_copied(file) else next(small)
                advance(file.scan.size)
            else:
                packed = self._pack_large(file, advance)
            writer.add(file.path, file.scan, packed, executable=file.scan.is_executable)

    def _pack_small(self, data: bytes) -> Packed:
        compressed = deflate_whole(data, self._level)
        if is_worthwhile(len(data), len(compressed)):
            return Packed(DEFLATED, len(compressed), [compressed])
        return Packed(STORED, len(data), [data])

    def _pack_large(self, file: PlannedFile, advance: Advance) -> Packed:
        entry = self._compressor.result(file.scan.fingerprint, advance)
        if entry.size and is_worthwhile(file.scan.size, entry.size):
            return Packed(DEFLATED, entry.size, entry.chunks())
        return stored(file.path, file.content, file.scan)


def stored(name: str, content: Content, digest: Digest) -> Packed:
    return Packed(STORED, digest.size, unchanged(name, content.chunks(), digest.size, digest.crc))


def write_stored(path: Path, files: Iterable[PlannedFile]) -> None:
    """An uncompressed zip, for another program to read at once."""
    with path.open("wb") as stream:
        writer = ZipWriter(stream)
        for file in files:
            writer.add(file.path, file.scan, stored(file.path, file.content, file.scan))
        writer.finish()


def _is_copied(file: PlannedFile) -> bool:
    return isinstance(file.content, ZipMember) and file.scan.raw_crc is not None


def _is_small(file: PlannedFile) -> bool:
    return file.scan.size < SMALL_BYTES and not _is_copied(file)


def _read(file: PlannedFile) -> bytes:
    return b"".join(unchanged(file.path, [read_content(file.content)], file.scan.size, file.scan.crc))


def _copied(file: PlannedFile) -> Packed:
    member, crc = file.content, file.scan.raw_crc
    assert isinstance(member, ZipMember) and crc is not None
    size = member.entry.compressed_size
    return Packed(DEFLATED, size, unchanged(file.path, member.raw_chunks(), size, crc))
