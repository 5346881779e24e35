"""The release notes, in Markdown."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from packager.assemble.writing.instructions import first_steps
from packager.evidence.signing import NAMESPACE, SIGNATURE_SUFFIX, Signer
from packager.evidence.verdict import Verdict
from packager.publish.gate import Gate
from packager.publish.publication import Asset
from packager.recipe.info import ReleaseInfo, Waiver
from packager.report.markdown import markdown_results, markdown_text, markdown_zips


def release_notes(info: ReleaseInfo, archive: Asset, wheels: Sequence[Asset], gate: Gate) -> str:
    return "\n\n".join(block.rstrip("\n") for block in _blocks(info, archive, wheels, gate)) + "\n"


def set_notes(verdicts: Sequence[Verdict], notes: Sequence[str]) -> str:
    """`notes` has each zip's own."""
    title = f"## The zips of {markdown_text(verdicts[0].archive.version)}"
    return "\n".join(
        [f"{title}\n\nTake the one for your Python and platform.\n", markdown_zips(verdicts), *notes]
    )


def checking_notes(checksums: str, signer: Signer) -> str:
    sums, signature = shlex.quote(checksums), shlex.quote(checksums + SIGNATURE_SUFFIX)
    commands = (
        f"echo {shlex.quote(signer.allowed_line)} > allowed_signers",
        f"ssh-keygen -Y verify -f allowed_signers -I {NAMESPACE} -n {NAMESPACE} -s {signature} < {sums} &&",
        f"sha256sum --check --ignore-missing < {sums}",
    )
    blocks = (
        "## Checking a download",
        f"Put {markdown_text(checksums)} and its .sig file beside your download, and run this in a POSIX "
        "shell, such as Git Bash on Windows. It must print `Good`, and then `OK` after your file's name. "
        "A wheel must lie at the path that the checksums give for it.",
        _code(commands),
        f"The key is `{signer.fingerprint}`. Compare it with a copy from another place: whoever could "
        "replace these files could replace this page too.",
        "A good signature proves that the key's holder published exactly these files. It does not prove "
        "that they are safe, that the evidence and the provenance are true, or that this version is current.",
    )
    return "\n" + "\n\n".join(blocks) + "\n"


def _code(commands: Iterable[str]) -> str:
    """An indented block, unlike a fenced one, cannot be ended by its own text."""
    return "\n".join(f"    {line}" for command in commands for line in command.splitlines())


def _waived(waiver: Waiver) -> str:
    place = "".join(f" {word} {at}" for word, at in (("in", waiver.wheel), ("at", waiver.path)) if at)
    return f"- {markdown_text(waiver.code + place)}: {markdown_text(waiver.reason)}"


def _blocks(info: ReleaseInfo, archive: Asset, wheels: Sequence[Asset], gate: Gate) -> Iterator[str]:
    yield f"## {markdown_text(archive.name)}"
    if info.sample:
        yield "**This is a stand-in, built on packager's sample payload. It uses no GPU.**"
    yield f"SHA-256: `{archive.sha256}`"
    if wheels:
        yield "### Install"
        for step in first_steps(info):
            yield step.text
            yield _code(step.commands)
        yield "### Wheels"
        rows = (f"| {markdown_text(w.name)} | {w.size:,} | `{w.sha256}` |" for w in wheels)
        yield "\n".join(["| Wheel | Bytes | SHA-256 |", "| --- | ---: | --- |", *rows])
    if gate.verdict.conditions or gate.verdict.runs:
        yield "### Results"
        yield markdown_results(gate.verdict)
    if gate.waived:
        yield "### Published without verification"
        waived = (judged for judged in gate.verdict.conditions if judged.target.name in gate.waived)
        yield "\n".join(
            f"- {markdown_text(judged.target.label)}: {markdown_text(gate.waived[judged.target.name])}"
            + (f" ({markdown_text(judged.reason)})" if judged.failures else "")
            for judged in waived
        )
    if gate.accepted:
        yield "### Changes that the gate would have stopped"
        yield "\n".join(
            f"- {markdown_text(loss)}: {markdown_text(reason)}" for loss, reason in gate.accepted.items()
        )
    if info.policy.waivers:
        yield "### Findings of the audit that the recipe waives"
        yield "\n".join(map(_waived, info.policy.waivers))
