"""Running another program with a time limit."""

from __future__ import annotations

import os
import subprocess
import threading
from typing import Mapping


def run_child(
    command: list[str], environment: Mapping[str, str], timeout: float, cwd: str | None = None
) -> tuple[int | None, bytes]:
    """Return its exit status, or None if it ran out of time, and all that it printed.

    This waits for the program and not for the end of its output: a helper process that a driver
    starts inherits the pipe, and may hold it open for ever.
    """
    chunks: list[bytes] = []
    source, sink = os.pipe()
    reader = threading.Thread(target=_drain, args=(source, chunks), daemon=True)
    reader.start()
    try:
        status: int | None = subprocess.run(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            timeout=timeout,
        ).returncode
    except subprocess.TimeoutExpired:
        status = None
    finally:
        os.close(sink)
    reader.join(1)
    return status, b"".join(chunks)


def _drain(source: int, chunks: list[bytes]) -> None:
    while chunk := os.read(source, 65536):
        chunks.append(chunk)
    os.close(source)
