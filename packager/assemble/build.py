"""`build`: plan the release, audit the plan, and only then write it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packager.assemble.checks import plan_findings, with_recipe_hints
from packager.assemble.output import open_output
from packager.assemble.pack import DEFAULT_LEVEL, FAST_LEVEL, Packer
from packager.assemble.payloads import payload_kinds
from packager.assemble.plan import Plan
from packager.assemble.planner import make_plan
from packager.assemble.workers import Workers
from packager.assemble.write import ReleaseWriter
from packager.audit.image import InstallImage
from packager.audit.rules.size import size_findings
from packager.audit.run import Report, audit_image
from packager.cache import cache_root
from packager.cache.upkeep import using_cache
from packager.errors import InputError
from packager.findings import Finding, has_errors
from packager.formats.zipwrite import Digest
from packager.progress import SILENT, Progress
from packager.recipe.load import load_release
from packager.recipe.release import Release
from packager.sources.kinds import source_kinds
from packager.sources.resolve import Sources, override_sources

_DEFAULT_OUT = Path("wheelhouse")


@dataclass(frozen=True)
class BuildResult:
    plan: Plan
    report: Report
    out: Path
    digests: Mapping[str, Digest] = field(default_factory=dict)
    """Of the files in `out`, by name. Empty after a dry run or an error finding, when nothing is written."""


def build(
    recipe: Path,
    *,
    sources: Mapping[str, str] | None = None,
    targets: Sequence[str] = (),
    python: str | None = None,
    sample: bool = False,
    out: Path | None = None,
    jobs: int | None = None,
    fast: bool = False,
    refresh: bool = False,
    dry_run: bool = False,
    progress: Progress = SILENT,
) -> BuildResult:
    """The arguments are those of `packager build`. Findings are returned; other failures are raised."""
    release = load_release(
        recipe, source_kinds=source_kinds(), payload_kinds=payload_kinds(), targets=targets
    )
    release = override_sources(release, sources or {})
    release = replace(release, python=python or release.python)
    with using_cache(), Workers(jobs) as workers:
        if sample:
            release = _with_sample(release, progress)
        inputs = Sources(release, progress, refresh=refresh, skip=[out or _DEFAULT_OUT, cache_root()])
        plan = make_plan(release, inputs, workers, progress, sample=sample)
        result = BuildResult(plan, _audit(plan, release, {}), out or _DEFAULT_OUT / plan.version)
        if dry_run or has_errors(result.report.findings):
            return result
        return _write(result, release, Packer(workers, FAST_LEVEL if fast else DEFAULT_LEVEL), progress)


def _with_sample(release: Release, progress: Progress) -> Release:
    marked = [source for source in release.sources.values() if source.sample]
    if not marked:
        raise InputError(
            "this recipe has no source that --sample could replace",
            "set `sample = true` on a source that is laid out like `packager sample DIR`",
        )
    # One that was given on the command line stays.
    if not (names := [source.name for source in marked if source.place]):
        return release
    from packager.sample.payload import cached_payload

    payload = cached_payload(release.python, release.platform, progress)
    return override_sources(release, dict.fromkeys(names, f"path:{payload}"))


def _audit(plan: Plan, release: Release, sizes: Mapping[str, int]) -> Report:
    image = InstallImage.of(wheel.as_wheel(sizes.get(wheel.filename, 0)) for wheel in plan.wheels)
    report = audit_image(image, release.policy, [*plan.findings, *plan_findings(plan, release)])
    return replace(report, findings=with_recipe_hints(report.findings, release))


def _write(planned: BuildResult, release: Release, packer: Packer, progress: Progress) -> BuildResult:
    plan, report = planned.plan, planned.report
    with open_output(planned.out, progress) as folder:
        writer = ReleaseWriter(folder, packer, progress)
        for wheel in plan.wheels:
            writer.write_wheel(wheel)
        # Sizes are the one thing that the plan could not show to the audit.
        sizes = {name.removeprefix("wheels/"): digest.size for name, digest in writer.digests.items()}
        if any(size_findings(name, size, release.policy) for name, size in sizes.items()):
            report = _audit(plan, release, sizes)
            if has_errors(report.findings):
                return replace(planned, report=report)
        plan = writer.write_archive(plan, release)
        writer.write_manifest(plan)
        strangers = tuple(_foreign_wheel_findings(folder.foreign_wheels(writer.digests)))
        folder.commit({name: digest.sha256 for name, digest in writer.digests.items()})
    return BuildResult(
        plan, replace(report, findings=report.findings + strangers), planned.out, writer.digests
    )


def _foreign_wheel_findings(names: list[str]) -> Iterator[Finding]:
    for name in names:
        message = (
            "the output folder has a wheel that is no part of the release, and packager did not write it"
        )
        yield Finding(
            "wheel-foreign", "warning", message, "move it away before installing wheels/*.whl", path=name
        )
