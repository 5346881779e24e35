"""Which evidence may open the gate. A failure counts whoever signed it; nothing else does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packager.evidence.files import EvidenceFile, distinct_runs, evidence_files, lost_evidence
from packager.evidence.model import Subject
from packager.evidence.sharing import judge_set
from packager.evidence.signing import Signature, Signer, check_signature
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
    signature: Signature
    is_trusted: bool
    """Where no signers are named and the release is not signed, all evidence is."""
    may_prove: bool
    """False for what lies beside the zip when other evidence was asked for."""


def examine(
    places: Sequence[Path],
    beside: Sequence[Path],
    signers: Mapping[str, Sequence[str]],
    publisher: Signer | None = None,
) -> tuple[list[Witness], list[Finding]]:
    """`signers` are by each zip's hash. A zip that names none goes by those of the rest of its set.

    If none does, a `publisher` who signs the release vouches only for evidence that the same key signed.
    """
    anyone = list(dict.fromkeys(line for lines in signers.values() for line in lines))
    if publisher and not anyone:
        anyone = [f"publisher {publisher.public_key}"]

    def witness(file: EvidenceFile, may_prove: bool) -> Witness:
        allowed = signers.get(file.run.archive.sha256) or anyone
        signature = check_signature(file.data, file.signature, allowed)
        return Witness(file, signature, signature.standing == "trusted" or not allowed, may_prove)

    witnesses = [witness(file, True) for file in evidence_files(*places)]
    asked = {one.file.path.resolve() for one in witnesses}
    witnesses += [witness(f, False) for f in evidence_files(*beside) if f.path.resolve() not in asked]
    edited = [one.file.path for one in witnesses if one.signature.standing == "edited"]
    return witnesses, list(map(_tampering, (*edited, *lost_evidence(*places, *beside))))


def judge_witnesses(archives: Sequence[Subject], witnesses: Sequence[Witness]) -> tuple[Verdict, ...]:
    """An untrusted pass does not even clear a failure."""
    proving = [w.file for w in witnesses if w.is_trusted and w.may_prove]
    counting = [w.file for w in witnesses if w.is_trusted or w.file.run.faults]
    verdicts = judge_set(archives, distinct_runs(proving), distinct_runs(counting))
    return tuple(_explained(verdict, witnesses) for verdict in verdicts)


def _tampering(path: Path) -> Finding:
    message = "this evidence is not what its signature is for, and may have recorded a failure"
    hint = "copy it and its .sig file again from the machine that wrote them, or remove both"
    return Finding("evidence-edited", "error", message, hint, path=display_path(path))


def _explained(verdict: Verdict, witnesses: Sequence[Witness]) -> Verdict:
    def explain(judged: TargetVerdict) -> TargetVerdict:
        for witness in () if judged.verified or judged.failures else reversed(witnesses):
            run = witness.file.run
            is_own = run.archive.sha256 == verdict.archive.sha256 and (
                run.target == judged.target.name or not verdict.targets
            )
            is_latest = not judged.evidence or judged.evidence.finished < run.finished
            if is_own and is_latest and run.status == "passed" and not witness.is_trusted:
                reason = f"its evidence from {run.machine.host} {_FAULTS[witness.signature.standing]}"
                return replace(judged, reason=reason, is_untrusted=True)
        return judged

    release = verdict.release and explain(verdict.release)
    return replace(verdict, targets=tuple(map(explain, verdict.targets)), release=release)
