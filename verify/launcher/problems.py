"""How problems are reported."""

from __future__ import annotations

from dataclasses import dataclass

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_BAD_ENVIRONMENT = 3
EXIT_INTERRUPTED = 130


@dataclass(frozen=True)
class Finding:
    """What is wrong, where, and what to do about it."""

    code: str
    severity: str
    message: str
    hint: str = ""
    wheel: str | None = None
    path: str | None = None


class LauncherError(Exception):
    """Ends a command with one finding."""

    def __init__(self, status: int, code: str, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.finding = Finding(code, "error", message, hint)
