"""The Pythons and platforms on which a wheel can be installed."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from packager.audit.image import Wheel

# Markers are judged for the newest Python that the wheels allow, up to this one.
_NEWEST_RELEASED_MINOR = 14
_LAST_MINOR = 30


class Interpreter(NamedTuple):
    implementation: str
    minor: int
    free_threaded: bool = False

    def __str__(self) -> str:
        return f"{self.implementation}3{self.minor}{'t' if self.free_threaded else ''}"


_ALL = [
    Interpreter(implementation, minor, free_threaded)
    for implementation in ("cp", "pp", "graalpy")
    for minor in range(_LAST_MINOR + 1)
    for free_threaded in (False, True)
    if not free_threaded or (implementation == "cp" and minor >= 13)
]


def interpreters_by_tag(wheel: Wheel) -> set[Interpreter]:
    parts = wheel.filename.lower().split("-")
    if len(parts) < 5:
        return set(_ALL)
    return {
        interpreter
        for python in parts[-3].split(".")
        for abi in parts[-2].split(".")
        for interpreter in _accepting(python, abi)
    }


def interpreters_of(wheel: Wheel) -> set[Interpreter]:
    """Those that both its tag and its Requires-Python allow."""
    by_tag = interpreters_by_tag(wheel)
    try:
        allowed = SpecifierSet(wheel.metadata.get("requires-python", [""])[0])
    except InvalidSpecifier:
        return by_tag  # pip ignores it too.
    patches = {0, 99, *(int(patch) for patch in re.findall(r"3\.\d+\.(\d{1,3})", str(allowed)))}
    minors = {i.minor for i in by_tag}
    minors = {minor for minor in minors if any(f"3.{minor}.{patch}" in allowed for patch in patches)}
    return {interpreter for interpreter in by_tag if interpreter.minor in minors}


def systems_of(wheel: Wheel) -> set[tuple[str, str]] | None:
    """Pairs of `sys_platform` and `platform_machine`; None if it installs anywhere."""
    if "any" in wheel.platforms:
        return None
    return {system for platform in wheel.platforms for system in _systems(platform)}


def marker_environment(wheels: Iterable[Wheel]) -> dict[str, str]:
    """The machine that the set is for, never the one that runs the audit."""
    interpreters, systems = set(_ALL), None
    for wheel in wheels:
        interpreters = interpreters & interpreters_of(wheel) or interpreters
        if own := systems_of(wheel):
            systems = (own & systems or systems) if systems else own
    chosen = min(interpreters, key=lambda i: (i.implementation, abs(i.minor - _NEWEST_RELEASED_MINOR), i))
    platform, machine = min(systems or {("win32", "AMD64")})
    implementation = {"cp": "CPython", "pp": "PyPy"}.get(chosen.implementation, "GraalVM")
    return {
        "implementation_name": implementation.lower(),
        "implementation_version": f"3.{chosen.minor}.0",
        "os_name": "nt" if platform == "win32" else "posix",
        "platform_machine": machine,
        "platform_python_implementation": implementation,
        "platform_release": "10",
        "platform_system": "Windows" if platform == "win32" else platform.title(),
        "platform_version": "10.0",
        "python_full_version": f"3.{chosen.minor}.0",
        "python_version": f"3.{chosen.minor}",
        "sys_platform": platform,
    }


def _accepting(python: str, abi: str) -> list[Interpreter]:
    tag = re.fullmatch(r"([a-z]+)3_?(\d{0,2})", python)
    if not tag:
        return []
    implementation, minor = tag[1], int(tag[2] or 0)
    is_open_ended = implementation == "py" or abi.startswith("abi3") or not tag[2]
    return [
        interpreter
        for interpreter in _ALL
        if implementation in ("py", interpreter.implementation)
        and (interpreter.minor >= minor if is_open_ended else interpreter.minor == minor)
        and (abi == "none" or interpreter.free_threaded == abi.endswith("t"))
    ]


def _systems(platform: str) -> list[tuple[str, str]]:
    if windows := {"win_amd64": "AMD64", "win32": "x86", "win_arm64": "ARM64"}.get(platform):
        return [("win32", windows)]
    if linux := re.fullmatch(r"(?:many|musl)?linux\d*(?:_\d+_\d+)?_(.+)", platform):
        return [("linux", linux[1])]
    if mac := re.fullmatch(r"macosx_\d+_\d+_(.+)", platform):
        machines = ("arm64", "x86_64") if mac[1] == "universal2" else (mac[1],)
        return [("darwin", machine) for machine in machines]
    return [(platform, "")]
