"""Compares each zip with what the destination has, and closes the gate on any loss that is not waived."""

import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from packager.audit.built import releases_among
from packager.compare.zips import Operand, operands, predecessor
from packager.errors import InputError, suggest
from packager.files import display_path
from packager.findings import Finding
from packager.grouping import grouped
from packager.publish.gate import Gate
from packager.publish.losses import (
    DROPPED,
    REUSED,
    UNCHECKED,
    Look,
    Loss,
    against_wheels,
    against_zips,
    reused_in,
)
from packager.publish.previous import Shelf
from packager.publish.publication import Earlier, Publication, Publisher, PublishRequest
from packager.publish.waivers import checked_reason, is_for_a_target, narrowest_last, zips_meant
from packager.recipe.info import ReleaseInfo
from packager.recipe.values import target_key

_BY_HAND = "give the last release's zip with --previous, and the gate compares with that"


def look_back(
    publisher: Publisher,
    request: PublishRequest,
    parts: Mapping[Publication, ReleaseInfo],
    given: Path | None,
) -> list[Look]:
    """One for each zip. `given` takes the place of what the destination has."""
    whole = [Operand(part.archive.path, info) for part, info in parts.items()]
    if given:
        return _against_given(given, whole, request)
    shelf, looks = Shelf(whole[0].path.parent), []
    for new, (part, info) in zip(whole, parts.items(), strict=True):
        own = replace(request, publication=part)
        if (found := publisher.earlier(own) if publisher.earlier else None) is None:
            when = " in a dry run" if request.dry_run and publisher.earlier else ""
            message = f"`{publisher.name}:` does not say{when} what it already has, so nothing was compared"
            looks.append(
                Look(findings=(Finding("previous-unchecked", "note", message, _BY_HAND),), is_blind=True)
            )
            continue
        try:
            if publisher.is_index:
                looks.append(_at_an_index(new, own, found, shelf))
            else:
                looks.append(_among_zips(new, info, whole, own, found, shelf))
        except InputError as error:
            message = f"an earlier release cannot be read\n{error.message}"
            looks.append(Look(losses=(Loss(Finding("previous-unchecked", "error", message, _BY_HAND), ()),)))
    return looks


def _against_given(given: Path, whole: Sequence[Operand], request: PublishRequest) -> list[Look]:
    # A folder stands for its zip, whose targets count.
    olds = operands(list(releases_among([given])) or given)
    if not any(predecessor(new, olds) for new in whole):
        raise InputError(f"{display_path(given)} is for another system", "give the last release for this one")
    return [
        against_zips(new, olds, whole, request.progress) if predecessor(new, olds) else Look()
        for new in whole
    ]


def _among_zips(
    new: Operand,
    info: ReleaseInfo,
    whole: Sequence[Operand],
    request: PublishRequest,
    found: Iterable[Earlier],
    shelf: Shelf,
) -> Look:
    # Other bytes under one of these names are the publisher's to refuse.
    themselves = {(Version(info.version), one.path.name) for one in whole}
    others = [earlier for earlier in found if (earlier.version, earlier.name) not in themselves]
    olds = shelf.previous_zips(new.path, info, others)
    look = against_zips(new, olds, whole, request.progress) if olds else Look()
    rivals = (rival for rival in shelf.rivals(new.path, info, others) if rival.path.name != look.previous)
    reused = (loss for rival in rivals for loss in reused_in(new, rival, request.progress))
    return replace(look, losses=tuple(dict.fromkeys((*look.losses, *reused))))


def _at_an_index(new: Operand, request: PublishRequest, found: Iterable[Earlier], shelf: Shelf) -> Look:
    if not (earlier := next(iter(found), None)):
        return Look()
    with tempfile.TemporaryDirectory(dir=new.path.parent) as ours:
        for wheel in request.publication.wheels:
            shutil.copy(wheel.path, ours)
        return against_wheels(new, Path(ours), earlier.name, shelf.fetched(earlier).path, request.progress)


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
