"""`lock`, and the parts of `build` that use a lock."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from packager.assemble.choose.adopt import adopt_dependency
from packager.assemble.choose.pinned import pinned_paths
from packager.assemble.describe import release_info
from packager.assemble.inputs import Inputs, Planned, planning
from packager.assemble.offline import Dependency
from packager.assemble.plan import Plan
from packager.assemble.writing.write import generated_names
from packager.errors import CheckError, InputError, suggest
from packager.files import display_path
from packager.findings import Finding
from packager.lock.drift import drift_finding, drift_findings, moved_pins, unused_pins
from packager.lock.file import (
    Lock,
    LockedPackage,
    default_lock_path,
    indexes_digest,
    lock_to_replace,
    write_lock,
)
from packager.lock.graph import Graph
from packager.lock.packages import fetch_needed, fetch_package, pin_packages, requirements_of
from packager.progress import SILENT, Progress
from packager.recipe.info import Pin
from packager.recipe.pythons import python_order
from packager.sources.resolvers import WheelMetadata


@dataclass(frozen=True)
class LockResult:
    path: Path
    lock: Lock
    changes: tuple[str, ...] = ()
    """The pins of the earlier lock that have moved."""

    @property
    def pins(self) -> dict[str, str]:
        """Each dependency's version, for the first Python."""
        return {package.name: package.version for package in self.lock.packages}


def lock(
    recipe: Path,
    *,
    sources: Mapping[str, str] | None = None,
    targets: Sequence[str] = (),
    values: Mapping[str, str] | None = None,
    python: str | Sequence[str] | None = None,
    sample: bool = False,
    refresh: bool = False,
    upgrade: bool | Sequence[str] = False,
    lock_file: Path | None = None,
    progress: Progress = SILENT,
) -> LockResult:
    """The arguments are those of `packager lock`. `upgrade` is True for every package, or names some."""
    path = lock_file or default_lock_path(recipe)
    earlier = lock_to_replace(path, may_be_damaged=upgrade is True)
    if earlier and sample and not earlier.sample:
        message = f"{display_path(path)} was not made with --sample, and the stand-in would replace its pins"
        raise InputError(message, "give the stand-in a lock of its own with --lock FILE, or delete this one")
    kept = _kept_packages(earlier, upgrade)
    inputs = Inputs(
        recipe=recipe,
        sources=sources or {},
        targets=targets,
        values=values or {},
        python=python,
        sample=sample,
        refresh=refresh,
    )
    with planning(inputs, [path], progress) as planned:
        # A wheel that is absent has requirements that nobody knows.
        findings = dict.fromkeys(finding for one in planned.each for finding in one.plan.findings)
        if missing := [f for f in findings if f.code == "file-missing" and f.path is None]:
            raise CheckError.from_findings(missing)
        if earlier and earlier.platform != planned.release.platform and upgrade is not True:
            message = f"{display_path(path)} is for {earlier.platform}, not {planned.release.platform}"
            raise InputError(message, "choose another --lock, or replace it with --upgrade")
        parts = {one.release.python: _pinned(one, inputs, earlier, kept, progress) for one in planned.each}
    if earlier and upgrade is not True:
        _refuse_to_narrow(earlier, parts.values(), path)
    if earlier and python and (earlier.platform, earlier.sample) == (planned.release.platform, sample):
        # --python asks for those Pythons, and leaves the others as they were.
        parts = {part.python: part.model_copy(update={"others": ()}) for part in earlier.each} | parts
    first, *others = (parts[version] for version in sorted(parts, key=python_order))
    new = first.model_copy(update={"others": tuple(others)})
    write_lock(path, new)
    return LockResult(path, new, tuple(dict.fromkeys(moved_pins(earlier, new))) if earlier else ())


def _kept_packages(earlier: Lock | None, upgrade: bool | Sequence[str]) -> dict[str, list[LockedPackage]]:
    """By Python."""
    if not earlier or upgrade is True:
        return {}
    given = [upgrade] if isinstance(upgrade, str) else upgrade or ()
    freed = {canonicalize_name(name) for name in given}
    known = {package.name for part in earlier.each for package in part.packages}
    for name in sorted(freed - known):
        raise InputError(f"the lock has no package `{name}` to upgrade", suggest(name, known, "packages"))
    return {part.python: [one for one in part.packages if one.name not in freed] for part in earlier.each}


