"""Progress on stderr: bars on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from packager.cli.output import format_size, printable
from packager.progress import SILENT, Advance, Progress

_SECONDS_BETWEEN_LINES = 10


def stderr_progress(quiet: bool = False) -> Progress:
    return SILENT if quiet else _Bars() if sys.stderr.isatty() else _Lines()


class _Lines(Progress):
    def say(self, text: str) -> None:
        # In one piece, since threads may speak at once.
        print(f"{printable(text)}\n", end="", file=sys.stderr, flush=True)

    @contextmanager
    def task(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        total = f" of {format_size(total_bytes)}" if total_bytes else ""
        self.say(_heading(label, total_bytes))
        done, last_line, lock = 0, time.monotonic(), Lock()

        def advance(count: int) -> None:
            nonlocal done, last_line
            with lock:
                done += count
                if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                    last_line = time.monotonic()
                    self.say(f"  {format_size(done)}{total}")

        yield advance


class _Bars(_Lines):
    @contextmanager
    def task(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        from rich import progress
        from rich.console import Console

        # The label has a line of its own: wheel names leave a bar no room at 80 columns.
        self.say(_heading(label, total_bytes))
        with progress.Progress(
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        ) as bars:
            task = bars.add_task(label, total=total_bytes)
            yield lambda count: bars.advance(task, count)


def _heading(label: str, total_bytes: int | None) -> str:
    return f"{label} ({format_size(total_bytes)})" if total_bytes else label
