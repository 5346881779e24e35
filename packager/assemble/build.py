"""`build`: plan the release, audit the plan, and only then write it."""

import gc
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from packager.assemble.checks import audit_plan, foreign_wheel_findings, written_size_findings
from packager.assemble.inputs import DEFAULT_OUT, Inputs, Planned, planning
from packager.assemble.offline import Dependency
from packager.assemble.plan import Plan
from packager.assemble.pythons import collision_findings, gpu_wheels, sharing_findings
from packager.assemble.writing.manifest import refuse_other_release
from packager.assemble.writing.origins import Origins, origins_of
from packager.assemble.writing.output import open_output, refuse_sources_in, written_into
from packager.assemble.writing.pack import DEFAULT_LEVEL, FAST_LEVEL, Packer
from packager.assemble.writing.write import ReleaseWriter
from packager.audit.run import Report
from packager.audit.sets import merged_reports
from packager.audit.waivers import apply_waivers
from packager.errors import InputError
from packager.findings import Finding, has_errors
from packager.formats.zipwrite import Digest
from packager.lock.file import default_lock_path, lock_for_build
from packager.progress import SILENT, Progress
from packager.recipe.info import Pin

_MANY_FILES = 10_000


@dataclass(frozen=True)
class BuildResult:
    plan: Plan
    report: Report
    out: Path
    digests: Mapping[str, Digest] = field(default_factory=dict)
    """Of the files in `out`, by name. Empty after a dry run or an error finding, when nothing is written."""
    parts: tuple["BuildResult", ...] = ()
    """Of a build for several Pythons: each one's own result. `plan` and `archive` are then the first's."""

    @property
    def each(self) -> tuple["BuildResult", ...]:
        return self.parts or (self,)

    def with_findings(self, findings: Sequence[Finding]) -> "BuildResult":
        return replace(
            self, report=replace(self.report, findings=tuple(dict.fromkeys((*self.findings, *findings))))
        )

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.report.findings

    @property
    def version(self) -> str:
        return self.plan.version

    @property
    def archive(self) -> Path | None:
        """None if nothing was written."""
        return self.out / self.plan.archive if self.digests else None

    @property
    def archives(self) -> tuple[Path, ...]:
        """One for each Python, oldest first."""
        return tuple(part.archive for part in self.each if part.archive)

    @property
    def wheels(self) -> tuple[Path, ...]:
        return tuple(self.out / name for name in self.digests if name.endswith(".whl"))


def build(
    recipe: Path,
    *,
    sources: Mapping[str, str] | None = None,
    targets: Sequence[str] = (),
    values: Mapping[str, str] | None = None,
    python: str | Sequence[str] | None = None,
    sample: bool = False,
    refresh: bool = False,
    offline: bool = False,
    locked: bool = False,
    unlocked: bool = False,
    lock_file: Path | None = None,
    with_dependencies: bool = False,
    out: Path | None = None,
    jobs: int | None = None,
    fast: bool = False,
    dry_run: bool = False,
    progress: Progress = SILENT,
) -> BuildResult:
    """The arguments are those of `packager build`. The audit's findings are returned, not raised."""
    lock_path = lock_file or default_lock_path(recipe)
    is_demanded = locked or lock_file is not None
    if unlocked and is_demanded:
        raise InputError("--unlocked does not go with --locked or --lock", "leave one of them out")
    lock = None if unlocked else lock_for_build(lock_path, progress, is_demanded=is_demanded, sample=sample)
    level = FAST_LEVEL if fast else DEFAULT_LEVEL
    inputs = Inputs(
        recipe=recipe, sources=sources or {}, targets=targets, values=values or {}, python=python,
        sample=sample, refresh=refresh, offline=offline, lock=lock, jobs=jobs,
        level=None if dry_run else level,
    )  # fmt: skip
    with planning(inputs, [lock_path, *(written_into(out) if out else ())], progress) as planned:
        out = out or DEFAULT_OUT / planned.plan.version
        for one in () if dry_run else planned.each:
            refuse_sources_in(out, one.sources.paths)
        if lock or with_dependencies:
            from packager.assemble import locking
        if lock:
            locking.check_lock(lock, lock_path, planned, inputs)
        pins = [locking.locked_pins(one, lock, progress) if lock else () for one in planned.each]
        parts = [_audited(one, out, with_dependencies) for one in planned.each]
        unwritten = _joined(parts, planned, pending=["size-limit"])
        if dry_run or has_errors(unwritten.findings):
            return unwritten
        dependencies = [
            locking.dependencies_of(one, own if lock else None, progress) if with_dependencies else None
            for one, own in zip(planned.each, pins, strict=True)
        ]
        origins = origins_of(inputs, planned, (lock_path, lock) if lock else None, fast=fast)
        return _write(parts, planned, pins, dependencies, origins, level, progress)


