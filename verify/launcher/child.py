"""Running other programs, and saying how they ended."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from .processes import ProcessTree
from .text import reported_text

THIS_SCRIPT = Path(__file__).resolve()
_WINDOWS_CRASHES = {0xC0000005: "access violation", 0xC00000FD: "stack overflow", 0xC0000409: "abort"}


def child_environment() -> dict[str, str]:
    """Under Wine at least, ONNX Runtime aborts when it logs to an unbuffered stream."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}


def python_in(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def describe_exit(status: int) -> str:
    if status < 0:
        return f"signal {-status} ({signal.strsignal(-status)})"
    if status in _WINDOWS_CRASHES:
        return f"status {status:#x} ({_WINDOWS_CRASHES[status]})"
    return f"status {status:#x}" if status > 0xFFFF else f"status {status}"


def run_child(
    command: list[str],
    environment: Mapping[str, str],
    timeout: float | None,
    cwd: Path | None = None,
    *,
    shows_output: bool = False,
) -> tuple[int | None, bytes]:
    """Return its exit status, or None if it ran out of time, and its output followed by its errors."""
    child = ProcessTree(command, cwd, environment, apart=False, shows_output=shows_output)
    try:
        status = child.wait(timeout)
    finally:
        child.end()
    return status, b"".join(child.output())


def run_on_console(command: list[str], environment: Mapping[str, str]) -> int:
    """Return the exit status of a child that shares this console, and ends by itself after Ctrl-C."""
    with _noting_signals() as received:
        child = subprocess.Popen(command, env=environment)
        while True:
            number = received.pop() if received else None
            # A console's Ctrl-C reaches the child too. A signal sent to this process alone does not.
            with suppress(subprocess.TimeoutExpired):
                return child.wait(1 if number == signal.SIGINT else 0.1)
            if number and sys.platform != "win32":
                child.send_signal(number)


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Or one that came while a child starts would end this process, and leave the child running."""
    received: list[int] = []
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:  # As in a background job, which the child is too.
                usual = signal.signal(number, lambda caught, _: received.append(caught))
                stack.callback(signal.signal, number, usual)
        yield received


def signed_status(status: int) -> int:
    """As sys.exit takes it on Windows."""
    return status - (1 << 32) if status >> 31 == 1 else status


def shown_command(words: Sequence[str]) -> str:
    """To be pasted into a POSIX shell, or into PowerShell."""
    if sys.platform != "win32":
        return shlex.join(words)
    quoted = [
        word
        if re.fullmatch(r"[\w.:/\\+=~-]+", word)
        else "'{}'".format(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word))
        for word in words
    ]
    return " ".join(quoted if quoted[0] == words[0] else ["&", *quoted])


def launcher_command(*arguments: str) -> str:
    """This script, as it can be started from the working folder."""
    script = THIS_SCRIPT.name if THIS_SCRIPT.parent == Path.cwd() else str(THIS_SCRIPT)
    python = Path(sys.executable).stem if shutil.which(Path(sys.executable).stem) else sys.executable
    return shown_command([python, script, *arguments])


def as_shown(output: bytes) -> str:
    """As a terminal would leave it: no NULs, no colour codes, and only the last state of a progress bar."""
    # On Windows, ONNX Runtime logs wide characters among Python's narrow ones.
    text = re.sub(r"\x1b\[[0-9;]*m", "", reported_text(output).replace("\0", ""))
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def printed_object(output: str) -> dict[str, Any]:
    """What a command printed for --json; nothing if it did not get that far."""
    try:
        values = json.loads(output)
    except ValueError:
        return {}
    return values if isinstance(values, dict) else {}


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()[:400]
