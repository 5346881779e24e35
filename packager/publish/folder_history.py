"""The releases that a folder already holds, and their yanks."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from packager.audit.release import read_release_info
from packager.audit.wording import listed
from packager.errors import InputError
from packager.files import display_path, flush_folder, holding_folder, undone_on_failure, write_atomically
from packager.findings import Finding
from packager.publish.index_pages import Link
from packager.publish.publication import Earlier, Mark, PublishRequest, YankRequest
from packager.publish.simple_index import pages_of, read_links, write_links
from packager.recipe.info import ReleaseInfo
from packager.wheelfile.names import WheelName

_Distribution = tuple[str, Version | None]


@dataclass(frozen=True)
class _Published:
    path: Path
    info: ReleaseInfo

    def fetch(self, _: Path) -> Path:
        return self.path

    @property
    def version(self) -> Version:
        return Version(self.info.version)

    @property
    def mark(self) -> Path:
        """For those who fetch the zip, and for a release whose wheels are all shared."""
        return self.path.with_suffix(".yanked.json")

    @property
    def distributions(self) -> set[_Distribution]:
        return {_distribution(wheel.file) for wheel in self.info.wheels}

    @property
    def is_yanked(self) -> bool:
        """By hand, one marks the wheels that have the release's version."""
        simple = self.path.parent / "simple"
        own = {project for project, version in self.distributions if version == self.version}
        links = [
            link for project in own for link in read_links(simple / project) if link.version == self.version
        ]
        return self.mark.exists() or (bool(links) and all(link.yanked is not None for link in links))


def root_of(location: str) -> Path:
    return Path(os.path.expanduser(location.strip('"')))


def earlier_zips(request: PublishRequest) -> Iterator[Earlier]:
    for one in _published(root_of(request.location)):
        yield Earlier(one.path.name, one.version, one.fetch, one.is_yanked, one.info)


def yanked_wheels(request: PublishRequest) -> Iterator[Finding]:
    """Reading the pages now also finds a damaged one before anything is written."""
    simple, version = root_of(request.location) / "simple", request.publication.version
    for project, number in dict.fromkeys(_distribution(wheel.name) for wheel in request.publication.wheels):
        if any(link.yanked is not None for link in read_links(simple / project) if link.version == number):
            message = (
                f"{project} {number} is yanked there and stays so: installers take it only if it is pinned"
            )
            hint = f"if it is sound, run `packager yank {version} --undo` once this is published"
            yield Finding("wheel-yanked", "warning", message, hint)


def yank_in_folder(request: YankRequest) -> list[Mark]:
    root = root_of(request.location)
    if not root.is_dir():
        raise InputError(f"there is no folder {display_path(root)}", "give the one that was published to")
    with nullcontext() if request.dry_run else holding_folder(root, request.progress.say):
        zips, meant, shared = _scope(root, request)
        pages = {
            project: read_links(root / "simple" / project) for project, _ in sorted(meant | shared, key=str)
        }
        marks = [Mark(one.path.name, _state(_reason_in(one.mark), request.reason)) for one in zips]
        changed: dict[str, list[Link]] = {}
        for project, links in pages.items():
            for link in links:
                if (project, link.version) in meant:
                    marks.append(Mark(link.filename, _state(link.yanked, request.reason)))
                elif (project, link.version) in shared:
                    marks.append(Mark(link.filename, "shared"))
            marked = [
                replace(k, yanked=request.reason) if (project, k.version) in meant else k for k in links
            ]
            changed |= {project: marked} if marked != links else {}
        if not marks:
            raise InputError(f"{display_path(root)} has no files of {request.project} {request.version}")
        if not request.dry_run:
            _apply(root, zips, changed, request)
    return marks


def _scope(
    root: Path, request: YankRequest
) -> tuple[list[_Published], set[_Distribution], set[_Distribution]]:
    """The zips and the distributions to mark, and those that a release which stays needs too."""
    if request.project:
        return [], {(request.project, request.version)}, set()
    published = list(_published(root))
    if not (zips := [one for one in published if one.version == request.version]):
        known = listed(sorted({one.version for one in published}, reverse=True), 8) or "none"
        message = f"{display_path(root)} has no release {request.version}; it has {known}"
        raise InputError(message, "for wheels that have no zip there, write PROJECT==VERSION")
    own = {distribution for one in zips for distribution in one.distributions}
    staying = (one for one in published if one not in zips and own & one.distributions and not one.is_yanked)
    shared = set() if request.reason is None else own & {d for one in staying for d in one.distributions}
    return zips, own - shared, shared


def _apply(
    root: Path, zips: Sequence[_Published], changed: Mapping[str, Sequence[Link]], request: YankRequest
) -> None:
    with undone_on_failure([*pages_of(root / "simple", changed), *(one.mark for one in zips)]):
        if changed:
            write_links(root / "simple", changed)
        for one in zips:
            if request.reason is None:
                one.mark.unlink(missing_ok=True)
                flush_folder(root)
            else:
                fields = {"schema": 1, "version": one.info.version, "reason": request.reason}
                write_atomically(one.mark, json.dumps(fields, indent=1).encode() + b"\n", durable=True)


def _reason_in(mark: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(mark.read_bytes())["reason"])
    return "" if mark.exists() else None


def _state(was: str | None, reason: str | None) -> str:
    return "unchanged" if was == reason else "restored" if reason is None else "yanked"


def _published(root: Path) -> Iterator[_Published]:
    """Other zips may lie there too. One that packager published has its SBOM beside it, and must be whole."""
    for path in sorted(root.glob("[!.]*.zip")):
        try:
            if info := read_release_info(path):
                yield _Published(path, info)
        except InputError:
            if path.with_suffix(".cdx.json").exists():
                raise


def _distribution(filename: str) -> _Distribution:
    name = WheelName.of(filename)
    return name.project, name.parsed_version
