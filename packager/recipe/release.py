"""A release as the stages see it: includes merged, names checked, paths anchored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from packager.recipe.info import Policy
from packager.recipe.model import FilesTable, WheelTable
from packager.recipe.suite import Suite
from packager.recipe.toml_file import Place
from packager.wheelfile.names import wheel_name

SAME_AS = "same_as"
SCRIPT_GROUPS = ("console_scripts", "gui_scripts")

Search = tuple[tuple[str, str], ...]
"""Pairs of a source and a folder in it."""


@dataclass(frozen=True)
class Source:
    name: str
    kind: str
    location: str
    base: Path
    """The folder that a relative location starts at."""
    place: Place | None
    """None for a source given on the command line."""
    sha256: str | None = None
    member: str | None = None
    sample: bool | str = False
    version: str | None = None
    license: str | None = None
    license_files: tuple[str, ...] | None = None
    has_set_value: bool = False
    """Whether part of its location came from `--set`."""


@dataclass(frozen=True)
class FileGroup:
    table: FilesTable
    place: Place
    search: Search = ()

    @property
    def varies_by_arch(self) -> bool:
        table = self.table
        texts = (*table.root, *table.include, *table.one_of, *table.exclude, table.to)
        return any("{arch}" in text for text in texts)


@dataclass(frozen=True)
class KeptMetadata:
    """The `.dist-info` folder of the source that `metadata_from` names."""

    source: str
    folder: str
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class WheelRecipe:
    table: WheelTable
    place: Place
    groups: tuple[FileGroup, ...]
    search: Search
    init: Path | None
    readme: str = ""
    license_files: Mapping[str, Path] = field(default_factory=dict, hash=False)
    kept: KeptMetadata | None = None
    """Filled in once the sources can be read."""
    template: WheelTable | None = None
    """The table as it was written, if that has `{arch}` in its name."""
    word: str = "{arch}"
    """What `{arch}` stands for in its description."""
    archs: tuple[str, ...] = ()
    """The processors that need it, if not every machine does."""
    pinned: tuple[str, ...] = ()
    """The siblings that have the rest of its files."""
    has_gpu_extras: bool = False
    """Whether another's `extra_of` names it."""
    added_requires: tuple[str, ...] = ()
    added_extras: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)
    """Both are what the build adds to the table's own."""

    def version_in(self, release: "Release") -> str:
        return str(Version((self.table.version or "{version}").replace("{version}", release.version)))

    @property
    def name(self) -> str:
        """As a wheel's file name spells it."""
        return wheel_name(self.table.name)

    @property
    def folder(self) -> str:
        return (self.table.package or "").replace(".", "/")


@dataclass(frozen=True)
class Release:
    version: str
    python: str
    platform: str
    archive: str
    """The zip's name, with `{version}` still in it."""
    launcher: str | None
    helpers: tuple[str, ...]
    indexes: tuple[str, ...]
    suite: str | None
    dependency_wheels: str | None
    sources: Mapping[str, Source]
    wheels: tuple[WheelRecipe, ...]
    groups: tuple[FileGroup, ...]
    policy: Policy
    required_suite: Suite | None = None
    share_evidence: bool = False
    signers: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    """Those that the recipe includes, and then its own."""

    def owner_of(self, wheel: WheelRecipe) -> WheelRecipe:
        """The first wheel that names this one's package; one for a single GPU only if no other does."""
        naming = (other for other in self.wheels if wheel.folder and other.folder == wheel.folder)
        return min(naming, key=lambda other: bool(other.template), default=wheel)

    def main_wheel_of(self, wheel: WheelRecipe) -> WheelRecipe | None:
        """The one that its `extra_of` names."""
        name = wheel_name(wheel.table.extra_of or "")
        return next((other for other in self.wheels if other.name == name), None)

    def command_of(self, wheel: WheelRecipe) -> str | None:
        """The console script as which it installs the launcher."""
        if not (self.launcher and wheel.table.top_level):
            return None
        return wheel.table.command or self.launcher.removesuffix(".py")
