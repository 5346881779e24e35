"""Threads for hashing and compressing, which both release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each job holds a few MiB, and more of them than this wait for the disk.
_MOST_DEFAULT_JOBS = 16
_BATCH = 32


class Workers(ThreadPoolExecutor):
    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = jobs or min(_usable_cores(), _MOST_DEFAULT_JOBS)
        self._lanes: list[ThreadPoolExecutor] = []
        super().__init__(self.jobs)

    def lane(self) -> ThreadPoolExecutor:
        """A thread for tasks that wait on the workers. Lanes stop after them, the first made first."""
        self._lanes.append(ThreadPoolExecutor(1))
        return self._lanes[-1]

    def map_in_batches(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """In order, for tasks so short that handing each to a thread would cost more than it does."""

        def work_on(start: int) -> list[Result]:
            return [work(item) for item in items[start : start + _BATCH]]

        started = (self.submit(work_on, start) for start in range(0, len(items), _BATCH))
        for batch in read_ahead(started, 2 * self.jobs):
            yield from batch.result()

    def __exit__(self, *_: object) -> None:
        for pool in (self, *self._lanes):
            pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """Yield `items` in order, with `count` more already made. It bounds the work that is in flight."""
    waiting: deque[Item] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def _usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
