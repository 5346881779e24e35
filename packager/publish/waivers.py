"""`--waive WHAT[/CODE][@WHERE]=REASON`: which zips, targets and failures each one is for."""

import re
from collections.abc import Mapping, Sequence

from packager.errors import InputError, suggest
from packager.evidence.model import Subject
from packager.evidence.verdict import TargetVerdict, Verdict
from packager.lab.hosts import is_among
from packager.recipe.info import Target
from packager.recipe.values import target_key


def waivers_needed(judged: TargetVerdict) -> list[str]:
    """A target's name covers only the lack of a run. Each failure has to be named, as TARGET/CODE."""
    if judged.verified:
        return []
    failures = [f"{judged.target.name}/{code}" for code in judged.causes]
    return [judged.target.name, *failures] if judged.lacks_run else failures


def target_of(word: str) -> str:
    return re.split("[/@]", word)[0]


def share_out(waivers: Mapping[str, str], verdicts: Sequence[Verdict]) -> list[dict[str, str]]:
    """For each zip, its waivers, spelt as `waivers_needed` spells them."""
    shares: list[dict[str, str]] = [{} for _ in verdicts]
    for given, reason in narrowest_last(waivers):
        chosen = {index: verdicts[index] for index in zips_meant(given, [v.archive for v in verdicts])}
        targets = {judged.target.name: judged.target for v in chosen.values() for judged in v.conditions}
        word, slash, code = given.partition("@")[0].partition("/")
        name = _one_target(word, list(targets.values())).name
        having = {i: j.verified for i, v in chosen.items() for j in v.conditions if j.target.name == name}
        # It is unused only if no zip needs it.
        for index in [index for index, verified in having.items() if not verified] or having:
            shares[index][name + slash + code] = checked_reason(reason, f"the waiver for {word}")
    return shares


def narrowest_last(waivers: Mapping[str, str]) -> list[tuple[str, str]]:
    """So that its reason wins."""
    return sorted(waivers.items(), key=lambda item: "@" in item[0])


def zips_meant(given: str, archives: Sequence[Subject]) -> list[int]:
    """WHAT@WHERE is only for one Python, or for the zips of that name."""
    where = given.partition("@")[2]
    chosen = [
        i for i, a in enumerate(archives) if not where or where == a.python or is_among(a.name, [where])
    ]
    if not chosen:
        known = [word for archive in archives for word in (archive.name, archive.python) if word]
        raise InputError(
            f"`{where}` is none of these zips or Pythons", suggest(where, known, "zips and Pythons")
        )
    return chosen


def is_for_a_target(given: str, verdicts: Sequence[Verdict]) -> bool:
    chosen = (verdicts[index] for index in zips_meant(given, [verdict.archive for verdict in verdicts]))
    return bool(targets_named(target_of(given), [j.target for v in chosen for j in v.conditions]))


def targets_named(word: str, targets: Sequence[Target]) -> list[Target]:
    key = target_key(word)
    named = [target for target in targets if key == target.name]
    return named or [target for target in targets if key in (target_key(target.label), *target.archs)]


def _one_target(word: str, targets: Sequence[Target]) -> Target:
    if len(named := targets_named(word, targets)) != 1:
        problem = "is more than one target" if named else "is not a target of this release"
        raise InputError(f"`{word}` {problem}", suggest(word, [t.name for t in named or targets], "targets"))
    return named[0]


def checked_reason(reason: str, whose: str) -> str:
    if not reason.strip():
        raise InputError(f"{whose} has no reason", "give one: the release's users will read it")
    if re.search("[\ud800-\udfff]", reason):
        raise InputError(f"the reason in {whose} is not UTF-8", "type it again in a UTF-8 terminal")
    return reason.strip()
