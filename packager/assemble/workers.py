"""Threads for hashing and compressing, which both release the GIL."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")

# Each job holds a few MiB, and more of them than this wait for the disk.
_MOST_DEFAULT_JOBS = 16


class Workers(ThreadPoolExecutor):
    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = jobs or min(_usable_cores(), _MOST_DEFAULT_JOBS)
        super().__init__(self.jobs)

    def __exit__(self, *_: object) -> None:
        self.shutdown(cancel_futures=True)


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
