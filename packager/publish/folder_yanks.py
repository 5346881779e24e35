"""Yanks in a folder: marks in the index's pages, and a file beside each zip."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from packager.audit.wording import listed
from packager.errors import InputError
from packager.files import display_path, flush_folder, holding_folder, undone_on_failure, write_atomically
from packager.findings import Finding
from packager.lab.hosts import is_among
from packager.progress import SILENT
from packager.publish.folder_history import Distribution, Published, distribution_of, published_in, root_of
from packager.publish.index_pages import Link
from packager.publish.ownership import product_of, wheels_in
from packager.publish.publication import Mark, Publication, PublishRequest, YankRequest
from packager.publish.simple_index import pages_of, read_links, write_links


def yanked_wheels(request: PublishRequest) -> Iterator[Finding]:
    """Reading the pages now also finds a damaged one before anything is written."""
    root, publication = root_of(request.location), request.publication
    yanked = [
        f"{project} {version}"
        for project, version in dict.fromkeys(distribution_of(wheel.name) for wheel in publication.wheels)
        if any(k.yanked is not None for k in read_links(root / "simple" / project) if k.version == version)
    ]
    if _reason_for(root, publication) is not None:
        yanked = [f"the release {publication.version}"]
    for name in yanked:
        message = f"{name} is yanked there and stays so: installers take it only if it is pinned"
        hint = f"if it is sound, run `packager yank {publication.version} --undo` once this is published"
        yield Finding("wheel-yanked", "warning", message, hint)


def inherit_yank(root: Path, publication: Publication, added: Collection[str]) -> None:
    """A further zip of a yanked release must not bring it back."""
    zips = tuple(archive.name for archive in publication.archives if archive.name in added)
    if zips and (reason := _reason_for(root, publication)) is not None:
        _yank(root, YankRequest("", Version(publication.version), None, reason, False, SILENT, zips))


def _reason_for(root: Path, publication: Publication) -> str | None:
    # A zip that cannot be read is the gate's to report.
    with suppress(InputError):
        for one in published_in(root) if any(root.glob("*.yanked.json")) else ():
            is_marked = one.version == Version(publication.version) and one.reason is not None
            if is_marked and one.product & product_of(wheels_in(publication.archive.path)):
                return one.reason
    return None


def yank_in_folder(request: YankRequest) -> list[Mark]:
    root = root_of(request.location)
    if not root.is_dir():
        raise InputError(f"there is no folder {display_path(root)}", "give the one that was published to")
    with nullcontext() if request.dry_run else holding_folder(root, request.progress.say):
        return _yank(root, request)


def _yank(root: Path, request: YankRequest) -> list[Mark]:
    zips, meant, shared = _scope(root, request)
    reasons = {one.reason for one in zips}

    def new_mark(link: Link) -> str | None:
        """A wheel of another version may have been yanked for a fault of its own."""
        is_unrelated = zips and link.version != request.version and link.yanked not in (None, *reasons)
        return link.yanked if is_unrelated and (request.reason or reasons != {None}) else request.reason

    marks = [Mark(one.path.name, _state(one.reason, request.reason)) for one in zips]
    changed: dict[str, list[Link]] = {}
    for project in sorted({project for project, _ in meant | shared}):
        links = read_links(root / "simple" / project)
        marked = [replace(k, yanked=new_mark(k)) if (project, k.version) in meant else k for k in links]
        changed |= {project: marked} if marked != links else {}
        for was, now in zip(links, marked, strict=True):
            if (project, was.version) in meant | shared:
                is_shared = (project, was.version) in shared and was.yanked is None
                marks.append(Mark(was.filename, "shared" if is_shared else _state(was.yanked, now.yanked)))
    if not marks:
        raise InputError(f"{display_path(root)} has no files of {request.project} {request.version}")
    if not request.dry_run:
        _write(root, zips, changed, request.reason)
    return marks


def _scope(root: Path, request: YankRequest) -> tuple[list[Published], set[Distribution], set[Distribution]]:
    """The zips and the distributions to mark, and those that a release which stays needs too."""
    if request.project:
        return [], {(request.project, request.version)}, set()
    published = list(published_in(root))
    zips = _zips_meant(root, published, request)
    own = {distribution for one in zips for distribution in one.distributions}
    staying = (one for one in published if one not in zips and own & one.distributions and not one.is_yanked)
    shared = set() if request.reason is None else own & {d for one in staying for d in one.distributions}
    return zips, own - shared, shared


def _zips_meant(root: Path, published: Sequence[Published], request: YankRequest) -> list[Published]:
    if not (zips := [one for one in published if one.version == request.version]):
        known = listed(sorted({one.version for one in published}, reverse=True), 8) or "none"
        message = f"{display_path(root)} has no release {request.version}; it has {known}"
        raise InputError(message, "for wheels that have no zip there, write PROJECT==VERSION")
    hint = f"choose with --zip among {listed((one.path.name for one in zips), 12)}"
    if not request.archives and not set.intersection(*(one.product for one in zips)) and zips[1:]:
        raise InputError(f"several products have the version {request.version}", f"{hint}; '*' is all")
    patterns = request.archives or ["*"]
    if not (chosen := [z for z in zips if z.path.name in patterns or is_among(z.path.name, patterns)]):
        raise InputError(f"no zip of {request.version} is named {listed(patterns, last='or')}", hint)
    return chosen


def _write(
    root: Path, zips: Sequence[Published], pages: Mapping[str, Sequence[Link]], reason: str | None
) -> None:
    with undone_on_failure([*pages_of(root / "simple", pages), *(one.mark for one in zips)]):
        if pages:
            write_links(root / "simple", pages)
        for one in zips:
            if reason is None:
                one.mark.unlink(missing_ok=True)
                flush_folder(root)
            else:
                fields = {"schema": 1, "version": one.info.version, "reason": reason}
                write_atomically(one.mark, json.dumps(fields, indent=1).encode() + b"\n", durable=True)


def _state(was: str | None, reason: str | None) -> str:
    return "unchanged" if was == reason else "restored" if reason is None else "yanked"
