"""Hashes each input and parses the binaries among them. Results are cached by content, never by time."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from threading import Semaphore
from typing import IO

from zlib_ng.zlib_ng import crc32

from packager.assemble.fingerprint import (
    Fingerprint,
    changed_error,
    fingerprint_of,
    fingerprint_of_file,
    stamp_of,
)
from packager.assemble.parse_apart import parse_apart
from packager.assemble.workers import Workers
from packager.cache import cache_root
from packager.cache.entries import Entries
from packager.files import CHUNK_BYTES
from packager.formats.credentials import find_credential
from packager.formats.deflate import is_worthwhile
from packager.formats.facts import (
    FileFacts,
    dump_facts,
    facts_key,
    inspect_file,
    inspect_stream,
    is_inspected,
    load_facts,
)
from packager.formats.zipwrite import DEFLATED, Digest
from packager.sources.content import Content, DiskFile, ZipMember, read_content

SMALL_BYTES = 32 * 1024
"""Below this, doing the work again is faster than a thread or the cache."""

WhenNew = Callable[[str, Content, Fingerprint], None]
"""Hears of a large file on disk that the cache does not know, before it is hashed and parsed."""

_HEAD_BYTES = 64
# A child takes a third of a second to start, and as much memory as several jobs.
_WORTH_A_CHILD, _JOBS_PER_CHILD = 64 << 20, 4

_Read = tuple[Digest, bytes, FileFacts | None]
"""A file's digest, its start, and its facts if it is a binary."""


@dataclass(frozen=True, slots=True)
class Scan(Digest):
    is_executable: bool
    """Judged by the bytes, so that a build on Windows gives the same modes."""
    facts: FileFacts | None
    raw_crc: int | None
    """The CRC of the compressed bytes, for a zip member that can be copied across as it is."""
    credential: str | None = field(default=None, kw_only=True)

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.size, self.sha256, self.crc)


@dataclass(frozen=True, slots=True)
class _KeyedScan(Scan):
    """Of a large file on disk, which the cache knows by a faster hash."""

    key: str

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.size, self.key, self.crc)


