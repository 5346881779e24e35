"""What the users of an earlier release would lose with a new zip."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packager.audit.wording import listed
from packager.compare.diff import Difference, diff
from packager.compare.zips import Operand, dropped_zips, predecessor
from packager.findings import Finding
from packager.gpus import code_for, is_arch
from packager.grouping import grouped
from packager.progress import Progress
from packager.recipe.info import Target
from packager.recipe.targets import known_targets
from packager.recipe.values import target_key
from packager.wheelfile.metadata import read_headers, wheel_metadata

DROPPED, REUSED, UNCHECKED = "target-dropped", "version-reused", "previous-unchecked"
WAIVABLE_REFUSALS = ("index-unlisted", "projects-new", "wheel-withheld")
"""A destination's objections that its owner may know better about."""
WAIVABLE = (DROPPED, REUSED, UNCHECKED, "owner-changed", "export-removed", *WAIVABLE_REFUSALS)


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
    knows_targets: bool = True
    """False if the earlier release's own names for its targets were not to be had."""

    def plus(self, other: "Look") -> "Look":
        return Look(
            self.previous or other.previous,
            tuple(dict.fromkeys((*self.losses, *other.losses))),
            tuple(dict.fromkeys((*self.findings, *other.findings))),
            self.knows_targets and other.knows_targets,
        )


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
    unlisted = [gpu for gpu in lost if not any(gpu in target.archs for target in promised)]
    dropped = (*_dropped(promised, kept, lost), *_lost_code(old.path.name, unlisted, difference))
    look = _look(old.path.name, difference, dropped)
    return replace(look, findings=(*look.findings, *dropped_zips(olds, whole)))


def against_wheels(new: Operand, ours: Path, name: str, old: Path, progress: Progress) -> Look:
    """Bare wheels list no targets, but one that has a wheel for each GPU has an extra for each."""
    difference = _diffed(name, old, ours, progress)
    extras = sorted(_gpu_extras(old) - _gpu_extras(ours) - set(difference.dropped))
    promised = {Target(name=arch, label=arch, arch=arch): name for arch in extras}
    dropped = (*_dropped(promised, _targets(new), ()), *_lost_code(name, difference.dropped, difference))
    return _look(name, difference, dropped)


def waivable_among(refusals: Iterable[Finding]) -> Iterator[Loss]:
    for finding in refusals:
        if finding.code in WAIVABLE_REFUSALS:
            yield Loss(finding, (finding.wheel,) if finding.wheel else ())


def reused_in(new: Operand, rival: Operand, progress: Progress) -> Iterator[Loss]:
    return _reused(_diffed(rival.path.name, rival.path, new.path, progress))


def _diffed(name: str, old: Path, new: Path, progress: Progress) -> Difference:
    progress.say(f"Comparing with {name}")
    return diff(old, new, progress=progress)


def _look(name: str, difference: Difference, dropped: Iterable[Loss]) -> Look:
    """Each of `diff`'s errors is a loss. Those of GPUs are in `dropped`, which knows the whole set."""
    errors = [finding for finding in difference.findings if finding.severity == "error"]
    others = [Loss(finding, ()) for finding in errors if finding.code not in (DROPPED, REUSED)]
    losses = (*dropped, *_reused(difference), *others)
    warnings = [finding for finding in difference.findings if finding.severity == "warning"]
    is_said = any(loss.finding.code == DROPPED for loss in losses)
    return Look(name, losses, tuple(one for one in warnings if not (one.code == DROPPED and is_said)))


def _reused(difference: Difference) -> Iterator[Loss]:
    errors = (f for f in difference.findings if (f.code, f.severity) == (REUSED, "error"))
    return (Loss(finding, (finding.wheel or REUSED,)) for finding in errors)


def _dropped(promised: dict[Target, str], kept: Sequence[Target], lost: Sequence[str]) -> Iterator[Loss]:
    """A target that is no longer listed is no longer verified, whatever code is left for it."""
    words = {word for target in kept for word in (target.name, *target.archs)}
    for target, archive in promised.items():
        if gone := [arch for arch in target.archs if arch in lost]:
            fate = "does not run on"
        elif gone := [word for word in target.archs or (target.name,) if word not in words]:
            fate = "no longer lists"
        else:
            continue
        gpu = target.label + (f" ({listed(gone)})" if target.archs and gone != [target.label] else "")
        yield _gpu_loss(f"{fate} {gpu}", archive, (target.name, target_key(target.label)), target.archs)


def _lost_code(archive: str, lost: Sequence[str], difference: Difference) -> Iterator[Loss]:
    """One loss for each architecture that was built for, however many other GPUs could run its code."""
    built = sorted({code for change in difference.coverage for code in change.old or ()})
    for gpus in grouped((code_for(built, gpu) or gpu, gpu) for gpu in lost).values():
        yield _gpu_loss(f"does not run on {listed(gpus, 30)}", archive, (), gpus)


def _gpu_loss(what: str, archive: str, names: Sequence[str], archs: Sequence[str]) -> Loss:
    """It answers to every name of its GPUs, so that one waiver does at any destination."""
    known = (target for target in known_targets().values() if set(target.archs) & set(archs))
    aliases = (word for target in known for word in (target.name, target_key(target.label)))
    message = f"this release {what}, which {archive} served"
    finding = Finding("target-dropped", "error", message, "build for it, and publish that with the rest")
    return Loss(finding, tuple(dict.fromkeys((*names, *archs, *aliases))))


def _targets(operand: Operand) -> Sequence[Target]:
    return operand.info.policy.targets if operand.info else ()


def _gpu_extras(folder: Path) -> set[str]:
    headers = (read_headers(wheel_metadata(wheel)) for wheel in folder.glob("*.whl"))
    extras = (extra.replace("-", "_") for one in headers for extra in one.get("provides-extra", ()))
    return set(filter(is_arch, extras))
