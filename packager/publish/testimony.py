"""The evidence and the origins as the public gets them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packager.assemble.writing.manifest import MANIFEST_NAME, recorded_origins
from packager.assemble.writing.origins import Origins
from packager.evidence.files import EvidenceFile
from packager.evidence.privacy import redacted
from packager.evidence.trust import Witness, judge_witnesses
from packager.evidence.verdict import Verdict
from packager.files import display_path
from packager.findings import Finding
from packager.grouping import grouped
from packager.publish.gate import Gate
from packager.report.markdown import markdown_text


@dataclass(frozen=True)
class Testimony:
    """What is known of the zips beyond their own bytes, fit for the public."""

    gates: Sequence[Gate]
    witnesses: Sequence[Witness]
    """Those of the runs that the report shows."""
    origins: Sequence[Origins | None]

    @property
    def evidence(self) -> list[EvidenceFile]:
        """Each under its usual name."""
        return [replace(one.file, path=EvidenceFile.of(one.file.run).path) for one in self.witnesses]

    @property
    def signers_notes(self) -> str:
        """The part of the release notes that says who vouches for each run."""
        lines = [f"- {_run_title(witness)}: {_who_signed(witness)}\n" for witness in self.witnesses]
        return "\n## Evidence\n\n" + "".join(lines) if lines else ""


def testimony_of(
    gate: Gate, witnesses: Sequence[Witness], archives: Sequence[Path]
) -> tuple[Testimony, list[Finding]]:
    """The same verdicts, reached again from evidence that may be shown."""
    subjects = [part.verdict.archive for part in gate.each]
    public = list(map(_made_public, witnesses))
    verdicts = judge_witnesses(subjects, public)
    shown = _shown(verdicts, public)
    origins = [
        recorded_origins(path.parent, one.sha256) for path, one in zip(archives, subjects, strict=True)
    ]
    message = f"what this zip was built from is in no {MANIFEST_NAME} beside it, so it has no provenance"
    hint = (
        "publish it from the folder that `packager build` wrote; build again if an older packager wrote that"
    )
    remarks = [
        *_lost_signatures(shown),
        *(
            Finding("provenance-missing", "note", message, hint, path=display_path(path))
            for path, known in zip(archives, origins, strict=True)
            if not known
        ),
    ]
    gates = [replace(part, verdict=verdict) for part, verdict in zip(gate.each, verdicts, strict=True)]
    return Testimony(gates, shown, origins), remarks


def _made_public(witness: Witness) -> Witness:
    """A file that is in its public form already keeps its bytes, and so its signature."""
    file = witness.file
    public = redacted(file.run)
    if file.signature and public == file.run:
        return witness
    return replace(witness, file=replace(EvidenceFile.of(public), path=file.path))


def _shown(verdicts: Sequence[Verdict], witnesses: Sequence[Witness]) -> list[Witness]:
    """Of several copies of one run, the best signed."""
    loans = (judged.loan.imported for verdict in verdicts for judged in verdict.conditions if judged.loan)
    runs = [*(run for verdict in verdicts for run in verdict.runs), *loans]
    copies = grouped((EvidenceFile.of(w.file.run).path, w) for w in witnesses if w.file.run in runs)
    return [
        max(copies[path], key=lambda w: (w.is_trusted, bool(w.file.signature))) for path in sorted(copies)
    ]


def _run_title(witness: Witness) -> str:
    run = witness.file.run
    return markdown_text(f"{run.archive.name}, {run.target} on {run.machine.host} ({run.status})")


def _who_signed(witness: Witness) -> str:
    signature = witness.signature
    if not signature.fingerprint:
        return "unsigned"
    name = signature.name.replace("`", "'")
    signer = f"`{name}` with the key" if name else "the key"
    remark = "" if signature.standing == "trusted" else ", which the publisher did not name as trusted"
    if not witness.file.signature:
        remark += "; this copy leaves out private details, and so has no signature"
    return f"signed by {signer} `{signature.fingerprint}`{remark}"


def _lost_signatures(shown: Sequence[Witness]) -> Iterator[Finding]:
    for witness in shown:
        if witness.signature.fingerprint and not witness.file.signature:
            yield Finding(
                "signature-withheld",
                "warning",
                "this evidence holds logs or a host's name, so it goes out without them and its signature",
                "`packager verify --sign` takes them out before it signs",
                path=display_path(witness.file.path),
            )