class Scanner:
    def __init__(self, workers: Workers | None = None) -> None:
        """Those of `workers` that are idle help with a large file."""
        self._cache, self._workers = Entries("facts"), workers
        children = workers.jobs // _JOBS_PER_CHILD if workers else 0
        self._children = Semaphore(children) if children else None

    def scan(self, name: str, content: Content, when_new: WhenNew | None = None) -> Scan:
        raw, key = fingerprint_of(content.raw_chunks()) if isinstance(content, ZipMember) else None, ""
        data = b""
        if content.size < SMALL_BYTES or not isinstance(content, DiskFile | ZipMember):
            data = read_content(content)
            digest, head = digest_of([data])
            facts = inspect_file(name, data) if is_inspected(name, head) else None
        elif isinstance(content, DiskFile):
            key, (digest, head, facts) = self._scan_file(name, content, when_new)
        else:
            assert raw
            digest, head, facts = self._scan_member(name, content, raw)
        if digest.size != content.size:
            raise changed_error(name)
        is_native = head.startswith(b"\x7fELF") or bool(facts and facts.unread)
        is_executable = (is_native or head.startswith(b"#!")) and not (facts and facts.kind == "code")
        raw_crc = raw.crc if raw and _is_copyable(content) else None
        found = (content.size, digest.sha256, digest.crc, is_executable, facts, raw_crc)
        is_compiled = facts is not None and not facts.is_text
        start = data[:CHUNK_BYTES] or (b"" if is_compiled else next(content.chunks(), b""))
        credential = find_credential(name, start)
        return _KeyedScan(*found, key, credential=credential) if key else Scan(*found, credential=credential)

    def _scan_file(self, name: str, file: DiskFile, when_new: WhenNew | None) -> tuple[str, _Read]:
        with file.open() as stream:
            before = stamp_of(stream)
            fingerprint = fingerprint_of_file(file, self._workers)
            key, size, crc = fingerprint.key, fingerprint.size, fingerprint.crc
            if known := self._recall(name, key, size, crc):
                return key, known
            if when_new:
                when_new(name, file, fingerprint)
            digest, head, facts = self._hash_and_parse(name, file, stream)
            # What was learnt from other bytes than the fingerprint's must never reach the cache.
            if (
                (digest.size, digest.crc) != (size, crc)
                or stamp_of(stream) != before
                or not os.path.samestat(os.fstat(stream.fileno()), os.stat(file.path))
            ):
                raise changed_error(name)
        if facts:
            self._keep_facts(name, digest, facts)
        self._remember(key, digest, head)
        return key, (digest, head, facts)

    def _hash_and_parse(self, name: str, file: DiskFile, stream: IO[bytes]) -> _Read:
        head, facts = stream.read(_HEAD_BYTES), None
        hashed: Callable[[], tuple[Digest, bytes]] = partial(digest_of, file.chunks())
        if is_inspected(name, head):
            if self._workers and self._children and file.size >= _WORTH_A_CHILD:
                hashed = self._workers.offer(hashed)
                with self._children:
                    facts = parse_apart(name, file.path)
            facts = facts or inspect_stream(name, stream)
        return hashed()[0], head, facts

    def _scan_member(self, name: str, member: ZipMember, raw: Fingerprint) -> _Read:
        entry = member.entry
        key = f"{raw.key}-{entry.method}-{entry.crc:x}-{entry.size}"
        if known := self._recall(name, key, entry.size, entry.crc):
            return known
        # The system's temporary folder may be in memory.
        with tempfile.TemporaryFile(dir=cache_root()) as copy:
            digest, head = digest_of(_copying_binaries(name, member.chunks(), copy))
            facts = self._cached_facts(name, digest)
            if not facts and is_inspected(name, head):
                self._keep_facts(name, digest, facts := inspect_stream(name, copy))
        self._remember(key, digest, head)
        return digest, head, facts

    def _remember(self, key: str, digest: Digest, head: bytes) -> None:
        self._cache.write(key, [json.dumps([digest.sha256, head.hex()]).encode()])

    def _recall(self, name: str, key: str, size: int, crc: int) -> _Read | None:
        if not (known := self._cache.read(key)):
            return None
        sha256, start = json.loads(known)
        digest, head = Digest(size, sha256, crc), bytes.fromhex(start)
        if not is_inspected(name, head):
            return digest, head, None
        facts = self._cached_facts(name, digest)
        return (digest, head, facts) if facts else None

    def _cached_facts(self, name: str, digest: Digest) -> FileFacts | None:
        data = self._cache.read(f"{digest.sha256}-{facts_key(name)}")
        try:
            return load_facts(data) if data else None
        except ValueError:
            return None

    def _keep_facts(self, name: str, digest: Digest, facts: FileFacts) -> None:
        self._cache.write(f"{digest.sha256}-{facts_key(name)}", [dump_facts(facts)])


class RememberingScanner(Scanner):
    """For the several plans of one build. A file that changes meanwhile is noticed when it is packed."""

    def __init__(self, workers: Workers | None = None) -> None:
        super().__init__(workers)
        self._scans: dict[tuple[str, Content], Scan] = {}

    def scan(self, name: str, content: Content, when_new: WhenNew | None = None) -> Scan:
        if (name, content) not in self._scans:
            self._scans[name, content] = super().scan(name, content, when_new)
        return self._scans[name, content]


def digest_of(chunks: Iterable[bytes]) -> tuple[Digest, bytes]:
    """The digest of these bytes, and their start."""
    sha256, crc, size, head = hashlib.sha256(), 0, 0, b""
    for chunk in chunks:
        sha256.update(chunk)
        crc, size, head = crc32(chunk, crc), size + len(chunk), head or chunk[:_HEAD_BYTES]
    return Digest(size, sha256.hexdigest(), crc), head


def _is_copyable(content: Content) -> bool:
    return (
        isinstance(content, ZipMember)
        and content.entry.method == DEFLATED
        and is_worthwhile(content.size, content.entry.compressed_size)
    )


def _copying_binaries(name: str, chunks: Iterable[bytes], copy: IO[bytes]) -> Iterator[bytes]:
    wanted = None
    for chunk in chunks:
        if wanted is None:
            wanted = is_inspected(name, chunk[:_HEAD_BYTES])
        if wanted:
            copy.write(chunk)
        yield chunk
