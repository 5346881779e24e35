"""Compares each zip with what the destination has, and closes the gate on any loss that is not waived."""

import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from packager.audit.built import zips_in
from packager.compare.diff import diff
from packager.compare.zips import Operand, operands, predecessor
from packager.errors import InputError, suggest
from packager.files import display_path, sha256_of
from packager.findings import Finding
from packager.gpus import is_arch
from packager.grouping import grouped
from packager.publish.gate import Gate
from packager.publish.losses import (
    WAIVABLE,
    Look,
    Loss,
    against_wheels,
    against_zips,
    reused_in,
)
from packager.publish.previous import Shelf, UnreadableError, is_respelled
from packager.publish.publication import Earlier, Publication, Publisher, PublishRequest
from packager.publish.waivers import checked_reason, is_for_a_target, narrowest_last, zips_meant
from packager.recipe.info import ReleaseInfo
from packager.recipe.targets import known_targets
from packager.recipe.values import target_key

_BY_HAND = "give the last release's zip with --previous"


def look_back(
    publisher: Publisher,
    request: PublishRequest,
    parts: Mapping[Publication, ReleaseInfo],
    given: Path | None,
) -> list[Look]:
    """One for each zip. `given` is compared with as well, and stands for what the destination cannot show."""
    whole = [Operand(part.archive.path, info) for part, info in parts.items()]
    olds = _given_zips(given, whole, Version(request.publication.version)) if given else []
    shelf, looks = Shelf(whole[0].path.parent), []
    for new, (part, info) in zip(whole, parts.items(), strict=True):
        own, by_hand = replace(request, publication=part), predecessor(new, olds)
        look = against_zips(new, olds, whole, request.progress) if by_hand else Look()
        try:
            look = look.plus(_at_destination(publisher, own, new, info, whole, shelf, by_hand))
        except UnreadableError as error:
            if not (by_hand and _stands_in(by_hand, error)):
                look = look.plus(_unchecked(error))
        looks.append(look)
    return looks


def _at_destination(
    publisher: Publisher,
    request: PublishRequest,
    new: Operand,
    info: ReleaseInfo,
    whole: Sequence[Operand],
    shelf: Shelf,
    by_hand: Operand | None,
) -> Look:
    if not publisher.earlier:
        message = f"`{publisher.name}:` has no way to look back, so nothing was compared"
        warnings = () if by_hand else (Finding("previous-unchecked", "warning", message, _BY_HAND),)
        return Look(findings=warnings, knows_targets=bool(by_hand))
    if (found := publisher.earlier(request)) is None:
        raise UnreadableError(f"`{publisher.name}:` does not say what it already has")
    try:
        if publisher.is_index:
            return _at_an_index(new, request, list(found), shelf, by_hand)
        return _among_zips(new, info, whole, request, found, shelf)
    except InputError as error:
        raise UnreadableError(error.message) from error


def _unchecked(error: UnreadableError) -> Look:
    message = f"an earlier release cannot be read\n{error}"
    return Look(
        losses=(Loss(Finding("previous-unchecked", "error", message, _BY_HAND), ()),), knows_targets=False
    )


def _stands_in(given: Operand, error: UnreadableError) -> bool:
    return error.version is None or bool(given.info and Version(given.info.version) == error.version)


def _given_zips(given: Path, whole: Sequence[Operand], version: Version) -> list[Operand]:
    # A folder stands for its zips, whose targets count.
    olds = operands((given.is_dir() and zips_in(given)) or given)
    pairs = [(old, new) for new in whole if (old := predecessor(new, olds))]
    if not pairs:
        raise InputError(f"{display_path(given)} is for another system", "give the last release for this one")
    if not all(_is_earlier(old, new, version) for old, new in pairs):
        message = f"{display_path(given)} is not a release from before {version}"
        raise InputError(message, "give --previous the one that users have now")
    return olds


def _is_earlier(old: Operand, new: Operand, version: Version) -> bool:
    if not old.info:
        return any(wheel.status in ("changed", "removed") for wheel in diff(old.path, new.path).wheels)
    return Version(old.info.version) < version or is_respelled(Version(old.info.version), version)


def _among_zips(
    new: Operand,
    info: ReleaseInfo,
    whole: Sequence[Operand],
    request: PublishRequest,
    found: Iterable[Earlier],
    shelf: Shelf,
) -> Look:
    # Other bytes under one of these names are the publisher's to refuse.
    themselves = {(str(Version(info.version)), one.path.name) for one in whole}
    others = [earlier for earlier in found if (str(earlier.version), earlier.name) not in themselves]
    olds = shelf.previous_zips(new.path, info, others)
    look = against_zips(new, olds, whole, request.progress) if olds else Look()
    rivals = (rival for rival in shelf.rivals(new.path, info, others) if rival.path.name != look.previous)
    reused = (loss for rival in rivals for loss in reused_in(new, rival, request.progress))
    return look.plus(Look(losses=tuple(reused)))


def _at_an_index(
    new: Operand, request: PublishRequest, found: Sequence[Earlier], shelf: Shelf, by_hand: Operand | None
) -> Look:
    if not found:
        return Look(knows_targets=bool(by_hand))
    theirs = shelf.fetched(found[0]).path
    # The zip that has those very wheels tells more, since it lists its targets.
    compared = {wheel.sha256 for wheel in by_hand.info.wheels} if by_hand and by_hand.info else set()
    if theirs.is_dir() and compared.issuperset(map(sha256_of, theirs.glob("*.whl"))):
        return Look()
    with tempfile.TemporaryDirectory(dir=new.path.parent) as ours:
        for wheel in request.publication.wheels:
            shutil.copy(wheel.path, ours)
        look = against_wheels(new, Path(ours), found[0].name, theirs, request.progress)
    return replace(look, knows_targets=False)


def with_looks(
    gate: Gate, looks: Sequence[Look], waivers: Mapping[str, str], wheels: Collection[str]
) -> Gate:
    """`waivers` are all that were given: one may be for a target and for its loss. `wheels` are projects."""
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
            unused.append(_unused(word, gate, looks, wheels))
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


def _unused(word: str, gate: Gate, looks: Sequence[Look], wheels: Collection[str]) -> Finding:
    """What one destination loses, another may never have had. So only an unknown word is a mistake."""
    known = [judged.target.name for part in gate.each for judged in part.verdict.conditions]
    known += [name for look in looks for loss in look.losses for name in loss.words[:1]]
    key = target_key(word)
    is_known = key in (*WAIVABLE, *known_targets()) or is_arch(key)
    if not is_known and key not in wheels and all(look.knows_targets for look in looks):
        raise InputError(f"`{word}` is not a target of this release", suggest(word, known, "targets"))
    return Finding("waiver-unused", "warning", f"the waiver for {word} matches nothing that was found")
