"""Compresses large files into the cache, in the background, from the moment that they are known to be new.

One thread reads the files, the workers deflate the pieces, and another thread keeps the results. The
queue between the two bounds the memory, and runs on from one file into the next.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass, field
from queue import PriorityQueue, Queue

from packager.assemble.fingerprint import Fingerprint, Stamp, stamp_of, unchanged
from packager.assemble.workers import Workers
from packager.cache.entries import Entries, Entry
from packager.formats.deflate import COMPRESSOR, WINDOW_BYTES, deflate_piece, is_worthwhile
from packager.progress import Advance
from packager.sources.content import Content, DiskFile

_PIECES_PER_JOB, _SPARE_PIECES = 2, 2
_SECONDS_BETWEEN_REPORTS = 0.1

# A file's pieces, each with its size before compression; then None, or what cut the reading short.
_Piece = tuple[Future[bytes], int] | Exception | None


@dataclass(order=True)
class _Job:
    """Jobs run in the order of their names, as a wheel will need them."""

    name: str
    content: Content = field(compare=False)
    fingerprint: Fingerprint = field(compare=False)
    entry: Future[Entry] = field(default_factory=Future, compare=False)
    stamp: Stamp | None = field(default=None, compare=False)
    bytes_done: int = field(default=0, compare=False)
    is_wanted: bool = field(default=True, compare=False)

    def chunks(self) -> Iterator[bytes]:
        return unchanged(self.name, self.content.chunks(), self.fingerprint.size, self.fingerprint.crc)

    def stamp_now(self) -> Stamp | None:
        if not isinstance(self.content, DiskFile):
            return None
        with self.content.open() as stream:
            return stamp_of(stream)


class Compressor:
    """It stops when its workers do."""

    def __init__(self, workers: Workers, level: int) -> None:
        self._workers, self._level = workers, level
        self._cache = Entries("members")
        self._reader, self._keeper = workers.lane(), workers.lane()
        self._jobs: dict[str, _Job] = {}
        self._waiting: PriorityQueue[_Job] = PriorityQueue()
        self._pieces: Queue[_Piece] = Queue(_PIECES_PER_JOB * workers.jobs + _SPARE_PIECES)

    def start(self, name: str, content: Content, fingerprint: Fingerprint) -> None:
        """From any thread. The same bytes are compressed once, and an error waits for `result`."""
        job = _Job(name, content, fingerprint)
        if self._jobs.setdefault(fingerprint.key, job) is job:
            self._waiting.put(job)
            self._reader.submit(self._read_next)

    def keep_only(self, fingerprints: Iterable[Fingerprint]) -> None:
        for key in self._jobs.keys() - (fingerprint.key for fingerprint in fingerprints):
            self._jobs.pop(key).is_wanted = False

    def result(self, fingerprint: Fingerprint, advance: Advance) -> Entry:
        """The deflated bytes of a file that was started. An empty entry says that it does not compress."""
        job, reported = self._jobs[fingerprint.key], 0
        while wait([job.entry], _SECONDS_BETWEEN_REPORTS).not_done:
            advance((done := job.bytes_done) - reported)
            reported = done
        advance(fingerprint.size - reported)
        entry = job.entry.result()
        # It may have been read long ago. Whoever has written to it since would expect the new bytes.
        if job.stamp and job.stamp != job.stamp_now():
            deque(job.chunks(), maxlen=0)
        return entry

    def _key(self, job: _Job) -> str:
        return f"{job.fingerprint.key}-{COMPRESSOR}-{self._level}"

    def _read_next(self) -> None:
        job = self._waiting.get()
        try:
            if entry := self._cache.find(self._key(job)):
                job.entry.set_result(entry)
            elif job.is_wanted:
                self._compress(job)
        except Exception as error:
            job.entry.set_exception(error)

    def _compress(self, job: _Job) -> None:
        self._keeper.submit(self._keep, job)
        try:
            self._send_pieces(job)
        except Exception as error:
            self._pieces.put(error)
        finally:
            self._pieces.put(None)

    def _send_pieces(self, job: _Job) -> None:
        job.stamp = job.stamp_now()
        before, left = b"", job.fingerprint.size
        for piece in job.chunks():
            if not job.is_wanted:
                raise CancelledError
            left -= len(piece)
            deflated = self._workers.submit(deflate_piece, piece, before, self._level, is_last=not left)
            self._pieces.put((deflated, len(piece)))
            before = piece[-WINDOW_BYTES:]

    def _keep(self, job: _Job) -> None:
        pieces = iter(self._pieces.get, None)
        try:
            entry = self._cache.write(self._key(job), _deflated(job, pieces))
            if not is_worthwhile(job.fingerprint.size, entry.size):
                entry = self._cache.write(self._key(job), [])
            job.entry.set_result(entry)
        except Exception as error:
            job.is_wanted = False
            deque(pieces, maxlen=0)
            job.entry.set_exception(error)


def _deflated(job: _Job, pieces: Iterable[tuple[Future[bytes], int] | Exception]) -> Iterator[bytes]:
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
        yield piece[0].result()
        job.bytes_done += piece[1]
