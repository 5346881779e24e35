"""The one shape in which every stage reports a problem."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Finding:
    """What is wrong, where, and what to do about it."""

    code: str
    severity: Severity
    message: str
    hint: str = ""
    wheel: str | None = None
    """The distribution's name as its file name spells it, such as `onnxruntime_ep_hip`."""
    path: str | None = None
    """A path inside that wheel or, with no wheel, an input file such as `recipe.toml:12`."""

    def to_json(self) -> dict[str, str | None]:
        return {
            "code": self.code,
            "severity": self.severity,
            "wheel": self.wheel,
            "path": self.path,
            "message": self.message,
            "hint": self.hint,
        }


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
