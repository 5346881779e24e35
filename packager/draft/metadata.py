"""A finished wheel's metadata, as the keys of a recipe."""

import configparser
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from packager.audit.image import Wheel
from packager.draft.document import literal, one_line
from packager.errors import InputError

_EXTRA_LAST = re.compile(r'(?:(?P<rest>.+) and )?extra == "(?P<extra>[^"]+)"')
_EXTRA_FIRST = re.compile(r'extra == "(?P<extra>[^"]+)" and (?P<rest>.+)')


def project_name(wheel: Wheel) -> str:
    name = _first(wheel, "name") or ""
    return name if canonicalize_name(name) == wheel.parts.project else wheel.name


def check_readable(wheel: Wheel) -> None:
    """Raises an InputError for requirements or entry points that an installer would refuse."""
    list(_parsed(wheel))
    entry_points(wheel)


def summary(wheel: Wheel) -> str | None:
    return _first(wheel, "summary")


def requires_python(wheel: Wheel) -> str | None:
    with suppress(InvalidSpecifier):  # pip ignores it too.
        return str(SpecifierSet(_first(wheel, "requires-python") or "")) or None
    return None


def urls(wheel: Wheel) -> dict[str, str]:
    links = {"Homepage": _first(wheel, "home-page") or ""}
    for line in wheel.metadata.get("project-url", ()):
        label, _, url = line.partition(",")
        links[one_line(label)] = one_line(url)
    return {label: url for label, url in links.items() if label and "://" in url}


def requirements(wheel: Wheel, pins: Mapping[str, str]) -> tuple[list[str], dict[str, list[str]]]:
    """`requires` and `extras`. The pins in `pins`, by name, are made to follow the release's version."""
    requires: list[str] = []
    extras: dict[str, list[str]] = {
        canonicalize_name(e): [] for e in wheel.metadata.get("provides-extra", ()) if e
    }
    for requirement in _parsed(wheel):
        name = canonicalize_name(requirement.name)
        extra, rest = _split_marker(str(requirement.marker or ""))
        # Hatchling would replace a wheel's requirement on its own extras with their contents.
        if extra not in extras or name == wheel.parts.project:
            extra, rest = "", str(requirement.marker or "")
        requirement.marker = None
        text = literal(str(requirement))
        if name in pins and str(requirement.specifier) == f"=={pins[name]}":
            text = f"{text.removesuffix(pins[name])}{{version}}"
        separator = " ; " if requirement.url else "; "
        extras.get(extra, requires).append(f"{text}{separator}{literal(rest)}" if rest else text)
    return requires, extras


def entry_points(wheel: Wheel) -> Mapping[str, Mapping[str, str]]:
    try:
        return wheel.entry_points
    except configparser.Error as error:
        raise InputError(f"cannot read entry_points.txt in {wheel.filename}: {error.message}") from error


def _parsed(wheel: Wheel) -> Iterator[Requirement]:
    for line in wheel.metadata.get("requires-dist", ()):
        try:
            yield Requirement(line)
        except (InvalidRequirement, RecursionError) as error:
            raise InputError(
                f"{wheel.filename} requires `{line[:200]}`, which is not a requirement",
                "pip refuses this wheel too: unpack it, correct its METADATA, and draft from the folder",
            ) from error


def _split_marker(marker: str) -> tuple[str, str]:
    """The extra that a marker is for, and the rest of it. No extra where that would change its meaning."""
    match = _EXTRA_LAST.fullmatch(marker) or _EXTRA_FIRST.fullmatch(marker)
    if not match:
        return "", marker
    rest = outermost = match["rest"] or ""
    while (shorter := re.sub(r"\([^()]*\)", "", outermost)) != outermost:
        outermost = shorter
    if " or " in outermost or "extra " in rest:
        return "", marker
    return canonicalize_name(match["extra"]), rest


def _first(wheel: Wheel, field: str) -> str | None:
    text = one_line(next(iter(wheel.metadata.get(field, ())), ""))
    return text if text not in ("", "UNKNOWN") else None