def _audited(planned: Planned, out: Path, with_dependencies: bool) -> BuildResult:
    plan, release = planned.plan, planned.release
    report = audit_plan(plan, release, with_dependencies)
    if sum(1 for _ in plan.packed_files()) > _MANY_FILES:
        gc.collect()  # The audit's image is a cycle, and writing needs its memory.
    if release.share_evidence:
        plan = replace(plan, gpu_wheels=gpu_wheels(plan, release.policy, report))
    return BuildResult(plan, report, out)


def _joined(parts: Sequence[BuildResult], planned: Planned, pending: Sequence[str] = ()) -> BuildResult:
    """With the waivers applied. One that only some Pythons need is not unused."""

    def waived(result: BuildResult) -> BuildResult:
        findings = apply_waivers(result.findings, planned.release.policy.waivers, pending)
        return replace(result, report=replace(result.report, findings=findings))

    if len(parts) == 1:
        return waived(parts[0])
    plans = {part.plan.python: part.plan for part in parts}
    report = merged_reports([(f"Python {part.plan.python}", part.report) for part in parts])
    whole = waived(replace(parts[0], report=report, parts=tuple(map(waived, parts))))
    return whole.with_findings([*collision_findings(plans), *sharing_findings(plans)])


def _write(
    parts: Sequence[BuildResult],
    planned: Planned,
    pins: Sequence[Sequence[Pin]],
    dependencies: Sequence[Sequence[Dependency] | None],
    origins: Origins,
    level: int,
    progress: Progress,
) -> BuildResult:
    out, policy = parts[0].out, planned.release.policy
    with open_output(out, progress) as folder:
        refuse_other_release(out, parts[0].plan)
        writer = ReleaseWriter(folder, Packer(planned.workers, level, planned.compressor), progress)
        wheels = [dict(map(writer.write_wheel, part.plan.wheels)) for part in parts]
        parts = [
            p.with_findings(written_size_findings(w, policy)) for p, w in zip(parts, wheels, strict=True)
        ]
        if has_errors((result := _joined(parts, planned)).findings):
            return result
        plans = []
        with writer.side_by_side() if parts[1:] else nullcontext():
            each_zip = zip(parts, planned.each, wheels, pins, dependencies, strict=True)
            for part, one, own, pinned, required in each_zip:
                plans.append(
                    writer.write_archive(part.plan, one.release, own, pinned, is_alone=not parts[1:])
                )
                if required is not None:
                    writer.write_offline_archive(part.plan, one.release, own, required)
        writer.write_manifest(*plans, origins=origins)
        result = result.with_findings(foreign_wheel_findings(folder.foreign_wheels(writer.digests)))
        if removed := folder.commit({name: digest.sha256 for name, digest in writer.digests.items()}):
            progress.say(f"Removed from the previous release: {', '.join(removed)}")
    written = (
        replace(part, plan=plan, digests=_own_files(plan, writer.digests))
        for part, plan in zip(result.parts, plans, strict=False)
    )
    return replace(result, plan=plans[0], digests=writer.digests, parts=tuple(written))


def _own_files(plan: Plan, digests: Mapping[str, Digest]) -> dict[str, Digest]:
    names = [
        *(f"wheels/{w.filename}" for w in plan.wheels),
        plan.archive,
        plan.offline_archive,
        plan.own_sbom,
    ]
    return {name: digests[name] for name in names if name in digests}
