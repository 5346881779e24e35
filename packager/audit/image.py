"""What a release becomes on the user's machine: one environment of wheels, and the files beside them."""

import posixpath
import re
from collections import Counter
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
_LINUX_TAG = re.compile(r"(?:many|musl)?linux\d*(?:_\d+_\d+)?_(.+)")


@dataclass(frozen=True, slots=True, eq=False)
class Member:
    """A file in a wheel or in a release's archive, as the zip names it."""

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

    @property
    def owner(self) -> str | None:
        """What a finding gives as its wheel."""
        return self.name

    @cached_property
    def kind(self) -> str:
        """As a message words it: `a win_amd64 wheel`."""
        return f"a {'.'.join(self.platforms)} wheel"

    @cached_property
    def platforms(self) -> tuple[str, ...]:
        return tuple(self.filename[: -len(".whl")].rpartition("-")[2].lower().split("."))

    @cached_property
    def machines(self) -> frozenset[str]:
        """The Windows machines that its tag names."""
        return frozenset(_MACHINES[platform] for platform in self.platforms if platform in _MACHINES)

    @cached_property
    def linux_machines(self) -> frozenset[str]:
        return frozenset(tag[1] for tag in map(_LINUX_TAG.fullmatch, self.platforms) if tag)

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
        # Python refuses to convert a much longer number. This way it is an invalid version like any other.
        block = re.sub(r"(?<!\d)\d{1000,}", "...", block)
        fields: dict[str, list[str]] = {}
        for line in re.split(r"\r?\n(?![ \t])", block):
            key, _, value = line.partition(":")
            fields.setdefault(key.lower(), []).append(" ".join(value.split()))
        return fields

    def finding(
        self, code: str, severity: Severity, message: str, hint: str = "", path: str | None = None
    ) -> Finding:
        return Finding(code, severity, message, hint, self.owner, path)


@dataclass(frozen=True, eq=False)
class LooseFiles(Wheel):
    """Stands where the wheel would, for an archive's files outside `wheels/`."""

    platform: str = "any"

    @cached_property
    def name(self) -> str:
        return "the archive"

    @property
    def owner(self) -> None:
        return None

    @cached_property
    def kind(self) -> str:
        return f"a {self.platform} release"

    @cached_property
    def platforms(self) -> tuple[str, ...]:
        return tuple(self.platform.lower().split("."))


@dataclass(frozen=True, slots=True, eq=False)
class InstalledFile:
    wheel: Wheel
    member: Member
    path: str
    """From the environment's root, as Windows lays it out: `Lib/site-packages/demo/a.dll`.

    For a loose file, its path in the archive.
    """

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> str:
        """In lower case, for comparing."""
        return self.path.rpartition("/")[0].lower()

    @property
    def place(self) -> str:
        return f"{self.wheel.name}: {self.member.name}"

    def finding(self, code: str, severity: Severity, message: str, hint: str = "") -> Finding:
        return self.wheel.finding(code, severity, message, hint, self.member.name)


@dataclass(frozen=True, eq=False)
class InstallImage:
    wheels: tuple[Wheel, ...]
    files: tuple[InstalledFile, ...]
    loose: "InstallImage | None" = None
    """The archive's other files. They are an installation of their own, which each rule gets in turn."""
    dependencies: "InstallImage | None" = None
    """Wheels that are installed with these, but are no part of the release."""
    is_loose: bool = False

    @classmethod
    def of(
        cls,
        wheels: Iterable[Wheel],
        loose: Iterable[Member] = (),
        dependencies: Iterable[Wheel] = (),
        platform: str | None = None,
    ) -> Self:
        """`platform` is the tag that the loose files are for; by default the wheels', or else their own."""
        ordered = tuple(sorted(wheels, key=lambda wheel: wheel.filename))
        files = (
            InstalledFile(wheel, member, _installed_path(wheel, member.name))
            for wheel in ordered
            for member in wheel.members
        )
        members, required = tuple(sorted(loose, key=lambda member: member.name)), tuple(dependencies)
        archive = LooseFiles("", 0, members, platform=platform or _likely_platform(ordered, members))
        beside = tuple(InstalledFile(archive, member, member.name) for member in members)
        return cls(
            ordered,
            tuple(files),
            cls((), beside, is_loose=True) if beside else None,
            cls.of(required) if required else None,
        )

    @cached_property
    def is_for_windows(self) -> bool:
        """True also for wheels that install anywhere."""
        owners = [self.files[0].wheel] if self.is_loose else self.wheels
        return any(w.machines for w in owners) or all(w.installs_on_windows for w in owners)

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

    @cached_property
    def sonames(self) -> Mapping[str, list[InstalledFile]]:
        by_soname: dict[str, list[InstalledFile]] = {}
        for file, facts in self.inspected:
            if facts.elf and facts.elf.soname:
                by_soname.setdefault(facts.elf.soname, []).append(file)
        return by_soname


def _likely_platform(wheels: Iterable[Wheel], members: Iterable[Member]) -> str:
    windows = {machine: tag for tag, machine in _MACHINES.items()}
    tags = Counter(windows[machine] for wheel in wheels for machine in wheel.machines)
    tags.update(f"linux_{machine}" for wheel in wheels for machine in wheel.linux_machines)
    for facts in () if tags else (member.facts for member in members if member.facts):
        if facts.pe and facts.pe.is_native and facts.pe.machine in windows:
            tags[windows[facts.pe.machine]] += 1
        elif facts.elf:
            tags[f"linux_{facts.elf.machine}"] += 1
        elif facts.kind == "elf":
            tags["linux_x86_64"] += 0  # Damaged files count only where there is no other.
    return max(sorted(tags), key=lambda tag: (tags[tag], tag.endswith(("amd64", "x86_64"))), default="any")


def _installed_path(wheel: Wheel, name: str) -> str:
    path = f"{SITE_PACKAGES}/{name}"
    if ".data/" in name:
        top, _, rest = name.partition("/")
        scheme, _, inside = rest.partition("/")
        if top.endswith(".data") and "-" in top and inside:
            folder = f"Include/{wheel.name}" if scheme == "headers" else _DATA_FOLDERS.get(scheme)
            path = path if folder is None else posixpath.join(folder, inside)
    return posixpath.normpath(path) if "//" in path or "./" in path else path
