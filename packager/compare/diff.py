"""`diff`: read two releases, and compare them."""

import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from packager.compare.binaries import BinaryChange, binary_changes, pair_binaries, removed_exports
from packager.compare.files import FileChange, changed_owners, file_changes, pair_files
from packager.compare.gpus import CoverageChange, coverage_changes, dropped_targets, unlisted_targets
from packager.compare.side import Side, read_side
from packager.compare.wheels import (
    RequirementChange,
    WheelChange,
    pair_wheels,
    requirement_changes,
    reused_versions,
    wheel_changes,
)
from packager.findings import Finding
from packager.progress import SILENT, Progress


@dataclass(frozen=True)
class Difference:
    findings: tuple[Finding, ...]
    wheels: tuple[WheelChange, ...]
    requirements: tuple[RequirementChange, ...]
    files: tuple[FileChange, ...]
    binaries: tuple[BinaryChange, ...]
    coverage: tuple[CoverageChange, ...]

    @property
    def is_identical(self) -> bool:
        return not (self.findings or self.files) and all(wheel.status == "same" for wheel in self.wheels)

    def to_json(self) -> dict[str, object]:
        """The fields that go beside `schema` and `findings`."""
        lists = ("wheels", "requirements", "files", "binaries", "coverage")
        return {"identical": self.is_identical} | {
            name: [asdict(row) for row in getattr(self, name)] for name in lists
        }


def diff(old: Path, new: Path, *, progress: Progress = SILENT) -> Difference:
    """Each is a wheel, a folder or a release zip. Findings are returned; other failures are raised."""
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
    files, binaries, coverage = [], [], []
    for before, after in ((old.wheels, new.wheels), (old.loose, new.loose)):
        if before and after:
            paired = pair_files(before.image, after.image, wheels)
            libraries = pair_binaries(paired)
            findings += (
                *dropped_targets(before, after, libraries),
                *removed_exports(libraries, before, after),
            )
            files += file_changes(paired)
            binaries += binary_changes(libraries)
            coverage += coverage_changes(before, after)
    return Difference(
        findings=tuple(dict.fromkeys(findings)),
        wheels=tuple(wheel_changes(wheels)),
        requirements=tuple(requirement_changes(wheels)),
        files=tuple(files),
        binaries=tuple(binaries),
        coverage=tuple(coverage),
    )
