"""Decides whether a release's archives may be published."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packager.evidence.verdict import TargetVerdict, Verdict
from packager.findings import Finding, has_errors
from packager.grouping import grouped
from packager.publish.publication import Publisher
from packager.publish.publishers import known_publishers
from packager.publish.waivers import share_out, target_of, waivers_needed
from packager.recipe.info import UNREVIEWED, ReleaseInfo
from packager.recipe.suite import DEFAULT_SUITE


@dataclass(frozen=True)
class Gate:
    verdict: Verdict
    waived: Mapping[str, str]
    """The reason for each target that goes out unverified, by the target's name."""
    findings: tuple[Finding, ...]
    """The audit's and the gate's own."""
    parts: tuple["Gate", ...] = ()
    """Of several zips: each one's own. `verdict` and `waived` are then the first's."""
    previous: str | None = None
    """What the zip was compared with at the destination."""
    accepted: Mapping[str, str] = field(default_factory=dict)
    """The reason for each loss against `previous` that was waived, by what is lost."""

    @property
    def each(self) -> tuple["Gate", ...]:
        return self.parts or (self,)

    @property
    def is_open(self) -> bool:
        return not has_errors(self.findings)


def decide_all(
    infos: Sequence[ReleaseInfo],
    audit: Iterable[Finding],
    verdicts: Sequence[Verdict],
    waivers: Mapping[str, str],
    publisher: Publisher | str,
) -> Gate:
    """One gate, which any of the zips can close."""
    shares = share_out(waivers, verdicts)
    if len(verdicts) == 1:
        return decide(infos[0], audit, verdicts[0], shares[0], publisher)
    parts = [
        decide(info, (), verdict, own, publisher)
        for info, verdict, own in zip(infos, verdicts, shares, strict=True)
    ]
    own = (replace(f, path=part.verdict.archive.name) for part in parts for f in part.findings)
    return replace(parts[0], findings=(*audit, *own), parts=tuple(parts))


def wheel_collisions(infos: Mapping[str, ReleaseInfo]) -> Iterator[Finding]:
    """`infos` are by their zips' names."""
    named = grouped(
        (w.file.rpartition("/")[2].lower(), (name, w)) for name, info in infos.items() for w in info.wheels
    )
    for (archive, wheel), *others in named.values():
        if other := next(
            (name for name, twin in others if (twin.sha256, twin.file) != (wheel.sha256, wheel.file)), None
        ):
            message = (
                f"{archive} and {other} each have a {wheel.file.rpartition('/')[2]}, with different bytes"
            )
            hint = "build both from the same inputs, or give one of them another version or tag"
            yield Finding("wheel-collision", "error", message, hint, wheel.name)


def decide(
    info: ReleaseInfo,
    audit: Iterable[Finding],
    verdict: Verdict,
    waivers: Mapping[str, str],
    publisher: Publisher | str,
) -> Gate:
    """`waivers` are this zip's share."""
    findings, waived = list(audit), {}
    for judged in verdict.conditions:
        name, label, needed = judged.target.name, judged.target.label, waivers_needed(judged)
        lacking = [word for word in needed if word not in waivers]
        if lacking:
            flags = " ".join(f'--waive {word}="REASON"' for word in lacking)
            hint = f"{_how_to_prove(judged, verdict)}, or pass {flags}"
            findings.append(
                Finding("target-unverified", "error", f"{label} is not verified: {judged.reason}", hint)
            )
        elif needed:
            waived[name] = "; ".join(dict.fromkeys(waivers[word] for word in needed))
        elif any(target_of(word) == name for word in waivers):
            findings.append(
                Finding("waiver-unused", "warning", f"{label} is verified, so its waiver is not used")
            )
    if info.suite and not info.required_suite and info.suite.casefold() != DEFAULT_SUITE:
        message = (
            f"this archive has only the name of its suite, so `{info.suite}` was read from the working folder"
        )
        findings.append(
            Finding("suite-unbound", "warning", message, "build it again, and it will hold the suite")
        )
    findings += _unreviewed(info)
    declared = known_publishers().get(publisher) if isinstance(publisher, str) else publisher
    if info.sample and not (declared and declared.takes_samples):
        message = "this archive was built on the stand-in payload, which that destination does not take"
        findings.append(Finding("sample-refused", "error", message, "use --to dir:PATH"))
    return Gate(verdict, waived, tuple(findings))


def _unreviewed(info: ReleaseInfo) -> Iterator[Finding]:
    for waiver in info.policy.waivers:
        if UNREVIEWED in waiver.reason.casefold():
            message = f"the recipe's waiver of {waiver.code} is marked `{UNREVIEWED}`"
            hint = "mend the fault, or give the waiver a `reason` that says why it does no harm; build again"
            yield Finding("waiver-unreviewed", "error", message, hint, waiver.wheel, waiver.path)


def _how_to_prove(judged: TargetVerdict, verdict: Verdict) -> str:
    if judged.failures:
        run = judged.failures[-1]
        baseline = any(m.baseline and not m.passed for check in run.checks for m in check.measures)
        more = " and its baseline" if baseline else ""
        work = f"{'the same models, ' if run.models else ''}the suite `{run.suite.name}` as it was{more}"
        or_hardware = ", or pass it on hardware" if run.kind == "rehearsal" else ""
        return f"run `packager verify` again on {run.machine.host}, with {work}{or_hardware}"
    if judged.is_untrusted:
        return "run `packager verify --sign KEY`, and give that key's .pub file to `publish --trust`"
    if verdict.targets:
        return "run `packager verify` on that GPU"
    machine = "a machine with a GPU" if verdict.archive.needs_gpu else "a machine that it is for"
    return f"run `packager verify` on {machine}"