def _pinned(
    planned: Planned,
    inputs: Inputs,
    earlier: Lock | None,
    kept: Mapping[str, Sequence[LockedPackage]],
    progress: Progress,
) -> Lock:
    release, unresolved = planned.release, _lock_of(planned, inputs)
    # Other indexes may have other bytes under the same version.
    has_same_indexes = bool(earlier and earlier.for_python(release.python).indexes == unresolved.indexes)
    paths = fetch_needed(
        _metadata(planned.plan),
        release,
        progress,
        kept.get(release.python, ()),
        keeps_bytes=has_same_indexes,
        is_locking=True,
    )
    return unresolved.model_copy(update={"packages": pin_packages(paths)})


def _refuse_to_narrow(earlier: Lock, parts: Iterable[Lock], path: Path) -> None:
    for part in parts:
        was = earlier.for_python(part.python)
        covers_it = not part.targets or (was.targets and {*was.targets} <= {*part.targets})
        if was.python == part.python and not covers_it and any(unused_pins(was, part)):
            raise InputError(
                f"{display_path(path)} has pins that a lock for only {', '.join(part.targets)} would lose",
                "leave out --target, since a lock serves each of its GPUs; "
                "or choose another --lock, or replace this one with --upgrade",
            )


def check_lock(locked: Lock, path: Path, planned: Planned, inputs: Inputs) -> None:
    """A build may be for only some of the lock's Pythons and GPUs."""
    findings: list[Finding] = []
    place = display_path(path)
    for one in planned.each:
        release = one.release
        drift = drift_findings(locked, _lock_of(one, inputs), place)
        graph = _graph(one, locked.for_python(release.python).packages)
        if not drift and (unmet := graph.unmet(release.helpers)):
            drift = [drift_finding(f"the lock has no package that satisfies {', '.join(unmet)}", place)]
        findings += drift
    if findings:
        raise CheckError.from_findings(dict.fromkeys(findings))


def locked_pins(planned: Planned, locked: Lock, progress: Progress) -> tuple[Pin, ...]:
    release = planned.release
    part = locked.for_python(release.python)
    packages = part.packages
    has_gpu_wheels = any(info.archs for info in planned.plan.wheel_infos)
    is_for_fewer = part.requirements != requirements_of(_metadata(planned.plan), release)
    if (has_gpu_wheels or is_for_fewer) and any(package.requires is None for package in packages):
        # An older lock does not say what leads to what, so its wheels must.
        packages = pin_packages([fetch_package(package, release, progress) for package in packages])
    pins = _graph(planned, packages).pins(planned.plan.wheel_infos, release.helpers, part.requirements)
    _refuse_files_in_the_way(planned, pins)
    return pins


def _refuse_files_in_the_way(planned: Planned, pins: Sequence[Pin]) -> None:
    plan = planned.plan
    info = release_info(planned.release, plan.version, plan.is_sample, plan.wheel_infos)
    added = {*generated_names(info.model_copy(update={"pins": pins}))} - {*generated_names(info)}
    for file in plan.files:
        if file.path.lower() in map(str.lower, added):
            message = f"{file.origin} would take the place of a file that gives the lock's pins to pip"
            hint = "exclude it, or give it a folder with `to`"
            raise CheckError.from_findings([Finding("path-conflict", "error", message, hint, path=file.path)])


def dependencies_of(
    planned: Planned, locked_to: Sequence[Pin] | None, progress: Progress
) -> list[Dependency]:
    """Without a lock, those that the index has today."""
    release = planned.release
    if locked_to is None:
        paths = fetch_needed(_metadata(planned.plan), release, progress)
        pins = _graph(planned, pin_packages(paths)).pins(planned.plan.wheel_infos, release.helpers)
    else:
        paths = [fetch_package(pin, release, progress) for pin in locked_to]
        pins = tuple(locked_to)
    return [Dependency(adopt_dependency(path), pin) for path, pin in zip(paths, pins, strict=True)]


def _graph(planned: Planned, packages: Sequence[LockedPackage]) -> Graph:
    return Graph(_metadata(planned.plan), packages, planned.release.python, planned.release.platform)


def _lock_of(planned: Planned, inputs: Inputs) -> Lock:
    release = planned.release
    return Lock(
        schema=1,
        python=release.python,
        platform=release.platform,
        sample=inputs.sample,
        targets=tuple(target.name for target in release.policy.targets) if inputs.targets else (),
        indexes=indexes_digest(release.indexes),
        requirements=requirements_of(_metadata(planned.plan), release),
        sources=planned.sources.hashes(partial(pinned_paths, release, planned.plan)),
    )


def _metadata(plan: Plan) -> list[WheelMetadata]:
    members = ((wheel.filename, wheel.as_wheel().own_file("METADATA")) for wheel in plan.wheels)
    return [WheelMetadata(filename, member.read(member.size)) for filename, member in members if member]
