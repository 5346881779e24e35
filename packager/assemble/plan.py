"""The plan: every file to ship, with its destination, its origin and the reason that it is there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

from packager.assemble.fingerprint import unchanged
from packager.assemble.scan import Scan, Scanner
from packager.audit.image import Member, Wheel
from packager.findings import Finding
from packager.recipe.info import WheelInfo
from packager.sources.content import Content, MemoryFile
from packager.sources.tree import Tree


@dataclass(frozen=True, slots=True)
class Origin:
    """A file in a source."""

    tree: Tree
    path: str
    source: str
    """The name under which the recipe asked for it, which may be another source's alias."""

    @property
    def content(self) -> Content:
        return self.tree.files[self.path]

    def __str__(self) -> str:
        return f"{self.tree.name}:{self.path}"


@dataclass(frozen=True, slots=True)
class Choice:
    """A file that a recipe asks for."""

    path: str
    origin: Origin
    reason: str
    is_named: bool = False
    """Whether a pattern gives its name with no wildcard."""


@dataclass(frozen=True, slots=True)
class PlannedFile:
    path: str
    content: Content
    scan: Scan
    origin: Origin | None
    """None for a file that the build makes."""
    reason: str
    imported_by: str | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def chunks(self) -> Iterator[bytes]:
        """Its bytes, or an error if they are no longer those that were scanned."""
        return unchanged(self.path, self.content.chunks(), self.scan.size, self.scan.crc)

    def __call__(self) -> BinaryIO:
        """Opens it. A bound method for each member would take 4 MiB in an audit of 70,000 files."""
        return self.content.open()

    def as_member(self) -> Member:
        scan = self.scan
        return Member(
            self.path,
            scan.size,
            scan.sha256,
            scan.facts,
            self,
            scan.is_executable,
            credential=scan.credential,
        )


@dataclass(frozen=True)
class AssembledWheel:
    filename: str
    files: tuple[PlannedFile, ...]
    advice: str = ""

    def as_wheel(self) -> Wheel:
        """Its size is not known until it is written."""
        return Wheel(self.filename, 0, tuple(file.as_member() for file in self.files), advice=self.advice)


@dataclass(frozen=True)
class AdoptedWheel:
    """One that is shipped byte for byte."""

    file: PlannedFile
    wheel: Wheel

    @property
    def filename(self) -> str:
        return self.wheel.filename

    def as_wheel(self) -> Wheel:
        return self.wheel


PlannedWheel = AssembledWheel | AdoptedWheel


@dataclass(frozen=True)
class Plan:
    version: str
    is_sample: bool
    archive: str
    wheels: tuple[PlannedWheel, ...]
    files: tuple[PlannedFile, ...]
    """Those that lie beside `wheels/` in the archive."""
    left_behind: Mapping[str, tuple[str, ...]]
    """For each source, the files that are not shipped."""
    dependencies: tuple[Wheel, ...]
    """Wheels that the release requires and is audited against, but does not ship."""
    findings: tuple[Finding, ...]
    recipe: str = ""
    """Its file's name, without `.toml`."""
    wheel_infos: tuple[WheelInfo, ...] = ()
    """What release.json will say of `wheels`, but for their hashes."""
    python: str = ""
    gpu_wheels: tuple[str, ...] | None = None
    """Their file names, once they are known, if the recipe shares evidence between its Pythons."""

    def packed_files(self) -> Iterator[PlannedFile]:
        """Those of the assembled wheels, and those beside them."""
        for wheel in self.wheels:
            yield from wheel.files if isinstance(wheel, AssembledWheel) else ()
        yield from self.files

    @property
    def offline_archive(self) -> str:
        """The name of the zip that also holds the dependencies."""
        return f"{self.archive.removesuffix('.zip')}_offline.zip"

    @property
    def own_sbom(self) -> str:
        """Its SBOM's name in a folder with other archives."""
        return f"{self.archive.removesuffix('.zip')}.cdx.json"


def generated(path: str, data: bytes, reason: str) -> PlannedFile:
    content = MemoryFile(data)
    return PlannedFile(path, content, Scanner().scan(path, content), None, reason)
