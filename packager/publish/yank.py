"""`yank`: withdraw a published version, or bring it back. No file is deleted."""

from dataclasses import dataclass

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from packager.errors import InputError
from packager.findings import Finding
from packager.progress import SILENT, Progress
from packager.publish.publication import Mark, YankRequest
from packager.publish.publishers import find_publisher
from packager.publish.waivers import checked_reason

MAX_REASON_CHARACTERS = 1000


@dataclass(frozen=True)
class YankResult:
    marks: tuple[Mark, ...]

    @property
    def findings(self) -> tuple[Finding, ...]:
        message = "another release that is not yanked ships this too, so it stays"
        hint = "if it is at fault, yank that release as well, or only its files with PROJECT==VERSION"
        shared = (mark.name for mark in self.marks if mark.state == "shared")
        return tuple(Finding("yank-shared", "note", message, hint, path=name) for name in shared)


def yank(
    version: str,
    to: str,
    reason: str = "",
    *,
    undo: bool = False,
    dry_run: bool = False,
    progress: Progress = SILENT,
) -> YankResult:
    """The arguments are those of `packager yank`."""
    publisher, location = find_publisher(to)
    if not publisher.yank:
        raise InputError(f"the publisher `{publisher.name}` cannot yank", "mark the version there by hand")
    project, _, number = version.rpartition("==")
    try:
        parsed, name = Version(number), canonicalize_name(project.strip(), validate=True) if project else None
    except (InvalidVersion, InvalidName):
        raise InputError(f"`{version}` is not a version", "write it like 1.2.3, or demo==1.2.3") from None
    if len(reason) > MAX_REASON_CHARACTERS:
        raise InputError(f"the reason is longer than the limit of {MAX_REASON_CHARACTERS:,} characters")
    # Installers print it, so it is one line with no commands to a terminal.
    line = "" if undo else checked_reason(reason, "the yank")
    line = " ".join("".join(c if c.isprintable() else " " for c in line).split())
    request = YankRequest(location, parsed, name, None if undo else line, dry_run, progress)
    return YankResult(tuple(publisher.yank(request)))
