"""Decides what each host runs of a release's zips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packager.errors import InputError, suggest
from packager.evidence.clearing import standing_failures
from packager.evidence.files import evidence_beside, load_evidence
from packager.evidence.model import Subject
from packager.evidence.sharing import are_alike, subject_of
from packager.files import display_path, sha256_of
from packager.grouping import grouped
from packager.lab.hosts import Host, having_target, is_among, lab_patterns
from packager.lab.job import check_runnable, default_suite
from packager.lab.request import Request
from packager.process import run_tool
from packager.progress import Progress
from packager.recipe.info import ReleaseInfo
from packager.recipe.suite import IMPORTS_SUITE, Suite, find_suite, named_suite


@dataclass(frozen=True)
class Assignment:
    request: Request
    """For one zip."""
    info: ReleaseInfo
    subject: Subject
    suite: Suite
    host: Host


def assign(request: Request, archives: Mapping[Path, ReleaseInfo], progress: Progress) -> list[Assignment]:
    """Every mistake in the request is found here, before any host starts."""
    if request.target and len(archives) > 1:
        archives = having_target(request.target, archives)
    if request.lab:
        _check_patterns(request.lab, archives)
    programs = _programs(request.pythons, archives)
    assignments = []
    for archive, info in archives.items():
        own = replace(request, archive=archive, others=(), python=programs.get(info.python))
        suite = find_suite(request.suite) if request.suite else default_suite(archive, info)
        check_runnable(archive, info, suite)
        _check_floors(info, suite, archives)
        subject = subject_of(archive, sha256_of(archive), info)
        hosts = own.hosts(info, suite, progress, may_be_none=bool(request.target))
        assignments += [Assignment(own, info, subject, suite, host) for host in hosts]
    if not assignments and request.lab:
        raise InputError(f"no host in {display_path(request.lab)} is {request.target}")
    return assignments if request.suite else [_lightened(one, assignments) for one in assignments]


def needs_only_imports(subject: Subject, info: ReleaseInfo, later: Sequence[Subject]) -> bool:
    """Of zips that share evidence, the last, which is for the newest Python, runs the required suite."""
    return bool(info.wheels) and any(are_alike(subject, s) and s.python != subject.python for s in later)


def _lightened(one: Assignment, assignments: Sequence[Assignment]) -> Assignment:
    later = [
        other.subject for other in assignments[assignments.index(one) :] if other.host.name == one.host.name
    ]
    if not needs_only_imports(one.subject, one.info, later) or _has_more_to_clear(one):
        return one
    host = one.host.model_copy(update={"models": (), "references": {}, "image": None})
    return replace(one, suite=named_suite(IMPORTS_SUITE), host=host)


def _has_more_to_clear(one: Assignment) -> bool:
    """Only the suite that failed on this host can clear its failure."""
    known = (*load_evidence(one.request.folder), *evidence_beside(one.request.archive))
    failures = standing_failures(
        one.subject, [run for run in known if run.archive.sha256 == one.subject.sha256]
    )
    return any(run.machine.is_host(one.host.name) and run.suite.is_same(one.suite) for run in failures)


def _check_floors(info: ReleaseInfo, suite: Suite, archives: Mapping[Path, ReleaseInfo]) -> None:
    names = [target.name for other in archives.values() for target in other.policy.targets]
    for name in (name for benchmark in suite.benchmarks for name in benchmark.target_floors):
        # The recipe's own suite may have floors for targets that this build left out.
        if names and name not in names and suite != info.required_suite:
            message = f"the suite has floors for `{name}`, which is not a target of this release"
            raise InputError(message, suggest(name, names, "targets"))


def _check_patterns(lab: Path, archives: Mapping[Path, ReleaseInfo]) -> None:
    for name, patterns in lab_patterns(lab).items():
        platforms = grouped(
            (i.platform[:3] == "win", a.name) for a, i in archives.items() if is_among(a.name, patterns)
        )
        if len(platforms) > 1:
            first, second = (names[0] for names in platforms.values())
            raise InputError(
                f"the host `{name}` cannot run both {first} and {second}, which are for different systems",
                f'give it a pattern for its zips, such as archives = "*windows*", in {display_path(lab)}',
            )


def _programs(given: Sequence[str], archives: Mapping[Path, ReleaseInfo]) -> dict[str, str]:
    """The `--python` for each version. With one version there is no choice, and the doctor judges it."""
    versions = list(dict.fromkeys(info.python for info in archives.values()))
    if len(given) == 1 and (len(versions) == 1 or "{python" in given[0]):
        return dict.fromkeys(versions, given[0])
    programs = {}
    for program in given:
        command = [program, "-I", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
        version = run_tool(
            command, doing=f"ask {program} for its version", hint="check --python", timeout=60
        ).stdout.strip()
        if version not in versions:
            raise InputError(f"{program} is Python {version}, and the zips are for {', '.join(versions)}")
        programs[version] = program
    return programs
