"""What a publisher is given, and what it answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.version import Version

from packager.errors import CheckError
from packager.files import sha256_of, write_chunks
from packager.findings import Finding
from packager.progress import Progress

State = Literal["planned", "uploaded", "present"]


@dataclass(frozen=True)
class Asset:
    name: str
    path: Path
    """A private copy, which nothing changes while the publisher runs."""
    sha256: str
    size: int
    is_fixed: bool = True
    """False for the report and all else that grows with the evidence. Its first published version stays."""


@dataclass(frozen=True)
class Publication:
    version: str
    is_prerelease: bool
    notes: str
    """In Markdown."""
    archive: Asset
    attachments: tuple[Asset, ...]
    """Any further zips, then the SBOMs, the evidence, the provenance, the report and the checksums."""
    wheels: tuple[Asset, ...]
    """Those in the archives, each once."""
    further_archives: tuple[Asset, ...] = ()
    """The zips for other Pythons and platforms. They are among the attachments too."""
    name: str = ""
    """What the names of the report and the notes start with."""
    is_signed: bool = False
    python: str = ""
    platform: str = ""
    """Both are the first zip's."""
    withheld: tuple[Asset, ...] = ()
    """For a package index: adopted wheels that are not in `wheels`, since the recipe is silent on them."""

    @property
    def archives(self) -> tuple[Asset, ...]:
        return (self.archive, *self.further_archives)


@dataclass(frozen=True)
class Upload:
    name: str
    size: int
    state: State


@dataclass(frozen=True)
class PublishRequest:
    location: str
    """What follows the colon in `--to`."""
    publication: Publication
    dry_run: bool
    """If set, nothing may be written or sent."""
    progress: Progress


@dataclass(frozen=True)
class Earlier:
    """A zip that the destination has or, at a package index, the wheels that would be superseded."""

    name: str
    version: Version
    fetch: Callable[[Path], Path]
    """Takes an empty folder, and gives the zip or the folder of wheels, which need not lie there."""
    is_yanked: bool = False
    sbom: Callable[[], bytes] | None = None
    """Gives the zip's SBOM. Without one, only its name can show that it is the same product."""


@dataclass(frozen=True)
class YankRequest:
    location: str
    version: Version
    project: str | None
    """Set if only this distribution's files are meant, and not the whole release."""
    reason: str | None
    """None lifts the mark."""
    dry_run: bool
    progress: Progress
    archives: tuple[str, ...] = ()
    """Patterns for the zips that are meant, if not all of that version."""


@dataclass(frozen=True)
class Mark:
    name: str
    state: str
    """`yanked`, `restored`, `unchanged`, `shared` with a release that stays, or `kept` yanked."""


@dataclass(frozen=True)
class Publisher:
    name: str
    publish: Callable[[PublishRequest], Iterable[Upload]]
    takes_samples: bool = False
    """Whether a release built on the stand-in payload may go there."""
    is_index: bool = False
    """Whether it takes only wheels, and of those only the ones that are the release's own."""
    refusals: Callable[[PublishRequest], Iterable[Finding]] | None = None
    """What the destination would refuse. An error closes the gate."""
    earlier: Callable[[PublishRequest], Iterable[Earlier] | None] | None = None
    """What is there already, asked for each zip; None if it cannot tell."""
    extras: Callable[[Publication], Iterable[Asset]] | None = None
    """The files that it publishes besides the zips and the attachments, for a signature to cover."""
    yank: Callable[[YankRequest], Iterable[Mark]] | None = None


def other_bytes_error(assets: Sequence[Asset], place: str, checksums: bytes = b"") -> CheckError:
    """`checksums` is any text in which the destination recorded the hashes of what was published."""
    names = [asset.name for asset in assets]
    hint = "what is published never changes: build the release under a new version"
    if all(name.endswith(".SHA256SUMS") for name in names):
        hint = "if signing it was interrupted, publish again with --sign; otherwise restore that file"
    elif all(asset.sha256.encode() in checksums for asset in assets):
        hint = (
            "the checksums there match your files, so what is there is damaged: "
            "delete that copy and publish again, with --sign if it was signed"
        )
    return CheckError(f"{place} already has other bytes under {', '.join(names)}", hint)


def asset_at(path: Path, *, is_fixed: bool = True) -> Asset:
    return Asset(path.name, path, sha256_of(path), path.stat().st_size, is_fixed)


def written_asset(path: Path, chunks: Iterable[bytes], *, is_fixed: bool = True) -> Asset:
    return Asset(path.name, path, write_chunks(path, chunks), path.stat().st_size, is_fixed)


def notes_asset(publication: Publication) -> Asset:
    """The notes as a file, for a destination that has no place of its own for them."""
    path = publication.archive.path.with_name(f"{publication.name}.notes.md")
    return written_asset(path, [publication.notes.encode()], is_fixed=False)
