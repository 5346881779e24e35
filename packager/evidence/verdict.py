"""Decides, for each target, whether the evidence proves this exact archive on its hardware."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packager.evidence.clearing import standing_failures
from packager.evidence.model import NO_TARGET, Evidence, Status, Subject
from packager.evidence.proof import objection
from packager.recipe.info import Target

WHOLE_RELEASE = Target(name=NO_TARGET, label="The release")


@dataclass(frozen=True, slots=True)
class Loan:
    """Another Python's proof, which stands for a zip that has none."""

    archive: Subject
    proof: Evidence
    imported: Evidence
    """The run in which the zip without proof was installed and imported."""

    def __str__(self) -> str:
        return (
            f"Python {self.archive.python}'s run on {self.proof.machine.host} stands for it: "
            "the GPU wheels are byte-identical, and this zip passed an install and import "
            f"on {self.imported.machine.host}"
        )

    def to_json(self) -> dict[str, str | None]:
        hosts = {"host": self.proof.machine.host, "imported_on": self.imported.machine.host}
        return self.archive.model_dump(include={"name", "sha256", "python"}) | hosts


@dataclass(frozen=True, slots=True)
class TargetVerdict:
    target: Target
    verified: bool
    """Whether it has passing hardware evidence that covers the required suite, and no failure that stands."""
    reason: str
    """Why not. Empty when verified."""
    evidence: Evidence | None
    """The run that decides; or, with no hardware evidence, the latest rehearsal."""
    loan: Loan | None = None
    """What verifies it in place of `evidence`."""
    failures: tuple[Evidence, ...] = ()
    """The runs that stand against it."""
    lacks_run: bool = True
    """False if its failures alone keep it from being verified."""
    is_untrusted: bool = False
    """Whether its latest pass lacks a trusted signature."""

    @property
    def causes(self) -> list[str]:
        """The codes of what went wrong in those runs."""
        return sorted({check.code or check.step for run in self.failures for check in run.faults})

    @property
    def status(self) -> Status:
        return self.evidence.status if self.evidence else "not run"


@dataclass(frozen=True, slots=True)
class Verdict:
    archive: Subject
    targets: tuple[TargetVerdict, ...]
    """One for each of the release's targets, which may be none."""
    runs: tuple[Evidence, ...]
    """The runs to show: those that decide, failures that stand, and the latest of each host and suite."""
    release: TargetVerdict | None = None
    """On the runs that belong to no target. None where the release needs none and none has failed."""

    @property
    def conditions(self) -> tuple[TargetVerdict, ...]:
        """All that must be verified, or waived, before publication."""
        return (*self.targets, self.release) if self.release else self.targets

    @property
    def is_proved(self) -> bool:
        return {judged.verified for judged in self.conditions} == {True}


def judge_subject(
    archive: Subject,
    evidence: Iterable[Evidence],
    elsewhere: Iterable[Evidence] = (),
    inherited: Sequence[Evidence] = (),
) -> Verdict:
    """The runs from `elsewhere` prove nothing, but their failures count, as do those `inherited`."""
    runs = _in_order(evidence)
    own = [run for run in runs if run.archive.sha256 == archive.sha256]
    known = _in_order([*own, *(r for r in elsewhere if r.archive.sha256 == archive.sha256 and r not in own)])
    standing = [*inherited, *standing_failures(archive, known)]
    targets = tuple(
        _judge_target(archive, target, _runs_on(target, runs), _runs_on(target, standing))
        for target in archive.targets
    )
    release = _judge_release(archive, targets, runs, standing)
    latest = {(run.target, run.machine.host, run.kind, run.suite.name): run for run in own}
    # A host that could not be reached is old news once it has run.
    reached = {(run.target, run.machine.host): run for run in own}
    conditions = [*targets, release] if release else targets
    shown = {id(run) for judged in conditions for run in (judged.evidence, *judged.failures)}
    shown |= {id(run) for key, run in latest.items() if run.status != "not run" or reached[key[:2]] is run}
    return Verdict(archive, targets, tuple(run for run in (*inherited, *known) if id(run) in shown), release)


def _in_order(runs: Iterable[Evidence]) -> list[Evidence]:
    return sorted(runs, key=lambda run: (run.finished, run.status == "failed"))


def _runs_on(target: Target, runs: Iterable[Evidence]) -> list[Evidence]:
    return [run for run in runs if run.target == target.name]


def _on_hardware(archive: Subject, runs: Iterable[Evidence]) -> list[Evidence]:
    return [run for run in runs if run.kind == "hardware" and not archive.sample]


def _judge_release(
    archive: Subject, targets: Sequence[TargetVerdict], runs: Sequence[Evidence], standing: Sequence[Evidence]
) -> TargetVerdict | None:
    if not targets:
        verdict = _judge_target(archive, WHOLE_RELEASE, runs, standing)
        return verdict if archive.needs_run or verdict.failures else None
    names = {target.name for target in archive.targets}
    failures = [run for run in standing if run.target not in names]
    if any(judged.verified for judged in targets):
        failures = _on_hardware(archive, failures)
    return _failed(archive, WHOLE_RELEASE, failures, lacks_run=False) if failures else None


def _judge_target(
    archive: Subject, target: Target, runs: Sequence[Evidence], failures: Sequence[Evidence]
) -> TargetVerdict:
    """A failed rehearsal counts only while there is no pass on hardware to go by."""
    own = [run for run in runs if run.archive.sha256 == archive.sha256]
    hardware = _on_hardware(archive, own)
    proof = next((run for run in reversed(hardware) if not objection(archive, run)), None)
    if counting := _on_hardware(archive, failures) if proof else failures:
        failed_itself = any(run.archive.sha256 == archive.sha256 for run in _on_hardware(archive, counting))
        has_run = bool(proof) or failed_itself
        return _failed(archive, target, counting, lacks_run=archive.needs_run and not has_run)
    if proof:
        return TargetVerdict(target, True, "", proof)
    if hardware:
        return TargetVerdict(target, False, objection(archive, hardware[-1]), hardware[-1])
    if own:
        return TargetVerdict(target, False, _why_not_hardware(own[-1]), own[-1])
    if runs:
        other = runs[-1].archive.sha256[:12]
        return TargetVerdict(target, False, f"its evidence is for another zip (SHA-256 {other}...)", None)
    return TargetVerdict(target, False, "there is no evidence", None)


def _failed(archive: Subject, target: Target, failures: Sequence[Evidence], lacks_run: bool) -> TargetVerdict:
    reasons = dict.fromkeys(_what_happened(archive, run) for run in reversed(failures))
    return TargetVerdict(
        target, False, "; ".join(reasons), failures[-1], failures=tuple(failures), lacks_run=lacks_run
    )


def _what_happened(archive: Subject, run: Evidence) -> str:
    is_own = run.archive.sha256 == archive.sha256
    who = "it" if is_own else f"the zip for Python {run.archive.python}, which shares its evidence,"
    what = "failed" if run.status == "failed" else "broke off"
    where = run.machine.host if _on_hardware(archive, [run]) else f"{run.machine.host}, in a rehearsal"
    return f"{who} {what} on {where}: {run.faults[0].title}: {run.faults[0].summary}"


def _why_not_hardware(run: Evidence) -> str:
    if run.problem:
        return f"it did not run on {run.machine.host}: {run.problem}"
    return f"there is only a rehearsal: {'; '.join(run.rehearsal_reasons or ['the payload is the stand-in'])}"
