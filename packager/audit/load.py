"""Audits wheels, binary packages and releases, with no recipe."""

import tempfile
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packager.audit.archive import read_wheel
from packager.audit.built import expanded, labels_of, releases_among, share_of
from packager.audit.config import configured, with_flags
from packager.audit.gather import Gatherer
from packager.audit.gpu_sets import gpu_wheels_by_extras, gpu_wheels_in, run_for_each_gpu
from packager.audit.image import InstallImage, Wheel
from packager.audit.required import MOST_BYTES, Fetcher
from packager.audit.roles import Roles
from packager.audit.run import Report
from packager.audit.sets import WheelSet, installable_sets, merged, merged_reports
from packager.audit.system import matches_any
from packager.audit.waivers import apply_waivers
from packager.files import InputWatch
from packager.findings import Finding
from packager.progress import SILENT, Progress
from packager.recipe.info import Policy


def audit_paths(
    paths: Iterable[Path],
    targets: Sequence[str] = (),
    external: Sequence[str] = (),
    progress: Progress = SILENT,
    *,
    supplied: Sequence[str] = (),
    with_dependencies: bool = False,
    max_download: int = MOST_BYTES,
    config: Path | None = None,
) -> Report:
    """Audit all together, but each release's zip apart. The options are their flags' words."""

    def audit(given: Iterable[Path], skip: Container[Path] = ()) -> tuple[Report, Policy]:
        with tempfile.TemporaryDirectory(prefix="packager-audit-") as scratch, InputWatch() as watch:
            gatherer = Gatherer(Path(scratch), progress, skip, watch)
            for path in given:
                gatherer.add(path)
            release = gatherer.release
            policy = release.policy if release else Policy(from_recipe=False)
            policy = with_flags(configured(policy, config) if config else policy, targets, external, supplied)
            fetcher = Fetcher(Path(scratch), max_download, progress) if with_dependencies else None
            return _audit_gathered(gatherer, policy, fetcher, progress), policy

    paths = expanded(paths)
    if len(releases := releases_among(paths)) < 2:
        report, policy = audit(paths)
        return replace(report, findings=apply_waivers(report.findings, policy.waivers))
    return _joined(
        {label: audit(*share_of(path, releases, paths)) for path, label in labels_of(releases).items()}
    )


def _joined(audits: Mapping[str, tuple[Report, Policy]]) -> Report:
    """Each zip has its own waivers. One that only some of them need is not unused."""
    waived = {
        name: apply_waivers(report.findings, policy.waivers) for name, (report, policy) in audits.items()
    }
    everything = [finding for report, _ in audits.values() for finding in report.findings]
    unused = {f for _, policy in audits.values() for f in apply_waivers(everything, policy.waivers)}
    return merged_reports(
        [
            (
                name,
                replace(
                    report,
                    findings=tuple(f for f in waived[name] if f.code != "waiver-unused" or f in unused),
                ),
            )
            for name, (report, _) in audits.items()
        ]
    )


def _audit_gathered(
    gatherer: Gatherer, policy: Policy, fetcher: Fetcher | None, progress: Progress
) -> Report:
    wheels = [read_wheel(path, progress, filename=name) for name, path in gatherer.wheels.items()]
    required = _dependencies_among(wheels, gatherer)
    shipped = tuple(wheel for wheel in wheels if wheel not in required)
    sets = [shipped] if gatherer.release or not shipped else installable_sets(shipped)
    fetcher = fetcher if shipped else None
    return merged({group: _audit_set(group, required, gatherer, policy, fetcher) for group in sets})


def _audit_set(
    wheels: WheelSet, required: list[Wheel], gatherer: Gatherer, policy: Policy, fetcher: Fetcher | None
) -> Report:
    def image_with(fetched: Sequence[Wheel]) -> InstallImage:
        platform = gatherer.release.platform if gatherer.release else None
        return InstallImage.of(wheels, gatherer.loose.values(), (*required, *fetched), platform)

    image, unchecked = fetcher.complete(image_with, policy) if fetcher else (image_with(()), list[Finding]())
    stated = gpu_wheels_in(gatherer.release.wheels if gatherer.release else ())
    per_gpu = {**gpu_wheels_by_extras(wheels, policy.targets), **stated}
    report = run_for_each_gpu(image, policy, per_gpu, (*gatherer.findings, *unchecked))
    return replace(report, findings=tuple(Roles(image, policy).ranked(report.findings)))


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
