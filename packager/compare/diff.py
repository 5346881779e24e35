"""`diff`: read two releases, and compare them."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from packager.audit.wording import listed
from packager.compare.binaries import BinaryChange, binary_changes, pair_binaries, removed_exports
from packager.compare.files import FileChange, changed_owners, file_changes, pair_files
from packager.compare.gpus import CoverageChange, coverage_changes, losses, unlisted_targets
from packager.compare.side import Side, read_side
from packager.compare.wheels import (
    RequirementChange,
    WheelChange,
    pair_wheels,
    requirement_changes,
    reused_versions,
    wheel_changes,
)
from packager.compare.zips import dropped_zips, operands, predecessor
from packager.findings import Finding
from packager.gpus import briefly
from packager.grouping import grouped
from packager.progress import SILENT, Progress

_LISTS = ("wheels", "requirements", "files", "binaries", "coverage")


@dataclass(frozen=True)
class Difference:
    findings: tuple[Finding, ...]
    wheels: tuple[WheelChange, ...]
    requirements: tuple[RequirementChange, ...]
    files: tuple[FileChange, ...]
    binaries: tuple[BinaryChange, ...]
    coverage: tuple[CoverageChange, ...]
    parts: tuple["ZipDifference", ...] = ()
    """If a side has several zips: one for each. The other fields then hold each of their changes once."""
    dropped: tuple[str, ...] = ()
    """The GPUs for which `target-dropped` is an error."""

    @property
    def is_identical(self) -> bool:
        is_same = all(wheel.status == "same" for wheel in self.wheels)
        return is_same and not (self.findings or self.files or any(part.is_added for part in self.parts))

    def to_json(self) -> dict[str, object]:
        """The fields that go beside `schema` and `findings`."""
        fields = {"identical": self.is_identical} | {
            name: list(map(asdict, getattr(self, name))) for name in _LISTS
        }
        return fields | ({"archives": [part.to_json() for part in self.parts]} if self.parts else {})


@dataclass(frozen=True)
class ZipDifference:
    new: Path
    old: Path | None
    """What it was compared with. None if the old release has nothing for its system."""
    is_added: bool
    """Whether the old release has no zip for its Python and system."""
    difference: Difference | None

    def to_json(self) -> dict[str, object]:
        fields: dict[str, object] = {
            "new": self.new.name,
            "old": self.old and self.old.name,
            "added": self.is_added,
        }
        if not (difference := self.difference):
            return fields
        return {**fields, "findings": [f.to_json() for f in difference.findings], **difference.to_json()}


def diff(
    old: Path | Sequence[Path], new: Path | Sequence[Path], *, progress: Progress = SILENT
) -> Difference:
    """Each is a wheel, a folder or release zips. Findings are returned; other failures are raised."""
    olds, news = operands(old), operands(new)
    if len(olds) == len(news) == 1:
        return _diff_paths(olds[0].path, news[0].path, progress)
    parts = []
    for one in news:
        if before := predecessor(one, olds):
            is_added = bool(before.info and one.info and before.audience != one.audience)
            parts.append(
                ZipDifference(one.path, before.path, is_added, _diff_paths(before.path, one.path, progress))
            )
        else:
            parts.append(ZipDifference(one.path, None, True, None))
    differences = {part.new.name: part.difference for part in parts if part.difference}
    findings = [
        finding
        if len(names) == len(differences)
        else replace(finding, message=f"{finding.message}\nonly for {listed(names)}")
        for finding, names in grouped(
            (f, name) for name, one in differences.items() for f in one.findings
        ).items()
    ]
    changes = {
        name: tuple(dict.fromkeys(row for one in differences.values() for row in getattr(one, name)))
        for name in _LISTS
    }
    dropped = briefly({gpu for one in differences.values() for gpu in one.dropped})
    return Difference((*findings, *dropped_zips(olds, news)), **changes, parts=tuple(parts), dropped=dropped)


def _diff_paths(old: Path, new: Path, progress: Progress) -> Difference:
    with (
        tempfile.TemporaryDirectory(prefix="packager-diff-") as first,
        tempfile.TemporaryDirectory(prefix="packager-diff-") as second,
    ):
        return _compare(read_side(old, Path(first), progress), read_side(new, Path(second), progress))


def _compare(old: Side, new: Side) -> Difference:
    wheels = pair_wheels(old.wheels.image.wheels, new.wheels.image.wheels)
    findings = [
        *reused_versions(wheels, {**old.hashes, **new.hashes}),
        *changed_owners(old.wheels.image, new.wheels.image),
        *unlisted_targets(old.wheels, new.wheels),
    ]
    files, binaries, coverage, dropped = [], [], [], set()
    for before, after in ((old.wheels, new.wheels), (old.loose, new.loose)):
        if before and after:
            paired = pair_files(before.image, after.image, wheels)
            libraries = pair_binaries(paired)
            for finding, gpus in losses(before, after, libraries):
                findings.append(finding)
                dropped |= gpus
            findings += removed_exports(libraries, before, after)
            files += file_changes(paired, old.generated | new.generated)
            binaries += binary_changes(libraries)
            coverage += coverage_changes(before, after)
    return Difference(
        findings=tuple(dict.fromkeys(findings)),
        wheels=tuple(wheel_changes(wheels)),
        requirements=tuple(requirement_changes(wheels)),
        files=tuple(files),
        binaries=tuple(binaries),
        coverage=tuple(coverage),
        dropped=briefly(dropped),
    )
