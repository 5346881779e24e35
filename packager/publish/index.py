"""`index:URL`, `pypi:` and `testpypi:`: the release's own wheels, on a package index."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from packager.audit.wording import listed
from packager.errors import InputError, MachineError
from packager.findings import Finding
from packager.plugins import hookimpl
from packager.publish.index_pages import Link
from packager.publish.index_rules import PYPI_DAYS_OPEN, PYPI_LIMIT, refusals_of
from packager.publish.previous import standing
from packager.publish.publication import (
    Asset,
    Earlier,
    Mark,
    Publication,
    Publisher,
    PublishRequest,
    State,
    Upload,
    YankRequest,
    notes_asset,
    other_bytes_error,
)
from packager.publish.upload_order import in_upload_order
from packager.wheelfile.names import WheelName
from packager.wheelfile.platforms import installs_on

if TYPE_CHECKING:
    from packager.publish.index_client import Index

_UPLOAD_KEY = "if it is yours to upload, add `upload = true` to its [[wheels]] table"


@hookimpl
def packager_publishers() -> list[Publisher]:
    return [
        Publisher(
            name or "index", partial(_publish, name), is_index=True, extras=_extras,
            refusals=partial(_refusals, name), earlier=partial(_earlier, name), yank=partial(_yank, name),
        )
        for name in ("", "pypi", "testpypi")
    ]  # fmt: skip


def _open(name: str, location: str) -> "Index":
    from packager.publish.index_client import Index

    return Index(location, name)


def _extras(publication: Publication) -> list[Asset]:
    return [notes_asset(publication), *publication.wheels]


def _refusals(name: str, request: PublishRequest) -> list[Finding]:
    """The index is asked only once the wheels themselves are in order."""
    index, publication = _open(name, request.location), request.publication
    if not publication.wheels:
        return [
            Finding(
                "upload-refused", "error", "every wheel is someone else's, adopted unchanged", _UPLOAD_KEY
            )
        ]
    limit = index.limit or (PYPI_LIMIT if index.is_warehouse else None)
    refused = [
        _refused(wheel, *refusal)
        for wheel in publication.wheels
        for refusal in refusals_of(wheel, limit, is_warehouse=index.is_warehouse)
    ]
    return refused or list(_against_listing(index, publication))


def _refused(wheel: Asset, fault: str, hint: str) -> Finding:
    return Finding(
        "upload-refused", "error", f"the index would refuse this wheel: {fault}", hint, path=wheel.name
    )


def _against_listing(index: "Index", publication: Publication) -> Iterator[Finding]:
    if index.links(WheelName.of(publication.wheels[0].name).project) is None:
        message = f"{index.url} has no listing at simple/, so only the index can refuse other bytes"
        yield Finding(
            "index-unlisted", "warning", message, "add #simple=URL to --to, with the URL that pip uses"
        )
        return
    opened = datetime.now(UTC) - timedelta(days=PYPI_DAYS_OPEN)
    for wheel in publication.wheels:
        name = WheelName.of(wheel.name)
        same = [link for link in index.links(name.project) or () if link.version == name.parsed_version]
        is_closed = index.is_warehouse and any(
            k.uploaded and k.uploaded.astimezone(UTC) < opened for k in same
        )
        if is_closed and wheel.name not in [link.filename for link in same]:
            fault = f"{name.version} is more than {PYPI_DAYS_OPEN} days old, and takes no more files"
            yield _refused(wheel, fault, "give it a new version, such as a .post1")
        if any(link.yanked is not None for link in same):
            message = (
                f"{name.project} {name.version} is yanked there: installers take it only if it is pinned"
            )
            yield Finding("wheel-yanked", "warning", message, "if it is sound, lift the mark at the index")
    for wheel in publication.withheld:
        if _hash_there(index, wheel) != wheel.sha256:
            message = (
                "this adopted wheel is not uploaded, and the index lacks it, so users may get another build"
            )
            hint = f"{_UPLOAD_KEY}; `upload = false` says that they get it elsewhere"
            yield Finding("wheel-withheld", "warning", message, hint, path=wheel.name)


def _publish(name: str, request: PublishRequest) -> list[Upload]:
    index, wheels = _open(name, request.location), in_upload_order(request.publication.wheels)
    there = {wheel: _hash_there(index, wheel) for wheel in wheels}
    if taken := [wheel.name for wheel, sha256 in there.items() if sha256 not in (None, wheel.sha256)]:
        raise other_bytes_error(taken, index.url)
    for wheel in (wheel for wheel in wheels if not there[wheel] and not request.dry_run):
        request.progress.say(f"Uploading {wheel.name} to {index.url}")
        _upload(index, wheel)
    state: State = "planned" if request.dry_run else "uploaded"
    return [Upload(wheel.name, wheel.size, "present" if there[wheel] else state) for wheel in wheels]


def _upload(index: "Index", wheel: Asset) -> None:
    """The listing has the last word: an answer may be lost, and a repeated upload refused."""
    refusal, sha256 = index.upload(wheel), None
    with suppress(MachineError):
        sha256 = _hash_there(index, wheel)
    if sha256 not in (None, wheel.sha256):
        raise other_bytes_error([wheel.name], index.url)
    if refusal and not sha256:
        hint = "no wheel that requires it was sent; once that is mended, publish again for the rest"
        raise MachineError(f"{index.url} did not take {wheel.name}: {refusal}", hint)


def _hash_there(index: "Index", wheel: Asset) -> str | None:
    for link in index.links(WheelName.of(wheel.name).project) or ():
        if link.filename.lower() == wheel.name.lower():
            return link.sha256 or index.download(link, wheel.path.with_name("listed"))
    return None


def _earlier(name: str, request: PublishRequest) -> list[Earlier] | None:
    """Of each project, the wheel that this zip's users have now."""
    index, publication, chosen = _open(name, request.location), request.publication, []
    for wheel in map(WheelName.of, (wheel.name for wheel in publication.wheels)):
        if (links := index.links(wheel.project)) is None:
            return None
        new = Version(wheel.version)
        older = {
            standing(link.version, link.yanked is not None, new): link
            for link in links
            if link.filename.endswith(".whl") and link.version and link.version <= new
            if installs_on(link.filename, publication.python, publication.platform)
        }
        chosen += [older[max(older)]] if older else []
    ours = {wheel.name for wheel in publication.wheels}
    if not (others := [link for link in chosen if link.filename not in ours]):
        return []
    label = listed(link.filename for link in others)
    return [Earlier(label, Version(publication.version), partial(_download, index, chosen))]


def _download(index: "Index", links: Sequence[Link], folder: Path) -> Path:
    for link in links:
        if link.sha256 not in (None, index.download(link, folder / Path(link.filename).name)):
            raise MachineError(f"{link.filename} is not what {index.url} lists", "publish again")
    return folder


def _yank(name: str, request: YankRequest) -> list[Mark]:
    index, is_undone = _open(name, request.location), request.reason is None
    if not index.is_warehouse:
        message = f"nothing was changed: the upload protocol has no call to yank, and {index.url} is not PyPI"
        raise InputError(message, "use that server's own pages; pypiserver and devpi can only remove a file")
    page = f"{index.site}/manage/project/{request.project or 'PROJECT'}/releases/"
    each = "" if request.project else " for each of the release's projects,"
    steps = f"click Options beside {request.version}, then {'Un-yank' if is_undone else 'Yank'}"
    reason = "" if is_undone else f", and give the reason: {request.reason}"
    raise InputError("nothing was changed: PyPI has no call to yank", f"open {page}{each} {steps}{reason}")
