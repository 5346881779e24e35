"""The one environment that a set of wheels makes when they are installed together."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO, Self

from packager.findings import Finding, Severity
from packager.formats.facts import FileFacts

SITE_PACKAGES = "Lib/site-packages"

Headers = Mapping[str, list[str]]

_MOST_HEADER_BYTES = 4 << 20
_DATA_FOLDERS = {"purelib": SITE_PACKAGES, "platlib": SITE_PACKAGES, "scripts": "Scripts", "data": ""}
_MACHINES = {"win_amd64": "x64", "win32": "x86", "win_arm64": "ARM64"}


@dataclass(frozen=True, slots=True, eq=False)
class Member:
    """A file in a wheel, as the zip names it."""

    name: str
    size: int
    sha256: str
    """In hexadecimal; empty if the bytes could not be read."""
    facts: FileFacts | None
    open: Callable[[], BinaryIO]

    def read(self, most: int) -> bytes:
        """Its first bytes; none if it is damaged, which has its own finding."""
        if not self.sha256:
            return b""
        with self.open() as stream:
            return stream.read(min(most, self.size))


@dataclass(frozen=True, eq=False)
class Wheel:
    filename: str
    size: int
    members: tuple[Member, ...]
    problems: tuple[Finding, ...] = ()
    """What was wrong with the zip itself."""

    @cached_property
    def name(self) -> str:
        return self.filename.partition("-")[0]

    @cached_property
    def platforms(self) -> tuple[str, ...]:
        return tuple(self.filename[: -len(".whl")].rpartition("-")[2].lower().split("."))

    @cached_property
    def machines(self) -> frozenset[str]:
        """The Windows machines that its tag names."""
        return frozenset(_MACHINES[platform] for platform in self.platforms if platform in _MACHINES)

    @cached_property
    def installs_on_windows(self) -> bool:
        return bool(self.machines) or "any" in self.platforms

    @cached_property
    def dist_info(self) -> Mapping[str, Mapping[str, Member]]:
        """The members of each top-level `.dist-info` folder, of which there should be one."""
        folders: dict[str, dict[str, Member]] = {}
        for member in self.members:
            if ".dist-info/" in member.name:
                top, _, rest = member.name.partition("/")
                if top.endswith(".dist-info"):
                    folders.setdefault(top, {})[rest] = member
        return folders

    @cached_property
    def metadata(self) -> Headers:
        return self.headers("METADATA")

    def own_file(self, name: str) -> Member | None:
        """A file of its `.dist-info` folder."""
        return next((files[name] for files in self.dist_info.values() if name in files), None)

    def headers(self, name: str) -> Headers:
        """The fields of METADATA or WHEEL, by their names in lower case."""
        member = self.own_file(name)
        text = member.read(_MOST_HEADER_BYTES).decode("utf-8-sig", "replace") if member else ""
        block = re.split(r"\r?\n\r?\n", text, maxsplit=1)[0]
        fields: dict[str, list[str]] = {}
        for line in re.split(r"\r?\n(?![ \t])", block):
            key, _, value = line.partition(":")
            fields.setdefault(key.lower(), []).append(" ".join(value.split()))
        return fields

    def finding(
        self, code: str, severity: Severity, message: str, hint: str = "", path: str | None = None
    ) -> Finding:
        return Finding(code, severity, message, hint, self.name, path)


@dataclass(frozen=True, slots=True, eq=False)
class InstalledFile:
    wheel: Wheel
    member: Member
    path: str
    """From the environment's root, as Windows lays it out: `Lib/site-packages/demo/a.dll`."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> str:
        """In lower case, for comparing."""
        return self.path.rpartition("/")[0].lower()

    def finding(self, code: str, severity: Severity, message: str, hint: str = "") -> Finding:
        return self.wheel.finding(code, severity, message, hint, self.member.name)


@dataclass(frozen=True, eq=False)
class InstallImage:
    wheels: tuple[Wheel, ...]
    files: tuple[InstalledFile, ...]

    @classmethod
    def of(cls, wheels: Iterable[Wheel]) -> Self:
        ordered = tuple(sorted(wheels, key=lambda wheel: wheel.filename))
        files = (
            InstalledFile(wheel, member, _installed_path(wheel, member.name))
            for wheel in ordered
            for member in wheel.members
        )
        return cls(ordered, tuple(files))

    @cached_property
    def is_for_windows(self) -> bool:
        """True also for wheels that install anywhere."""
        return any(w.machines for w in self.wheels) or all(w.installs_on_windows for w in self.wheels)

    @cached_property
    def inspected(self) -> tuple[tuple[InstalledFile, FileFacts], ...]:
        return tuple((file, file.member.facts) for file in self.files if file.member.facts)

    @cached_property
    def binaries(self) -> Mapping[str, list[InstalledFile]]:
        """The host's libraries and programs, damaged ones too, by their file name in lower case."""
        by_name: dict[str, list[InstalledFile]] = {}
        for file, facts in self.inspected:
            if facts.kind in ("pe", "elf"):
                by_name.setdefault(file.name.lower(), []).append(file)
        return by_name


def _installed_path(wheel: Wheel, name: str) -> str:
    path = f"{SITE_PACKAGES}/{name}"
    if ".data/" in name:
        top, _, rest = name.partition("/")
        scheme, _, inside = rest.partition("/")
        if top.endswith(".data") and "-" in top and inside:
            folder = f"Include/{wheel.name}" if scheme == "headers" else _DATA_FOLDERS.get(scheme)
            path = path if folder is None else posixpath.join(folder, inside)
    return posixpath.normpath(path) if "//" in path or "./" in path else path
