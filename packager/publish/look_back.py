"""Compares each zip with its predecessor at the destination, and closes the gate on what users would lose."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from packager.audit.release import read_release_info
from packager.audit.wording import listed
from packager.compare.diff import diff
from packager.compare.zips import Operand, predecessor
from packager.errors import InputError, suggest
from packager.findings import Finding
from packager.gpus import is_arch
from packager.grouping import grouped
from packager.publish.gate import Gate
from packager.publish.previous import Shelf
from packager.publish.publication import Asset, Publisher, PublishRequest
from packager.publish.waivers import checked_reason, is_for_a_target, narrowest_last, zips_meant
from packager.recipe.info import ReleaseInfo, Target
from packager.recipe.values import target_key
from packager.wheelfile.metadata import read_headers, wheel_metadata

DROPPED, REUSED, UNCHECKED = "target-dropped", "version-reused", "previous-unchecked"
_BY_HAND = "give the last release's zip with --previous, and the gate compares with that"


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


def look_back(
    publisher: Publisher, request: PublishRequest, info: ReleaseInfo, shelf: Shelf, given: Sequence[Operand]
) -> Look:
    """`request` is for one zip. `given` takes the place of what the destination has."""
    publication = request.publication
    new = Operand(publication.archive.path, info)
    if given:
        old = predecessor(new, given)
        return _compared(old.path.name, old.path, new.path, info, request) if old else Look()
    if (found := publisher.earlier(request) if publisher.earlier else None) is None:
        message = f"`{publisher.name}:` does not say{' in a dry run' * request.dry_run} what it already has"
        message += ", so nothing was compared"
        return Look(findings=(Finding("previous-unchecked", "note", message, _BY_HAND),), is_blind=True)
    try:
        if publisher.is_index:
            earlier = next(iter(found), None)
        else:
            earlier = shelf.previous_zip(new, Version(info.version), list(found))
        if not earlier:
            return Look()
        with tempfile.TemporaryDirectory(dir=new.path.parent) as folder:
            ours = _linked(publication.wheels, Path(folder)) if publisher.is_index else new.path
            return _compared(earlier.name, shelf.path_of(earlier), ours, info, request)
    except InputError as error:
        message = f"the previous release cannot be read: {error.message}"
        return Look(losses=(Loss(Finding("previous-unchecked", "error", message, _BY_HAND), ()),))


def _linked(wheels: Iterable[Asset], folder: Path) -> Path:
    for wheel in wheels:
        os.link(wheel.path, folder / wheel.name)
    return folder


def _compared(name: str, old: Path, new: Path, info: ReleaseInfo, request: PublishRequest) -> Look:
    request.progress.say(f"Comparing with {name}")
    difference = diff(old, new, progress=request.progress)
    before = read_release_info(old)
    promised = before.policy.targets if before else [_bare(arch) for arch in _extras_lost(old, new)]
    losses = list(_dropped(name, promised, info.policy.targets if before else (), difference.dropped))
    others = []
    for finding in difference.findings:
        if (finding.code, finding.severity) == (REUSED, "error"):
            losses.append(Loss(finding, (finding.wheel or REUSED,)))
        elif finding.severity != "note" and not (finding.code == DROPPED and losses):
            others.append(replace(finding, severity="warning"))
    return Look(name, tuple(losses), tuple(others))


def _dropped(name: str, old: Sequence[Target], new: Sequence[Target], lost: Sequence[str]) -> Iterator[Loss]:
    """A target that is no longer listed is no longer verified, whatever code is left for it."""
    kept = {word for target in new for word in (target.name, *target.archs)}
    unnamed = [gpu for gpu in lost if not any(gpu in target.archs for target in old)]
    for target in (*old, *map(_bare, unnamed)):
        if gone := [arch for arch in target.archs if arch in lost]:
            fate = "does not run on"
        elif gone := [word for word in target.archs or (target.name,) if word not in kept]:
            fate = "no longer lists"
        else:
            continue
        gpu = target.label + (f" ({listed(gone)})" if target.archs and gone != [target.label] else "")
        message = f"this release {fate} {gpu}, which {name} served"
        words = (target.name, target_key(target.label), *target.archs)
        yield Loss(Finding("target-dropped", "error", message, "build for it again"), words)


def _bare(arch: str) -> Target:
    return Target(name=arch, label=arch, arch=arch)


def _extras_lost(old: Path, new: Path) -> list[str]:
    """Bare wheels list no targets, but one that has a wheel for each GPU has an extra for each."""

    def extras(place: Path) -> set[str]:
        headers = (read_headers(wheel_metadata(wheel)) for wheel in place.glob("*.whl"))
        return {extra.replace("-", "_") for one in headers for extra in one.get("provides-extra", ())}

    return sorted(filter(is_arch, extras(old) - extras(new))) if new.is_dir() else []


def with_looks(gate: Gate, looks: Sequence[Look], waivers: Mapping[str, str]) -> Gate:
    """`waivers` are all that were given: one may be for a target and for its loss."""
    accepted: list[dict[Loss, str]] = [{} for _ in looks]
    verdicts, unused = [part.verdict for part in gate.each], []
    for given, reason in narrowest_last(waivers):
        word = given.partition("@")[0]
        meant = [
            (index, loss)
            for index in zips_meant(given, [verdict.archive for verdict in verdicts])
            for loss in looks[index].losses
            if target_key(word) in map(target_key, (loss.finding.code, *loss.words))
        ]
        for index, loss in meant:
            accepted[index][loss] = checked_reason(reason, f"the waiver for {word}")
        if not meant and not is_for_a_target(given, verdicts):
            unused.append(_unused(word, gate, looks))
    parts = [
        replace(part, previous=look.previous, accepted={loss.summary: why for loss, why in waived.items()})
        for part, look, waived in zip(gate.each, looks, accepted, strict=True)
    ]
    found = grouped(
        (finding, verdict.archive.name)
        for verdict, look, waived in zip(verdicts, looks, accepted, strict=True)
        for finding in (*(_closing(loss) for loss in look.losses if loss not in waived), *look.findings)
    )
    placed = (
        replace(finding, path=name) if gate.parts and not finding.wheel else finding
        for finding, names in found.items()
        for name in names
    )
    findings = (*gate.findings, *dict.fromkeys(placed), *unused)
    return replace(parts[0], findings=findings, parts=tuple(parts) if gate.parts else ())


def _closing(loss: Loss) -> Finding:
    word = next(iter(loss.words), loss.finding.code)
    return replace(loss.finding, hint=f'{loss.finding.hint}, or pass --waive {word}="REASON"')


def _unused(word: str, gate: Gate, looks: Sequence[Look]) -> Finding:
    if word not in (DROPPED, REUSED, UNCHECKED) and not any(look.is_blind for look in looks):
        known = [judged.target.name for part in gate.each for judged in part.verdict.conditions]
        known += [name for look in looks for loss in look.losses for name in loss.words[:1]]
        raise InputError(f"`{word}` is not a target of this release", suggest(word, known, "targets"))
    return Finding("waiver-unused", "warning", f"the waiver for {word} matches nothing that was found")
