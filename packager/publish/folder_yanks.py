"""Yanks in a folder: marks in the index's pages, and a file beside each zip."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from packager.audit.wording import listed
from packager.errors import InputError
from packager.files import display_path, flush_folder, undone_on_failure
from packager.findings import Finding
from packager.lab.hosts import is_among
from packager.publish.folder_files import changing, write_if_different
from packager.publish.folder_history import (
    MARK_SUFFIX,
    Published,
    distribution_of,
    published_in,
    reason_in,
    root_of,
    withdrawn_by,
)
from packager.publish.index_pages import Link
from packager.publish.ownership import product_of, wheels_in
from packager.publish.publication import Mark, Publication, PublishRequest, YankRequest
from packager.publish.simple_index import Distribution, links_due, pages_of, read_links, write_links


def yanked_wheels(request: PublishRequest) -> Iterator[Finding]:
    """Reading the pages now also finds a damaged one before anything is written."""
    root, publication = root_of(request.location), request.publication
    yanked = [
        f"{project}=={version}"
        for project, version in dict.fromkeys(distribution_of(wheel.name) for wheel in publication.wheels)
        if any(k.yanked is not None for k in read_links(root / "simple" / project) if k.version == version)
    ]
    if _inherited_reason(root, publication) is not None:
        yanked = [publication.version]
    for name in yanked:
        message = f"{name} is yanked there and stays so: installers take it only if it is pinned"
        hint = f"if it is sound, run `packager yank {name} --undo` once this is published"
        yield Finding("wheel-yanked", "warning", message, hint)


def marks_for_new_zips(root: Path, publication: Publication) -> list[Path]:
    """Those that `inherit_yank` may write."""
    zips = (root / archive.name for archive in publication.archives)
    return [path.with_suffix(MARK_SUFFIX) for path in zips if not path.exists()]


def inherit_yank(root: Path, publication: Publication) -> None:
    """A further zip of a yanked release must not bring it back.

    The mark is written before the zip, so that a run that follows a killed one finds it.
    """
    reason = _inherited_reason(root, publication)
    if reason is not None:
        for mark in marks_for_new_zips(root, publication):
            _write_mark(mark, Version(publication.version), reason)


def _inherited_reason(root: Path, publication: Publication) -> str | None:
    if not any(root.glob(f"*{MARK_SUFFIX}")):
        return None
    product = product_of([wheel for archive in publication.archives for wheel in wheels_in(archive.path)])
    for one in published_in(root):
        if one.version == Version(publication.version) and one.reason is not None and one.product & product:
            return one.reason
    reasons = (reason_in((root / one.name).with_suffix(MARK_SUFFIX)) for one in publication.archives)
    return next((reason for reason in reasons if reason is not None), None)


def yank_in_folder(request: YankRequest) -> list[Mark]:
    root = root_of(request.location)
    if not root.is_dir():
        raise InputError(f"there is no folder {display_path(root)}", "give the one that was published to")
    with nullcontext() if request.dry_run else changing(root, request.progress):
        return _yank(root, request)


def _yank(root: Path, request: YankRequest) -> list[Mark]:
    scope = _Scope(root, request)
    marks = [Mark(one.path.name, _state(one.reason, request.reason)) for one in scope.zips]
    pages: dict[str, list[Link]] = {}
    for project in sorted({project for project, _ in scope.distributions}):
        links = links_due(root / "simple" / project, scope.withdrawn, {})
        wanted = list(links)
        for place, link in enumerate(links):
            if (project, link.version) in scope.distributions:
                reason, state = scope.outcome(project, link)
                wanted[place] = replace(link, yanked=reason)
                marks.append(Mark(link.filename, state))
        # Even if no mark seems to change: a killed run may have written only one form of the page.
        if links:
            pages[project] = wanted
    if not marks:
        raise InputError(f"{display_path(root)} has no files of {request.project} {request.version}")
    if not request.dry_run:
        _write(root, scope.zips, pages, request.reason)
    return marks


class _Scope:
    """The zips and the distributions that a request is about."""

    def __init__(self, root: Path, request: YankRequest) -> None:
        self._request = request
        self._published = list(published_in(root))
        self.withdrawn = withdrawn_by(self._published)
        self.zips = [] if request.project else _zips_meant(root, self._published, request)
        self.distributions: set[Distribution] = {d for one in self.zips for d in one.distributions}
        if request.project:
            self.distributions = {(request.project, request.version)}
            if request.reason is None and self.distributions & self.withdrawn.keys():
                newest = max(one.version for one in self._published if one.distributions & self.distributions)
                message = f"only yanked releases ship {request.project} {request.version}, so it stays yanked"
                raise InputError(message, f"bring one back first, as with `packager yank {newest} --undo`")

    def outcome(self, project: str, link: Link) -> tuple[str | None, str]:
        """The reason that the file is to have, and the state to report."""
        request = self._request
        if request.project:
            return request.reason, _state(link.yanked, request.reason)
        shipping = [one for one in self._published if (project, link.version) in one.distributions]
        is_needed = any(one not in self.zips and not one.is_yanked for one in shipping)
        if request.reason is not None and is_needed:
            return link.yanked, "shared" if link.yanked is None else "unchanged"
        # A wheel of another version may have been yanked for a fault of its own.
        if link.version != request.version and link.yanked not in (None, *(one.reason for one in shipping)):
            return link.yanked, "kept" if request.reason is None else "unchanged"
        return request.reason, _state(link.yanked, request.reason)


def _zips_meant(root: Path, published: Sequence[Published], request: YankRequest) -> list[Published]:
    if not (zips := [one for one in published if one.version == request.version]):
        known = listed(sorted({one.version for one in published}, reverse=True), 8) or "none"
        message = f"{display_path(root)} has no release {request.version}; it has {known}"
        raise InputError(message, "for wheels that have no zip there, write PROJECT==VERSION")
    hint = f"choose with --zip among {listed((one.path.name for one in zips), 12)}"
    if not request.archives and not frozenset.intersection(*(one.product for one in zips)) and zips[1:]:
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
        # These go last: until then they tell which of the pages' marks are the release's.
        for one in zips:
            if reason is None:
                one.mark.unlink(missing_ok=True)
                flush_folder(root)
            else:
                _write_mark(one.mark, one.version, reason)


def _write_mark(mark: Path, version: Version, reason: str) -> None:
    fields = {"schema": 1, "version": str(version), "reason": reason}
    write_if_different(mark, json.dumps(fields, indent=1).encode() + b"\n")


def _state(was: str | None, reason: str | None) -> str:
    return "unchanged" if was == reason else "restored" if reason is None else "yanked"
