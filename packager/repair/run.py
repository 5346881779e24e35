"""`repair`: reads the wheels, repairs each group, and writes all of them or none."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from glob import glob
from pathlib import Path

from packager.assemble.plan import AssembledWheel
from packager.assemble.scan import Scanner
from packager.assemble.workers import Workers
from packager.assemble.writing.pack import DEFAULT_LEVEL, Packer
from packager.audit.config import configured, with_flags
from packager.audit.coverage import Coverage
from packager.audit.image import InstallImage
from packager.audit.needs import Needs
from packager.audit.required import Fetcher
from packager.audit.rules import record
from packager.audit.rules.size import size_findings
from packager.audit.run import Report
from packager.audit.sets import installable_sets, merged
from packager.audit.waivers import apply_waivers
from packager.errors import InputError
from packager.files import InputWatch, display_path, replacing, require_room_for_folder
from packager.findings import Finding, has_errors
from packager.progress import SILENT, Progress
from packager.recipe.info import Policy
from packager.repair.group import Repaired, Workshop
from packager.repair.request import RepairRequest
from packager.repair.result import RepairedWheel, RepairResult
from packager.repair.search import Searcher
from packager.repair.subject import Subject, check_name, read_subject
from packager.repair.write import is_unchanged, write_wheel
from packager.wheelfile.names import wheel_name


def repair(request: RepairRequest, progress: Progress = SILENT) -> RepairResult:
    paths = _checked(request)
    with InputWatch(paths) as watch:
        return _repair(paths, request, watch, progress)


def _repair(paths: list[Path], request: RepairRequest, watch: InputWatch, progress: Progress) -> RepairResult:
    policy = Policy(from_recipe=False)
    policy = configured(policy, request.config) if request.config else policy
    policy = with_flags(policy, request.targets, request.external, request.supplied)
    subjects = [read_subject(path, progress) for path in paths]
    # A new RECORD would vouch for whatever the old one exposes.
    if has_errors(damage := apply_waivers(_damage(subjects, policy), policy.waivers)):
        errors = tuple(finding for finding in damage if finding.severity == "error")
        return RepairResult(errors, (), (), Report(errors, Coverage()))
    with tempfile.TemporaryDirectory(prefix="packager-repair-") as folder, Workers() as workers:
        scanner, scratch = Scanner(), Path(folder)
        searcher, fetcher = (
            Searcher(request.search, os.environ, scanner),
            Fetcher(scratch, request.max_download, progress),
        )
        results = {
            tuple(subject.wheel for subject in group): Workshop(
                request, policy, searcher, fetcher, scanner, workers, Path(tempfile.mkdtemp(dir=scratch))
            ).repair(group)
            for group in _groups(subjects)
        }
        report = merged({wheels: result.report for wheels, result in results.items()})
        wheels = _each_once(list(results.values()))
        libraries = tuple(
            dict.fromkeys(library for result in results.values() for library in result.libraries)
        )
        written: tuple[RepairedWheel, ...] = ()
        if not has_errors(apply_waivers(report.findings, policy.waivers)):
            written = _write(wheels, request.out, Packer(workers, DEFAULT_LEVEL), watch, progress)
    sizes = (
        f for wheel in written for f in size_findings(wheel.output.name, wheel.output.stat().st_size, policy)
    )
    findings = apply_waivers((*report.findings, *sizes), policy.waivers)
    return RepairResult(findings, written, libraries, replace(report, findings=findings))


def _checked(request: RepairRequest) -> list[Path]:
    """Wildcards are expanded, since Windows' shells leave that to the program."""
    matches = (
        [path] if path.exists() else sorted(map(Path, glob(str(path)))) or [path] for path in request.wheels
    )
    paths = list({path.resolve(): path for paths in matches for path in paths}.values())
    for path in paths:
        check_name(path)
    for folder in request.search:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder to search")
    require_room_for_folder(request.out)
    return paths


def _damage(subjects: Sequence[Subject], policy: Policy) -> Iterator[Finding]:
    for subject in subjects:
        yield from subject.wheel.problems
        for text in (text for _, text in Needs(InstallImage((subject.wheel,), ())).invalid):
            yield subject.wheel.finding(
                "archive-invalid", "error", f"pip cannot read the requirement `{text}`"
            )
        for rule in record.packager_audit_rules():
            yield from (
                f for f in rule.check(InstallImage.of([subject.wheel]), policy) if isinstance(f, Finding)
            )


def _groups(subjects: Sequence[Subject]) -> Iterator[list[Subject]]:
    """Wheels that no requirement joins are repaired apart, since they may be installed apart."""
    by_wheel = {subject.wheel: subject for subject in subjects}
    joined = {wheel_name(subject.wheel.name): {wheel_name(subject.wheel.name)} for subject in subjects}
    for subject in subjects:
        for _, need in Needs(InstallImage((subject.wheel,), ())).active:
            both = joined[wheel_name(subject.wheel.name)] | joined.get(wheel_name(need.name), set())
            joined |= dict.fromkeys(both, both)
    for names in sorted({tuple(sorted(names)) for names in joined.values()}):
        wheels = [wheel for wheel in by_wheel if wheel_name(wheel.name) in names]
        for group in [(wheel,) for wheel in wheels] if len(names) == 1 else installable_sets(wheels):
            if len(group) > len({wheel.parts.project for wheel in group}):
                raise InputError(
                    f"two versions of one project are among {', '.join(w.filename for w in group)}",
                    "repair one release at a time",
                )
            yield [by_wheel[wheel] for wheel in group]


def _each_once(results: Sequence[Repaired]) -> dict[Subject, AssembledWheel]:
    chosen: dict[str, tuple[Subject, AssembledWheel]] = {}
    for subject, wheel in (pair for result in results for pair in result.wheels.items()):
        other, first = chosen.setdefault(wheel.filename, (subject, wheel))
        if {f.path: f.scan.sha256 for f in first.files} != {f.path: f.scan.sha256 for f in wheel.files}:
            who = (
                f"{other.path} and {subject.path}"
                if other is not subject
                else f"the sets that hold {subject.path}"
            )
            raise InputError(
                f"{who} would give two different wheels called {wheel.filename}", "repair them apart"
            )
    return dict(chosen.values())


def _write(
    wheels: Mapping[Subject, AssembledWheel], out: Path, packer: Packer, watch: InputWatch, progress: Progress
) -> tuple[RepairedWheel, ...]:
    to_write = {s: wheel for s, wheel in wheels.items() if not _is_in_place(s, wheel, out, watch.paths)}
    # Each takes its name only when all have been written.
    with ExitStack() as stack:
        for subject, wheel in to_write.items():
            stream = stack.enter_context(replacing(out / wheel.filename))
            with progress.task(f"Writing {wheel.filename}", sum(f.scan.size for f in wheel.files)) as advance:
                write_wheel(stream, wheel, subject, packer, advance)
            stream.flush()
        watch.check()
    return tuple(RepairedWheel(s.path, out / w.filename, not is_unchanged(w, s)) for s, w in wheels.items())


def _is_in_place(subject: Subject, wheel: AssembledWheel, out: Path, inputs: Iterable[Path]) -> bool:
    """Whether the wheel is its own output already. Raises InputError if writing would lose an input."""
    output = out / wheel.filename
    if not output.exists() or output.resolve() not in map(Path.resolve, inputs):
        return False
    if output.resolve() == subject.path.resolve() and is_unchanged(wheel, subject):
        return True
    raise InputError(
        f"the repaired wheel would be written over its input, {display_path(output)}",
        "name another folder with --wheel-dir",
    )
