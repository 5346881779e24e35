"""Which evidence may open the gate. A failure counts whoever signed it; nothing else does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packager.evidence.files import EvidenceFile, distinct_runs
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
    files: Sequence[EvidenceFile], beside: Sequence[EvidenceFile], signers: Mapping[str, Sequence[str]]
) -> list[Witness]:
    """`signers` are by each zip's hash. A zip that names none goes by those of the rest of its set."""
    anyone = list(dict.fromkeys(line for lines in signers.values() for line in lines))

    def witness(file: EvidenceFile, may_prove: bool) -> Witness:
        allowed = signers.get(file.run.archive.sha256) or anyone
        return Witness(
            file, standing_of(file.data, file.signature, allowed) if allowed else "trusted", may_prove
        )

    asked = {file.path.resolve() for file in files}
    others = (file for file in beside if file.path.resolve() not in asked)
    return [*(witness(file, True) for file in files), *(witness(file, False) for file in others)]


def judge_witnesses(archives: Sequence[Subject], witnesses: Sequence[Witness]) -> tuple[Verdict, ...]:
    """An untrusted pass does not even clear a failure."""
    proving = [w.file for w in witnesses if w.standing == "trusted" and w.may_prove]
    counting = [w.file for w in witnesses if w.standing == "trusted" or w.file.run.status == "failed"]
    verdicts = judge_set(archives, distinct_runs(proving), distinct_runs(counting))
    return tuple(_explained(verdict, witnesses) for verdict in verdicts)


def edit_findings(witnesses: Sequence[Witness]) -> Iterator[Finding]:
    """Like a damaged file, an edited one may have recorded a failure."""
    for witness in witnesses:
        if witness.standing == "edited":
            yield Finding(
                "evidence-edited",
                "error",
                "this evidence does not match its signature, and may have recorded a failure",
                "copy it and its .sig file again from the machine that wrote them, or remove both",
                path=display_path(witness.file.path),
            )


def _explained(verdict: Verdict, witnesses: Sequence[Witness]) -> Verdict:
    def explain(judged: TargetVerdict) -> TargetVerdict:
        for witness in () if judged.verified or judged.status == "failed" else reversed(witnesses):
            run = witness.file.run
            is_own = (run.archive.sha256, run.target) == (verdict.archive.sha256, judged.target.name)
            if is_own and run.status == "passed" and witness.standing in _FAULTS:
                return replace(
                    judged, reason=f"its evidence from {run.machine.host} {_FAULTS[witness.standing]}"
                )
        return judged

    release = verdict.release and explain(verdict.release)
    return replace(verdict, targets=tuple(map(explain, verdict.targets)), release=release)
