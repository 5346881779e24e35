"""Decides, for each target, whether the evidence proves this exact archive on its hardware."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packager.errors import InputError
from packager.lab.evidence import Evidence, Status, Subject
from packager.lab.suite import named_suite
from packager.recipe.info import ReleaseInfo, Target


@dataclass(frozen=True, slots=True)
class TargetVerdict:
    target: Target
    verified: bool
    """Whether it has passing hardware evidence that covers the required suite."""
    reason: str
    """Why not. Empty when verified."""
    evidence: Evidence | None
    """The run that decides; or, with no hardware evidence, the latest rehearsal."""

    @property
    def status(self) -> Status:
        return self.evidence.status if self.evidence else "not run"


@dataclass(frozen=True, slots=True)
class Verdict:
    archive: Subject
    targets: tuple[TargetVerdict, ...]
    """One for each of the release's targets, which may be none."""
    runs: tuple[Evidence, ...]
    """The runs to show: those in `targets`, and the latest of each host, target, kind and suite."""


def judge(sha256: str, info: ReleaseInfo, evidence: Iterable[Evidence]) -> Verdict:
    """A target is verified by a passing hardware run of the required suite, unless a later one failed."""
    runs = list(evidence)
    name = next((run.archive.name for run in runs if run.archive.sha256 == sha256), "")
    return judge_subject(Subject.of(name, sha256, info), runs)


def judge_subject(archive: Subject, evidence: Iterable[Evidence]) -> Verdict:
    runs = sorted(evidence, key=lambda run: (run.finished, run.status == "failed"))
    targets = tuple(
        _judge_target(archive, target, [run for run in runs if run.target == target.name])
        for target in archive.targets
    )
    own = [run for run in runs if run.archive.sha256 == archive.sha256]
    latest = {(run.target, run.machine.host, run.kind, run.suite.name): run for run in own}
    # A host that could not be reached is old news once it has run.
    reached = {(run.target, run.machine.host): run for run in own}
    shown = {id(verdict.evidence) for verdict in targets} | {
        id(run) for key, run in latest.items() if run.status != "not run" or reached[key[:2]] is run
    }
    return Verdict(archive, targets, tuple(run for run in own if id(run) in shown))


def _judge_target(archive: Subject, target: Target, runs: Sequence[Evidence]) -> TargetVerdict:
    own = [run for run in runs if run.archive.sha256 == archive.sha256]
    hardware = [run for run in own if run.kind == "hardware" and not archive.sample]
    for run in reversed(hardware):
        if run.status == "failed":
            return TargetVerdict(target, False, f"it failed on {run.machine.host}: {run.problem}", run)
        if not _objection(archive, run):
            return TargetVerdict(target, True, "", run)
    if hardware:
        return TargetVerdict(target, False, _objection(archive, hardware[-1]), hardware[-1])
    if own:
        return TargetVerdict(target, False, _why_not_hardware(own[-1]), own[-1])
    if runs:
        other = runs[-1].archive.sha256[:12]
        return TargetVerdict(target, False, f"its evidence is for another zip (SHA-256 {other}...)", None)
    return TargetVerdict(target, False, "there is no evidence", None)


def _objection(archive: Subject, run: Evidence) -> str:
    if run.problem:
        return f"the run on {run.machine.host} did not finish: {run.problem}"
    if archive.required_suite is None:
        return ""
    try:
        required = named_suite(archive.required_suite)
    except InputError as error:
        return f"the required suite cannot be read: {error.message}"
    if shortfall := run.suite.shortfall(required, run.target):
        return f"the suite that ran does not cover the required suite `{required.name}`: {shortfall}"
    return ""


def _why_not_hardware(run: Evidence) -> str:
    if run.status == "not run":
        return f"it did not run on {run.machine.host}: {run.problem}"
    reasons = "; ".join(run.rehearsal_reasons or ("the payload is the stand-in",))
    if run.status == "failed":
        return f"it failed on {run.machine.host}, in a rehearsal: {run.problem}"
    return f"there is only a rehearsal: {reasons}"
