"""Running other programs, and saying how they ended."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
from pathlib import Path
from typing import Mapping

THIS_SCRIPT = Path(__file__).resolve()
_WINDOWS_CRASHES = {0xC0000005: "access violation", 0xC00000FD: "stack overflow", 0xC0000409: "abort"}


def child_environment() -> dict[str, str]:
    """Under Wine at least, ONNX Runtime aborts when it logs to an unbuffered stream."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}


def describe_exit(status: int) -> str:
    if status < 0:
        return f"signal {-status} ({signal.strsignal(-status)})"
    if status in _WINDOWS_CRASHES:
        return f"status {status:#x} ({_WINDOWS_CRASHES[status]})"
    return f"status {status:#x}" if status > 0xFFFF else f"status {status}"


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
