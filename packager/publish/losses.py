"""What the users of an earlier release would lose with a new zip."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packager.audit.wording import listed
from packager.compare.diff import Difference, diff
from packager.compare.zips import Operand, dropped_zips, predecessor
from packager.findings import Finding
from packager.gpus import is_arch
from packager.progress import Progress
from packager.recipe.info import Target
from packager.recipe.values import target_key
from packager.wheelfile.metadata import read_headers, wheel_metadata

DROPPED, REUSED, UNCHECKED = "target-dropped", "version-reused", "previous-unchecked"


@dataclass(frozen=True)
class Loss:
    finding: Finding
    words: tuple[str, ...]
    """What `--waive` calls it besides its code, the usual name first."""

    @property
    def summary(self) -> str:
        return self.finding.message.partition("\n")[0]


@dataclass(frozen=True)
class Look:
    previous: str | None = None
    losses: tuple[Loss, ...] = ()
    findings: tuple[Finding, ...] = ()
    """Those that leave the gate open."""
    is_blind: bool = False


def against_zips(new: Operand, olds: Sequence[Operand], whole: Sequence[Operand], progress: Progress) -> Look:
    """`whole` has all the new release's zips, between which a GPU may have moved."""
    old = predecessor(new, olds)
    assert old
    difference = _diffed(old.path.name, old.path, new.path, progress)
    twins = [one for one in whole if one.audience == new.audience]
    moved = {arch for one in twins if one is not new for target in _targets(one) for arch in target.archs}
    promised = {
        t: one.path.name for one in (*olds, old) if one.audience == old.audience for t in _targets(one)
    }
    kept = [target for one in twins for target in _targets(one)]
    lost = [gpu for gpu in difference.dropped if gpu not in moved]
    look = _look(old.path.name, difference, _dropped(old.path.name, promised, kept, lost))
    return replace(look, findings=(*look.findings, *dropped_zips(olds, whole)))


def against_wheels(new: Operand, ours: Path, name: str, old: Path, progress: Progress) -> Look:
    """Bare wheels list no targets, but one that has a wheel for each GPU has an extra for each."""
    difference = _diffed(name, old, ours, progress)
    promised = {_bare(arch): name for arch in sorted(_gpu_extras(old) - _gpu_extras(ours))}
    return _look(name, difference, _dropped(name, promised, _targets(new), difference.dropped))


def reused_in(new: Operand, rival: Operand, progress: Progress) -> Iterator[Loss]:
    return _reused(_diffed(rival.path.name, rival.path, new.path, progress))


def _diffed(name: str, old: Path, new: Path, progress: Progress) -> Difference:
    progress.say(f"Comparing with {name}")
    return diff(old, new, progress=progress)


def _look(name: str, difference: Difference, dropped: Iterable[Loss]) -> Look:
    losses = (*dropped, *_reused(difference))
    others = (
        replace(finding, severity="warning")
        for finding in difference.findings
        if (finding.code, finding.severity) not in ((REUSED, "error"), (DROPPED, "error"))
        if finding.severity != "note" and not (finding.code == DROPPED and losses)
    )
    return Look(name, losses, tuple(others))


def _reused(difference: Difference) -> Iterator[Loss]:
    errors = (f for f in difference.findings if (f.code, f.severity) == (REUSED, "error"))
    return (Loss(finding, (finding.wheel or REUSED,)) for finding in errors)


def _dropped(
    name: str, promised: dict[Target, str], kept: Sequence[Target], lost: Sequence[str]
) -> Iterator[Loss]:
    """A target that is no longer listed is no longer verified, whatever code is left for it."""
    words = {word for target in kept for word in (target.name, *target.archs)}
    unnamed = {_bare(gpu): name for gpu in lost if not any(gpu in target.archs for target in promised)}
    for target, archive in (promised | unnamed).items():
        if gone := [arch for arch in target.archs if arch in lost]:
            fate = "does not run on"
        elif gone := [word for word in target.archs or (target.name,) if word not in words]:
            fate = "no longer lists"
        else:
            continue
        gpu = target.label + (f" ({listed(gone)})" if target.archs and gone != [target.label] else "")
        message = f"this release {fate} {gpu}, which {archive} served"
        finding = Finding("target-dropped", "error", message, "build for it, and publish that with the rest")
        yield Loss(finding, (target.name, target_key(target.label), *target.archs))


def _targets(operand: Operand) -> Sequence[Target]:
    return operand.info.policy.targets if operand.info else ()


def _bare(arch: str) -> Target:
    return Target(name=arch, label=arch, arch=arch)


def _gpu_extras(folder: Path) -> set[str]:
    headers = (read_headers(wheel_metadata(wheel)) for wheel in folder.glob("*.whl"))
    extras = (extra.replace("-", "_") for one in headers for extra in one.get("provides-extra", ()))
    return set(filter(is_arch, extras))
