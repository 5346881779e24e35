"""Judges the zips of a set, in which one Python's hardware evidence may stand for another's."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from packager.assemble.scan import digest_of
from packager.assemble.writing.write import generated_names
from packager.audit.wording import listed
from packager.evidence.clearing import standing_failures
from packager.evidence.code import code_in
from packager.evidence.model import Check, Evidence, Subject
from packager.evidence.proof import lack_of_imports, objection, why_untrusted
from packager.evidence.verdict import Loan, TargetVerdict, Verdict, judge_subject
from packager.recipe.info import ReleaseInfo
from packager.sources.listing import list_zip_members
from packager.wheelfile.names import WheelName

_SETTINGS = {
    "version",
    "platform",
    "sample",
    "policy",
    "helpers",
    "indexes",
    "suite",
    "required_suite",
    "launcher",
    "signers",
}


def subject_of(archive: Path, sha256: str, info: ReleaseInfo) -> Subject:
    """All that a verdict needs. It reads every wheel."""
    return subject_to_compare(archive, sha256, info).model_copy(update={"code": code_in(archive, info)})


def subject_to_compare(archive: Path, sha256: str, info: ReleaseInfo) -> Subject:
    """Enough for `are_alike`."""
    likeness = None if info.gpu_wheels is None else _likeness(archive, info)
    return Subject.of(archive.name, sha256, info).model_copy(update={"likeness": likeness})


def _likeness(archive: Path, info: ReleaseInfo) -> dict[str, str]:
    """Only wheels that are built for one Python and hold nothing of the GPU's may differ, in one version."""
    made = {*generated_names(info, info.with_dependencies), *(wheel.file for wheel in info.wheels)}
    others = [
        (name, digest_of(member.chunks())[0].sha256)
        for name, member in sorted(list_zip_members(archive).items())
        if name not in made
    ]
    texts = {
        "the recipe's settings": info.model_dump_json(include=_SETTINGS),
        "the files beside the wheels": repr(others),
    }
    likeness = {part: hashlib.sha256(text.encode()).hexdigest() for part, text in texts.items()}
    for wheel in info.wheels:
        filename = wheel.file.rpartition("/")[2]
        may_differ = filename not in (info.gpu_wheels or ()) and WheelName.of(filename).tag.startswith("cp")
        likeness[wheel.name] = wheel.version if may_differ else wheel.sha256
    for pin in info.pins:
        likeness[pin.name] = pin.version if WheelName.of(pin.file).tag.startswith("cp") else pin.sha256
    return likeness


def are_alike(first: Subject, second: Subject) -> bool:
    return first.likeness is not None and first.likeness == second.likeness


def judge_set(
    archives: Sequence[Subject], evidence: Iterable[Evidence], elsewhere: Iterable[Evidence] = ()
) -> tuple[Verdict, ...]:
    """The runs from `elsewhere` prove nothing, but their failures count."""
    runs, elsewhere = list(evidence), list(elsewhere)
    hashes, names = {a.sha256 for a in archives}, {a.name for a in archives}

    def concerns(archive: Subject, run: Evidence) -> bool:
        """A run of an earlier build explains why this one has none. A run of a sibling does not."""
        if run.archive.sha256 in hashes:
            return run.archive.sha256 == archive.sha256
        return run.archive.name == archive.name or run.archive.name not in names

    alone = []
    for archive in archives:
        inherited = _failures_left_out(archive, archives, [*runs, *elsewhere])
        alone.append(judge_subject(archive, [r for r in runs if concerns(archive, r)], elsewhere, inherited))
    if len(alone) == 1:
        return tuple(alone)
    failures = {a.sha256: standing_failures(a, _runs_of(a, chain(runs, elsewhere))) for a in archives}
    return tuple(_Borrower(verdict, alone, runs, failures).judged() for verdict in alone)


