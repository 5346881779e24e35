"""Keeps each run's evidence on the disk, and signs it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from packager.errors import MachineError, PackagerError
from packager.evidence.files import EvidenceFile, save_evidence, signature_path
from packager.evidence.model import Evidence
from packager.evidence.privacy import redacted
from packager.evidence.signing import Signer, check_signature
from packager.files import write_atomically
from packager.progress import Progress
from packager.recipe.info import ReleaseInfo


class Keeper:
    """One file for one run, from its first step on, so that no interruption goes without a trace."""

    def __init__(self, folder: Path, earlier: Sequence[Evidence]) -> None:
        self._folder, self._earlier = folder, earlier
        self._file: Path | None = None

    def save(self, evidence: Evidence) -> Evidence:
        follows = tuple(run.finished for run in self._earlier if run.finished >= evidence.finished)
        evidence = evidence.model_copy(update={"follows": follows})
        outdated, self._file = self._file, save_evidence(evidence, self._folder)
        if outdated and outdated != self._file:
            outdated.unlink(missing_ok=True)
        return evidence

    def keep(self, evidence: Evidence) -> None:
        """Saves an attempt that the next one must not replace."""
        self.save(evidence)
        self._file = None

    def sign(self, saved: Evidence, signer: Signer) -> MachineError | None:
        """Signed bytes are published as they are, so the private parts go first.

        A fault is returned, since it must not cost the other hosts their results.
        """
        file = EvidenceFile.of(redacted(saved), self._folder)
        try:
            write_atomically(signature_path(file.path), signer.sign(file.data), durable=True)
        except PackagerError as error:
            return MachineError(f"the evidence was kept, but is not signed: {error.message}", error.hint)
        self.save(file.run)
        return None


def is_signed_by(signer: Signer, run: Evidence, files: Iterable[EvidenceFile]) -> bool:
    copies = (file for file in files if file.run == run)
    signatures = (check_signature(file.data, file.signature, [signer.allowed_line]) for file in copies)
    return any(signature.standing == "trusted" for signature in signatures)


def warn_of_other_signers(infos: Iterable[ReleaseInfo], signer: Signer | None, progress: Progress) -> None:
    for named in filter(None, dict.fromkeys(info.signers for info in infos)):
        if not signer:
            progress.say("The recipe names signers, so this evidence cannot open the gate without --sign")
        elif not any(signer.public_key in line or "cert-authority" in line for line in named):
            progress.say(
                f"The recipe's signers lack the key {signer.fingerprint}: `publish` will need --trust"
            )
