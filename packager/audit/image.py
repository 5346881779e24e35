"""What a release becomes on the user's machine: one environment of wheels, and the files beside them."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from packager.findings import Finding, Severity
from packager.formats.facts import FileFacts
from packager.grouping import grouped
from packager.wheelfile.metadata import Headers, read_entry_points, read_headers
from packager.wheelfile.names import WheelName
from packager.wheelfile.platforms import WINDOWS_MACHINES, platform_systems

SITE_PACKAGES = "Lib/site-packages"

_MOST_HEADER_BYTES = 4 << 20
_DATA_FOLDERS = {"purelib": SITE_PACKAGES, "platlib": SITE_PACKAGES, "scripts": "Scripts", "data": ""}


@dataclass(frozen=True, slots=True, eq=False)
class Member:
    """A file in a wheel or in a release's archive, as the zip names it."""

    name: str
    size: int
    sha256: str
    """In hexadecimal; empty if the bytes could not be read."""
    facts: FileFacts | None
    open: Callable[[], BinaryIO]
    is_executable: bool | None = None
    """Whether it gets an execute bit when it is installed. None where that is not known."""
    is_link: bool = False
    """Of a loose file: whether it is a symbolic link, for which the other fields give its file."""
    credential: str | None = None
    """The kind of secret in it, as `find_credential` words it."""

    def read(self, most: int) -> bytes:
        """Its first bytes; none if it is damaged, which has its own finding."""
        if not self.sha256:
            return b""
        with self.open() as stream:
            return stream.read(min(most, self.size))


class Container:
    """What holds files: a wheel, or a release's archive for those beside its wheels."""

    members: tuple[Member, ...]
    name: str
    """As a message words it."""
    kind: str
    """Likewise: `a win_amd64 wheel`."""
    owner: str | None
    """What a finding gives as its wheel."""
    platforms: tuple[str, ...]
    advice: str = ""
    """How to ship a library that it lacks, where a recipe is known."""

    @cached_property
    def machines(self) -> frozenset[str]:
        """The Windows machines that its platforms name."""
        return frozenset(filter(None, map(WINDOWS_MACHINES.get, self.platforms)))

    @cached_property
    def linux_machines(self) -> frozenset[str]:
        return frozenset(
            m for tag in self.platforms for system, m in platform_systems(tag) if system == "linux"
        )

    @cached_property
    def installs_on_windows(self) -> bool:
        return bool(self.machines) or "any" in self.platforms

    def finding(
        self, code: str, severity: Severity, message: str, hint: str = "", path: str | None = None
    ) -> Finding:
        return Finding(code, severity, message, hint, self.owner, path)


class LooseFiles(Container):
    def __init__(self, members: tuple[Member, ...], platform: str) -> None:
        self.members, self.platform, self.platforms = members, platform, tuple(platform.lower().split("."))
        self.name, self.kind, self.owner = "the archive", f"a {platform} release", None

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            """A released plugin may ask any file for its wheel's fields."""
            return getattr(Wheel("", 0, self.members), name)


@dataclass(frozen=True, eq=False)
class Wheel(Container):
    filename: str
    size: int
    members: tuple[Member, ...]
    problems: tuple[Finding, ...] = ()
    """What was wrong with the zip itself."""
    advice: str = ""

    def __post_init__(self) -> None:
        name, platforms = self.parts.name, self.parts.platforms
        vars(self).update(name=name, owner=name, platforms=platforms, kind=f"a {'.'.join(platforms)} wheel")

    @cached_property
    def parts(self) -> WheelName:
        return WheelName.of(self.filename)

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
        return read_headers(self._read(name))

    @cached_property
    def entry_points(self) -> Mapping[str, Mapping[str, str]]:
        """By group and name. Raises configparser.Error."""
        return read_entry_points(self._read("entry_points.txt"))

    def _read(self, name: str) -> bytes:
        return member.read(_MOST_HEADER_BYTES) if (member := self.own_file(name)) else b""


@dataclass(frozen=True, slots=True, eq=False)
class InstalledFile:
    wheel: Container
    """A `Wheel`, unless the image is loose."""
    member: Member
    path: str
    """From the environment's root, as Windows lays it out: `Lib/site-packages/demo/a.dll`.

    For a loose file, its path in the archive.
    """

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def own_wheel(self) -> Wheel:
        assert isinstance(self.wheel, Wheel), "a loose file has no wheel"
        return self.wheel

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
    derived: dict[object, Any] = field(default_factory=dict, init=False, repr=False)
    """What one rule has worked out from it, for the others."""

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
        archive = LooseFiles(members, platform or _likely_platform(ordered, members))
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
        return grouped(
            (file.name.lower(), file) for file, facts in self.inspected if facts.kind in ("pe", "elf")
        )

    @cached_property
    def sonames(self) -> Mapping[str, list[InstalledFile]]:
        return grouped((f.elf.soname, file) for file, f in self.inspected if f.elf and f.elf.soname)


def _likely_platform(wheels: Iterable[Wheel], members: Iterable[Member]) -> str:
    windows = {machine: tag for tag, machine in WINDOWS_MACHINES.items()}
    tags = Counter(windows[machine] for wheel in wheels for machine in wheel.machines)
    tags.update(f"linux_{machine}" for wheel in wheels for machine in wheel.linux_machines)
    for facts in () if tags else (member.facts for member in members if member.facts):
        if facts.pe and facts.pe.is_native and facts.pe.machine in windows:
            tags[windows[facts.pe.machine]] += 1
        elif facts.elf:
            tags[f"linux_{facts.elf.machine}"] += 1
        elif facts.kind == "elf" and not facts.unread:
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
