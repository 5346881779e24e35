"""Reads the readme and finds the licence files that a wheel names beside its recipe."""

import glob
import re
from itertools import takewhile
from pathlib import Path

from packager.errors import InputError
from packager.files import display_path, read_text
from packager.findings import Finding
from packager.recipe.model import WheelTable
from packager.recipe.parts import beside
from packager.recipe.project import RST, rst_fault
from packager.recipe.toml_file import Place

_WHERE = "the path starts at this file's folder"


def readme_text(table: WheelTable, wheel: Place, problems: list[Finding]) -> str:
    if not (readme := table.readme):
        return ""
    place, text = wheel.at("readme"), readme.text or ""
    try:
        if readme.file and not (path := beside(place, readme.file)).is_file():
            raise InputError(f"there is no file {display_path(path)}", _WHERE)
        text = read_text(path) if readme.file else text
        if not text.strip():
            raise InputError("the readme is empty", "describe the wheel in it, or remove `readme`")
        if readme.markup == RST and (fault := rst_fault(text)):
            message = f"PyPI cannot render the readme as reStructuredText: {fault}"
            raise InputError(message, "correct it, or give another `content-type`")
    except InputError as error:
        problems.append(place.problem(error.message, error.hint))
    return text


def license_paths(table: WheelTable, wheel: Place, problems: list[Finding]) -> dict[str, Path]:
    """By their paths from the recipe, less any `..`."""
    found: dict[str, Path] = {}
    for index, pattern in enumerate(table.license_files):
        place = wheel.at("license_files", index)
        try:
            paths = _matching_files(pattern, place)
        except InputError as error:
            problems.append(place.problem(error.message, error.hint))
            continue
        for path in paths:
            parts = [path.name] if path.is_absolute() else [part for part in path.parts if part != ".."]
            name = "/".join(parts)
            while found.setdefault(name, wheel.file.parent / path) != wheel.file.parent / path:
                name += "_"
    return found


def _matching_files(pattern: str, place: Place) -> list[Path]:
    """From the recipe's folder. As in a source, a wildcard takes nothing hidden and follows no link out."""
    top, parts = place.file.parent, pattern.replace("\\", "/").split("/")
    spelt = list(takewhile(lambda part: not glob.has_magic(part), parts))
    start, rest = beside(place, pattern[: len("/".join(spelt))]), "/".join(parts[len(spelt) :])
    matches = glob.glob(_in_any_case(rest), root_dir=start, recursive=True) if rest else [""]
    paths = [start / name for name in sorted(matches) if (start / name).is_file()]
    if not paths:
        raise InputError(f"no file matches `{pattern}`", _WHERE)
    for path in paths if rest else ():
        real, home = path.resolve(), start.resolve()
        if not real.is_relative_to(home) or any(part[0] == "." for part in real.relative_to(home).parts):
            message = f"`{pattern}` matches {display_path(path)}, which is hidden or lies outside its folder"
            raise InputError(message, "name the licence files one by one")
    return [path.relative_to(top) if path.is_relative_to(top) else path for path in paths]


def _in_any_case(pattern: str) -> str:
    """The same recipe must find the same files on Windows and on Linux."""

    def either(match: re.Match[str]) -> str:
        return f"[{match[0].lower()}{match[0].upper()}]" if len(match[0]) == 1 else match[0]

    return re.sub(r"\[[^\]]+\]|[A-Za-z]", either, pattern)
