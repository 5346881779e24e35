"""Audits wheels, folders and release zips, with no recipe."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packager.audit.archive import read_wheel
from packager.audit.gather import Gatherer
from packager.audit.image import InstallImage
from packager.audit.run import Report, audit_image
from packager.errors import InputError
from packager.progress import SILENT, Progress
from packager.recipe.info import Policy

__all__ = ["audit_paths", "read_wheel"]


def audit_paths(
    paths: Iterable[Path],
    targets: Sequence[str] = (),
    external: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Report:
    """Audit all as one set. `targets` and `external` are the words of `--target` and `--external`."""
    with tempfile.TemporaryDirectory(prefix="packager-audit-") as scratch:
        gatherer = Gatherer(Path(scratch))
        try:
            for path in paths:
                gatherer.add(path)
        except PermissionError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        policy = _with_flags(gatherer.release.policy if gatherer.release else Policy(), targets, external)
        wheels = [read_wheel(path, progress, filename=name) for name, path in gatherer.wheels.items()]
        return audit_image(InstallImage.of(wheels), policy, gatherer.findings)


def _with_flags(policy: Policy, targets: Sequence[str], external: Sequence[str]) -> Policy:
    if targets:
        from packager.recipe.targets import resolve_targets

        policy = policy.model_copy(update={"targets": resolve_targets(targets, policy.targets)})
    # People paste a whole path, or leave the suffix out.
    names = [
        name.strip().replace("\\", "/").rpartition("/")[2] for word in external for name in word.split(",")
    ]
    driver = [name if "." in name else f"{name}.dll" for name in names if name]
    return policy.model_copy(update={"driver": (*policy.driver, *driver)})
