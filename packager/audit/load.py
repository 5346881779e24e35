"""Audits wheels, binary packages and releases, with no recipe."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packager.audit.archive import read_wheel
from packager.audit.gather import Gatherer
from packager.audit.image import InstallImage, Wheel
from packager.audit.run import Report, audit_image
from packager.audit.system import matches_any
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
        gatherer = Gatherer(Path(scratch), progress)
        for path in paths:
            gatherer.add(path)
        release = gatherer.release
        policy = _with_flags(release.policy if release else Policy(), targets, external)
        wheels = [read_wheel(path, progress, filename=name) for name, path in gatherer.wheels.items()]
        required = _dependencies_among(wheels, gatherer)
        shipped = (wheel for wheel in wheels if wheel not in required)
        image = InstallImage.of(
            shipped, gatherer.loose.values(), required, release.platform if release else None
        )
        return audit_image(image, policy, gatherer.findings)


def _dependencies_among(wheels: list[Wheel], gatherer: Gatherer) -> list[Wheel]:
    """The wheels beyond a release that has dependencies, unless they are only strays in its folder."""
    release = gatherer.release
    if not release or not release.policy.dependency:
        return []
    own = {wheel.file.rpartition("/")[2] for wheel in release.wheels}
    others = [wheel for wheel in wheels if wheel.filename not in own]
    if any(matches_any(name, release.policy.dependency) for name in InstallImage.of(others).binaries):
        return others
    return [wheel for wheel in others if wheel.filename in gatherer.given_apart]


def _with_flags(policy: Policy, targets: Sequence[str], external: Sequence[str]) -> Policy:
    if targets:
        from packager.recipe.targets import resolve_targets

        policy = policy.model_copy(update={"targets": resolve_targets(targets, policy.targets)})
    # People paste a whole path, or leave the suffix out.
    names = [
        name.strip().replace("\\", "/").rpartition("/")[2] for word in external for name in word.split(",")
    ]
    driver = [name + suffix for name in filter(None, names) for suffix in _implied_suffixes(name)]
    return policy.model_copy(update={"driver": (*policy.driver, *driver)})


def _implied_suffixes(name: str) -> tuple[str, ...]:
    if name.endswith(".so"):
        return "", ".*"
    return ("",) if "." in name else (".dll", ".so", ".so.*")