def _failures_left_out(
    archive: Subject, given: Sequence[Subject], runs: Sequence[Evidence]
) -> list[Evidence]:
    """Those on hardware of the Pythons that share this zip's evidence and whose zips are not `given`."""
    pythons = {other.python for other in given if other.platform == archive.platform}
    left_out = {
        run.archive.python: run.archive  # A Python's latest build takes the place of its earlier ones.
        for run in sorted(runs, key=lambda run: run.finished)
        if are_alike(archive, run.archive) and run.archive.python not in pythons and run.kind == "hardware"
    }
    failures = [run for other in left_out.values() for run in standing_failures(other, _runs_of(other, runs))]
    return list({run.model_dump_json(): run for run in failures if run.kind == "hardware"}.values())


def _runs_of(archive: Subject, runs: Iterable[Evidence]) -> list[Evidence]:
    return [run for run in runs if run.archive.sha256 == archive.sha256]


class _Borrower:
    def __init__(
        self,
        verdict: Verdict,
        verdicts: Sequence[Verdict],
        runs: Sequence[Evidence],
        failures: dict[str, list[Evidence]],
    ) -> None:
        self._verdict, self._failures = verdict, failures
        archive = self._archive = verdict.archive
        self._siblings = [
            other
            for other in reversed(verdicts)
            if other.archive.platform == archive.platform and other.archive.python != archive.python
        ]
        self._import = next((r for r in reversed(_runs_of(archive, runs)) if _imported(archive, r)), None)

    def judged(self) -> Verdict:
        verdict = self._verdict
        if self._archive.likeness is None:
            return verdict
        return replace(
            verdict,
            targets=tuple(map(self._borrow, verdict.targets)),
            release=verdict.release and self._borrow(verdict.release),
        )

    def _borrow(self, own: TargetVerdict) -> TargetVerdict:
        proofs = [
            (other.archive, judged.evidence)
            for other in self._siblings
            for judged in other.conditions
            if judged.target.name == own.target.name and judged.verified and judged.evidence
        ]
        if own.verified or own.failures or not proofs:
            return own
        lender, proof = max(proofs, key=lambda pair: are_alike(self._archive, pair[0]))
        if obstacle := self._obstacle(lender, own.target.name):
            reason = f"{own.reason}; Python {lender.python}'s evidence cannot stand for it: {obstacle}"
            return replace(own, reason=reason)
        assert self._import
        return TargetVerdict(own.target, True, "", None, Loan(lender, proof, self._import))

    def _obstacle(self, lender: Subject, target: str) -> str:
        archive = self._archive
        if lender.likeness is None:
            return "that zip does not share it"
        if different := {part for part, _ in (archive.likeness or {}).items() ^ lender.likeness.items()}:
            return f"the two zips differ in {listed(sorted(different))}"
        for run in self._failures[archive.sha256]:
            return f"this zip failed on {run.machine.host}: {run.problem}"
        elsewhere = {other.name for other in archive.targets} - {target}
        for other in (v.archive for v in self._siblings if are_alike(archive, v.archive)):
            for run in self._failures[other.sha256]:
                if run.kind == "hardware" and run.target not in elsewhere:
                    return f"the same GPU wheels failed with Python {other.python} on {run.machine.host}"
        return "" if self._import else "this zip has not passed an install and import outside Wine"


def _imported(archive: Subject, run: Evidence) -> bool:
    """Any machine of the release's own system will do. Running a model shows no less than an import."""

    def shows_it(check: Check) -> bool:
        return check.step == "placement" or (check.step == "import" and "*" in _imports(run, check))

    if why_untrusted(archive, run) or lack_of_imports(archive, run):
        return False
    if run.machine.wine or run.machine.stand_in:
        return False
    return any(map(shows_it, run.checks)) or (
        run.kind == "hardware" and bool(archive.suite) and not objection(archive, run)
    )


def _imports(run: Evidence, check: Check) -> list[str]:
    return [name for step in run.suite.steps if step.label == check.name for name in step.imports]
