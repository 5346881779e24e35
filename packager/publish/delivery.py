"""Hands a publication to its publisher, which may have been written when a release was one zip."""

import glob
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packager.audit.wording import listed
from packager.errors import PackagerError
from packager.files import display_path
from packager.findings import Finding
from packager.publish.folder_files import changing, write_if_different
from packager.publish.publication import Asset, Publication, Publisher, PublishRequest, Upload, notes_asset
from packager.publish.record import evidence_prefix

_RECORD_FOLDER = "signed"


def deliver(
    publisher: Publisher, request: PublishRequest, parts: Sequence[Publication]
) -> tuple[Upload, ...]:
    """`parts` has a publication for each zip. They go as one unless that would leave a zip out."""
    if len(parts) == 1 or publisher.is_index:
        return tuple(publisher.publish(request))
    planned = tuple(publisher.publish(replace(request, dry_run=True)))
    if _takes_all(request.publication, planned):
        return planned if request.dry_run else tuple(publisher.publish(request))
    # What it would refuse must show before the first zip goes out.
    planned = _in_turn(publisher, replace(request, dry_run=True), parts)
    return planned if request.dry_run else _in_turn(publisher, request, parts)


def keep_record(request: PublishRequest, beside: Path) -> list[Finding]:
    """A package index has no place for a signature, or for the files that it covers."""
    folder, publication = beside / _RECORD_FOLDER, request.publication
    assets = [
        a for a in (notes_asset(publication), *publication.attachments) if a not in publication.archives
    ]
    if not request.dry_run:
        with changing(folder, request.progress):
            for old in folder.glob(f"{glob.escape(evidence_prefix(publication.name))}*"):
                old.unlink()
            for asset in assets:
                write_if_different(folder / asset.name, asset.path.read_bytes())
    message = f"an index takes only wheels, so the signed checksums go to {display_path(folder)}"
    return [Finding("signature-kept", "note", message, "put them where your users can fetch them")]


def standing_record(publication: Publication, uploads: Sequence[Upload]) -> list[Finding]:
    last = publication.attachments[-1]
    if not any((upload.name, upload.state) == (last.name, "present") for upload in uploads):
        return []
    message = (
        "this was published before, so the notes, their waivers and any signature are those of that time"
    )
    return [Finding("record-kept", "note", message, "to replace them, delete the zip and its files there")]


def _takes_all(publication: Publication, planned: Sequence[Upload]) -> bool:
    """A package index takes the wheels and no zip."""

    def taken(assets: Iterable[Asset]) -> set[bool]:
        return {any(upload.name.endswith(asset.name) for upload in planned) for asset in assets}

    zips = taken(publication.archives)
    return zips == {True} or (zips == {False} and taken(publication.wheels) == {True})


def _in_turn(
    publisher: Publisher, request: PublishRequest, parts: Sequence[Publication]
) -> tuple[Upload, ...]:
    uploads: dict[str, Upload] = {}
    for index, part in enumerate(parts):
        try:
            for upload in publisher.publish(replace(request, publication=part)):
                uploads.setdefault(upload.name, upload)
        except PackagerError as error:
            if request.dry_run or not index:
                raise
            done = listed(earlier.archive.name for earlier in parts[:index])
            hint = f"this publisher takes one zip at a time, and has {done}: publish again for the rest"
            raise type(error)(error.message, "\n".join(filter(None, (error.hint, hint)))) from error
    return tuple(uploads.values())
