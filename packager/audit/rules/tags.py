"""Tags that let pip install a wheel where its binaries cannot load, or not beside its siblings."""

import re
from collections.abc import Iterator
from itertools import combinations

from packager.audit.image import InstalledFile, InstallImage, Wheel
from packager.audit.interpreters import Interpreter, interpreters_of, systems_of
from packager.audit.rule import Rule
from packager.audit.wording import listed
from packager.findings import Finding
from packager.formats.facts import FileFacts
from packager.plugins import hookimpl
from packager.recipe.info import Policy

_CODE = "tag-mismatch"
_EXTENSION_TAG = re.compile(r"\.(?:cp|cpython-)3(\d{1,2})(t?)[a-z]?-[\w-]+\.(?:pyd|so)$", re.IGNORECASE)
_PYTHON_DLL = re.compile(r"python3(\d{1,2})(t?)\.dll", re.IGNORECASE)


@hookimpl
def packager_audit_rules() -> list[Rule]:
    return [Rule("tag-platform", _platforms), Rule("tag-python", _extensions), Rule("tag-set", _in_common)]


def _platforms(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    for file, facts in image.inspected:
        wheel, name = file.wheel, file.name.lower()
        is_dll = bool(facts.pe and facts.pe.is_dll and facts.pe.is_native)
        is_shared_object = facts.kind == "elf" and (name.endswith(".so") or ".so." in name)
        if "any" in wheel.platforms:
            is_wrong = is_dll or is_shared_object
        elif wheel.machines:
            is_wrong = is_shared_object and ".cpython-" in name
        else:
            is_wrong = is_dll and name.endswith(".pyd")
        if is_wrong:
            system, example = ("Windows", "win_amd64") if is_dll else ("Linux", "manylinux_2_28_x86_64")
            message = f"a {system} library is in a wheel tagged for `{'.'.join(wheel.platforms)}` platform"
            yield file.finding(_CODE, "error", message, f"tag the wheel for its platform, such as {example}")


def _extensions(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    # Some wheels carry one build of a module for each Python, and pick at import.
    builds: dict[tuple[Wheel, str], list[tuple[InstalledFile, Interpreter]]] = {}
    for file, facts in image.inspected:
        needs = sorted(_pythons_needed(file, facts))
        if len(needs) > 1:
            message = f"the file's name and imports ask for different Pythons: {listed(needs)}"
            yield file.finding(_CODE, "error", message, "build it again for one Python")
        elif needs:
            module = re.sub(r"3\.?\d{1,2}t?", "", file.path.lower())
            builds.setdefault((file.wheel, module), []).append((file, needs[0]))
    allowed_by = {wheel: interpreters_of(wheel) for wheel in {wheel for wheel, _ in builds}}
    for (wheel, _), files in builds.items():
        allowed, built = allowed_by[wheel], {python for _, python in files}
        is_one_version = len({python.minor for python in allowed}) == 1
        if built & allowed and (is_one_version or len(built) > 1):
            continue
        tag = "-".join(wheel.filename.split("-")[-3:-1])
        for file, python in files:
            message = f"a binary that loads only in {python} is in a wheel tagged {tag}"
            yield file.finding(
                _CODE, "error", message, f"tag the wheel for {python}, or build the file for {tag}"
            )


def _pythons_needed(file: InstalledFile, facts: FileFacts) -> set[Interpreter]:
    imports = (entry.library for entry in facts.pe.imports if not entry.delayed) if facts.pe else ()
    matches = [_EXTENSION_TAG.search(file.name), *map(_PYTHON_DLL.fullmatch, imports)]
    return {Interpreter("cp", int(match[1]), bool(match[2])) for match in matches if match}


def _in_common(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    # Wheels that allow the same things are judged once.
    kinds: dict[tuple[frozenset[Interpreter], frozenset[tuple[str, str]]], Wheel] = {}
    for wheel in image.wheels:
        if pythons := interpreters_of(wheel):
            kinds.setdefault((frozenset(pythons), frozenset(systems_of(wheel) or ())), wheel)
        elif wheel.members:
            message = f"no Python 3 can install {wheel.filename}{_requires_python(wheel)}"
            yield wheel.finding(_CODE, "error", message, "correct its tag or its Requires-Python")
    hint = "build them for one Python and platform, or audit each set on its own"
    clashes = [
        (first, second)
        for ((pythons, systems), first), ((other_pythons, other_systems), second) in combinations(
            kinds.items(), 2
        )
        if pythons.isdisjoint(other_pythons)
        or (systems and other_systems and systems.isdisjoint(other_systems))
    ]
    for second, first in {second: first for first, second in reversed(clashes)}.items():
        message = (
            f"no Python can install both {first.filename}{_requires_python(first)} "
            f"and {second.filename}{_requires_python(second)}"
        )
        yield second.finding(_CODE, "error", message, hint)
    if kinds and not clashes and not frozenset.intersection(*(pythons for pythons, _ in kinds)):
        message = f"no Python can install all of {listed(wheel.filename for wheel in kinds.values())}"
        yield Finding(_CODE, "error", message, hint)


def _requires_python(wheel: Wheel) -> str:
    values = wheel.metadata.get("requires-python")
    return f" (Python {values[0]})" if values else ""
