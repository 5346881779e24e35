"""Which evidence may open the gate. A failure counts whoever signed it; nothing else does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packager.evidence.files import EvidenceFile, distinct_runs, evidence_files, lost_evidence
from packager.evidence.model import Subject
from packager.evidence.sharing import judge_set
from packager.evidence.signing import Standing, standing_of
from packager.evidence.verdict import TargetVerdict, Verdict
from packager.files import display_path
from packager.findings import Finding

_FAULTS = {
    "unsigned": "is not signed",
    "edited": "was changed after it was signed",
    "foreign": "is signed by a key that is not trusted",
}


@dataclass(frozen=True)
class Witness:
    file: EvidenceFile
    standing: Standing
    """Where no signers are named, all evidence is trusted."""
    may_prove: bool
    """False for what lies beside the zip when other evidence was asked for."""


def examine(
    places: Sequence[Path], beside: Sequence[Path], signers: Mapping[str, Sequence[str]]
) -> tuple[list[Witness], list[Finding]]:
    """`signers` are by each zip's hash. A zip that names none goes by those of the rest of its set."""
    anyone = list(dict.fromkeys(line for lines in signers.values() for line in lines))

    def witness(file: EvidenceFile, may_prove: bool) -> Witness:
        allowed = signers.get(file.run.archive.sha256) or anyone
        return Witness(
            file, standing_of(file.data, file.signature, allowed) if allowed else "trusted", may_prove
        )

    witnesses = [witness(file, True) for file in evidence_files(*places)]
    asked = {one.file.path.resolve() for one in witnesses}
    witnesses += [witness(f, False) for f in evidence_files(*beside) if f.path.resolve() not in asked]
    edited = [one.file.path for one in witnesses if one.standing == "edited"]
    return witnesses, list(map(_tampering, (*edited, *(lost_evidence(*places, *beside) if anyone else ()))))


def judge_witnesses(archives: Sequence[Subject], witnesses: Sequence[Witness]) -> tuple[Verdict, ...]:
    """An untrusted pass does not even clear a failure."""
    proving = [w.file for w in witnesses if w.standing == "trusted" and w.may_prove]
    counting = [w.file for w in witnesses if w.standing == "trusted" or w.file.run.status == "failed"]
    verdicts = judge_set(archives, distinct_runs(proving), distinct_runs(counting))
    return tuple(_explained(verdict, witnesses) for verdict in verdicts)


def _tampering(path: Path) -> Finding:
    message = "this evidence is not what its signature is for, and may have recorded a failure"
    hint = "copy it and its .sig file again from the machine that wrote them, or remove both"
    return Finding("evidence-edited", "error", message, hint, path=display_path(path))


def _explained(verdict: Verdict, witnesses: Sequence[Witness]) -> Verdict:
    def explain(judged: TargetVerdict) -> TargetVerdict:
        for witness in () if judged.verified or judged.status == "failed" else reversed(witnesses):
            run = witness.file.run
            is_own = (run.archive.sha256, run.target) == (verdict.archive.sha256, judged.target.name)
            is_latest = not judged.evidence or judged.evidence.finished < run.finished
            if is_own and is_latest and run.status == "passed" and witness.standing in _FAULTS:
                return replace(
                    judged, reason=f"its evidence from {run.machine.host} {_FAULTS[witness.standing]}"
                )
        return judged

    release = verdict.release and explain(verdict.release)
    return replace(verdict, targets=tuple(map(explain, verdict.targets)), release=release)
