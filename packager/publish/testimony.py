"""The evidence and the origins as the public gets them: with no private path or name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packager.assemble.writing.manifest import MANIFEST_NAME, recorded_origins
from packager.assemble.writing.origins import Origins
from packager.evidence.files import EvidenceFile
from packager.evidence.privacy import Redactor, redacted
from packager.evidence.trust import Witness, judge_witnesses
from packager.evidence.verdict import Verdict
from packager.files import display_path
from packager.findings import Finding
from packager.grouping import grouped
from packager.publish.gate import Gate


@dataclass(frozen=True)
class Testimony:
    """What is known of the zips beyond their own bytes, fit for the public."""

    gates: Sequence[Gate]
    evidence: Sequence[EvidenceFile]
    origins: Sequence[Origins | None]
    redactor: Redactor


def testimony_of(
    gate: Gate, witnesses: Sequence[Witness], archives: Sequence[Path], places: Sequence[Path]
) -> tuple[Testimony, list[Finding]]:
    """The same verdicts, reached again from evidence that may be shown."""
    private = [path.absolute() for path in (*places, *(archive.parent for archive in archives))]
    subjects = [part.verdict.archive for part in gate.each]
    public = [_made_public(witness, private) for witness in witnesses]
    verdicts = judge_witnesses(subjects, public)
    files = _shown_files(verdicts, public)
    origins = [
        recorded_origins(path.parent, one.sha256) for path, one in zip(archives, subjects, strict=True)
    ]
    message = f"no {MANIFEST_NAME} beside this zip says what it was built from, so it has no provenance"
    hint = (
        "publish it from the folder that `packager build` wrote; build again if an older packager wrote that"
    )
    remarks = [
        *_lost_signatures(witnesses, public, files),
        *(
            Finding("provenance-missing", "note", message, hint, path=display_path(path))
            for path, known in zip(archives, origins, strict=True)
            if not known
        ),
    ]
    gates = [replace(part, verdict=verdict) for part, verdict in zip(gate.each, verdicts, strict=True)]
    return Testimony(gates, files, origins, Redactor(private)), remarks


def _made_public(witness: Witness, private: Sequence[Path]) -> Witness:
    """A file that needs no change keeps its bytes, and so its signature."""
    file = witness.file
    run = redacted(file.run, private)
    if run == file.run and file.signature:
        return witness
    return replace(witness, file=replace(EvidenceFile.of(run), path=file.path))


def _shown_files(verdicts: Sequence[Verdict], witnesses: Sequence[Witness]) -> list[EvidenceFile]:
    """Those of the runs that the report shows, each under its usual name."""
    loans = (judged.loan.imported for verdict in verdicts for judged in verdict.conditions if judged.loan)
    shown = [*(run for verdict in verdicts for run in verdict.runs), *loans]
    copies = grouped((EvidenceFile.of(w.file.run).path, w) for w in witnesses if w.file.run in shown)
    return [
        replace(max(same, key=lambda w: (w.standing == "trusted", bool(w.file.signature))).file, path=path)
        for path, same in sorted(copies.items())
    ]


def _lost_signatures(
    before: Sequence[Witness], after: Sequence[Witness], shown: Sequence[EvidenceFile]
) -> Iterator[Finding]:
    unsigned = [file.run for file in shown if not file.signature]
    for private, public in zip(before, after, strict=True):
        if private.file.signature and public.file.run in unsigned:
            yield Finding(
                "signature-withheld",
                "warning",
                "this evidence holds a local path or a user's name, so it goes out without them, unsigned",
                "`packager verify --sign` takes them out before it signs",
                path=display_path(private.file.path),
            )
