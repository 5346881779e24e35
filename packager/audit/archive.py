"""Reads a zip that nobody vouches for: within limits, and with whatever is damaged reported."""

import hashlib
import io
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from packager.audit.image import Member, Wheel
from packager.findings import Finding
from packager.formats.credentials import find_credential
from packager.formats.facts import FileFacts, inspect_file, inspect_stream, is_inspected
from packager.formats.layout import header_faults, limited_entries
from packager.formats.limits import check_paths
from packager.formats.view import FormatError
from packager.formats.zipread import ZipEntry, member_chunks
from packager.progress import SILENT, Advance, Progress
from packager.wheelfile.names import WheelName

DAMAGED_HINT = "download or build it again"

_MOST_BYTES_IN_MEMORY = 16 << 20
_WORTH_A_THREAD = 1 << 18
_THREADS = 4


def checked_entries(path: Path, label: str) -> tuple[list[ZipEntry], dict[ZipEntry, str]]:
    """The zip's members, and what is wrong with the headers of some. Raises FormatError or InputError."""
    entries = limited_entries(path, label)
    check_paths(label, (entry.name for entry in entries))
    return entries, dict(header_faults(path, entries))


def read_wheel(path: Path, progress: Progress = SILENT, *, filename: str | None = None) -> Wheel:
    """Hash and inspect every member. The file must stay in place while the result is in use."""
    filename = filename or path.name
    name, size = WheelName.of(filename).name, path.stat().st_size

    def damage(fault: str, member: str | None = None) -> Finding:
        subject = "the member is damaged" if member else f"{filename} cannot be read"
        return Finding("archive-invalid", "error", f"{subject}: {fault}", DAMAGED_HINT, name, member)

    try:
        entries, faults = checked_entries(path, filename)
    except FormatError as error:
        return Wheel(filename, size, (), (damage(str(error)),))
    # Of two members with one name, an installer keeps the last.
    files = {entry.name: entry for entry in entries if not entry.name.endswith("/")}
    with progress.task(f"Reading {filename}", sum(entry.size for entry in files.values())) as advance:
        members = read_members(path, list(files.values()), faults, advance)
    problems = [damage(faults[entry], entry.name) for entry in entries if entry in faults]
    problems += _name_problems(name, entries)
    return Wheel(filename, size, members, tuple(problems))


def _name_problems(wheel: str, entries: list[ZipEntry]) -> Iterator[Finding]:
    for name, count in Counter(entry.name for entry in entries).items():
        if name.endswith("/"):
            # Installers pass over folder entries, but an unzip tool would follow one out of its folder.
            if name.startswith("/") or ".." in name.replace("\\", "/").split("/"):
                yield Finding(
                    "path-invalid", "error", "the path leaves the wheel", "leave it out", wheel, name
                )
        elif count > 1:
            message, hint = "the wheel holds this member more than once", "write each file once"
            yield Finding("archive-invalid", "error", message, hint, wheel, name)


def read_members(
    path: Path, entries: list[ZipEntry], faults: dict[ZipEntry, str], advance: Advance
) -> tuple[Member, ...]:
    """Adds to `faults` the members whose data is damaged."""

    def read(entry: ZipEntry) -> Member:
        digest, facts, credential = "", None, None
        if entry not in faults:
            try:
                digest, facts, credential = _hash_and_inspect(path, entry, advance)
            except FormatError as error:
                faults[entry] = str(error)
        if not digest and is_inspected(entry.name, b""):
            # It still answers for its name, so that one fault is not reported again by each importer.
            facts = FileFacts(inspect_file(entry.name, b"").kind)
        # pip passes over the bit unless the mode also says that it is a plain file.
        is_executable = stat.S_ISREG(entry.mode) and bool(entry.mode & 0o111)
        opener = partial(open_member, path, entry)
        return Member(entry.name, entry.size, digest, facts, opener, is_executable, credential=credential)

    pool = ThreadPoolExecutor(_THREADS)
    try:
        large = {entry: pool.submit(read, entry) for entry in entries if entry.size >= _WORTH_A_THREAD}
        small = {entry: read(entry) for entry in entries if entry not in large}
        return tuple(small.get(entry) or large[entry].result() for entry in entries)
    finally:
        pool.shutdown(cancel_futures=True)


def _hash_and_inspect(
    path: Path, entry: ZipEntry, advance: Advance
) -> tuple[str, FileFacts | None, str | None]:
    digest = hashlib.sha256()

    def hashed() -> Iterator[bytes]:
        for chunk in member_chunks(path, entry):
            digest.update(chunk)
            advance(len(chunk))
            yield chunk

    rest = hashed()
    first = next(rest, b"")
    facts = None
    if not is_inspected(entry.name, first[:64]):
        for _ in rest:
            pass
    elif entry.size <= _MOST_BYTES_IN_MEMORY:
        whole = io.BytesIO()
        whole.writelines(chain([first], rest))
        facts = inspect_file(entry.name, whole.getvalue())
    else:
        with tempfile.TemporaryFile() as spool:
            spool.writelines(chain([first], rest))
            facts = inspect_stream(entry.name, spool)
    return digest.hexdigest(), facts, find_credential(entry.name, first)


def open_member(path: Path, entry: ZipEntry) -> BinaryIO:
    return io.BufferedReader(_ChunkStream(member_chunks(path, entry)))


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._held = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._held.readinto(buffer):
            return count
        self._held = io.BytesIO(next(self._chunks, b""))
        return self._held.readinto(buffer)

    def close(self) -> None:
        # Dropping the generator closes the zip.
        self._chunks = iter(())
        super().close()
