"""`dir:PATH`: the archives and their attachments, and a package index under `simple/`."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

from packager.audit.wording import listed
from packager.evidence.files import signature_path
from packager.files import (
    CHUNK_BYTES,
    display_path,
    read_text,
    replacing,
    require_room_for_folder,
    sha256_of,
    undone_on_failure,
)
from packager.plugins import hookimpl
from packager.publish.folder_files import changing, read_back
from packager.publish.folder_history import earlier_zips, published_in, root_of, withdrawn_by
from packager.publish.folder_yanks import inherit_yank, marks_for_new_zips, yank_in_folder, yanked_wheels
from packager.publish.publication import (
    Asset,
    Publication,
    Publisher,
    PublishRequest,
    State,
    Upload,
    notes_asset,
    other_bytes_error,
    written_asset,
)
from packager.publish.record import Record, checksums_name
from packager.publish.simple_index import is_listed, links_due, pages_of, project_of, write_links
from packager.wheelfile.metadata import wheel_metadata


@hookimpl
def packager_publishers() -> list[Publisher]:
    return [
        Publisher(
            "dir", _publish, takes_samples=True,
            refusals=yanked_wheels, earlier=earlier_zips, extras=_extras, yank=yank_in_folder,
        )
    ]  # fmt: skip


def _extras(publication: Publication) -> Iterator[Asset]:
    yield notes_asset(publication)
    for wheel in publication.wheels:
        name = f"simple/{project_of(wheel.name)}/{wheel.name}"
        metadata = written_asset(wheel.path.with_name(f"{wheel.name}.metadata"), [wheel_metadata(wheel.path)])
        yield replace(metadata, name=f"{name}.metadata")
        yield replace(wheel, name=name)


def _publish(request: PublishRequest) -> list[Upload]:
    root, publication = root_of(request.location), request.publication
    assets = [publication.archive, *publication.attachments, *_extras(publication)]
    for folder in sorted({(root / asset.name).parent for asset in assets}):
        require_room_for_folder(folder)
    with nullcontext() if request.dry_run else changing(root, request.progress):
        there = [asset for asset in assets if (root / asset.name).exists()]
        names = (asset.name for asset in (*there, *_signed_for(root, publication, assets)))
        record = Record(publication, {*names, *(path.name for path in root.glob("*"))})
        if taken := [asset for asset in there if _is_in_the_way(root / asset.name, asset, record)]:
            raise other_bytes_error(taken, display_path(root), _checksums_in(root))
        assets = record.wanted(assets)
        new = [asset for asset in assets if asset not in there or record.replaces(asset)]
        is_done = not new and is_listed(root / "simple", (wheel.name for wheel in publication.wheels))
        if not (request.dry_run or is_done):
            outdated = record.outdated(assets)
            _add(root, new, outdated, publication)
            if outdated:
                request.progress.say(f"Removed what described the earlier files: {listed(outdated)}")
    state: State = "planned" if request.dry_run else "uploaded"
    return [Upload(asset.name, asset.size, state if asset in new else "present") for asset in assets]


def _signed_for(root: Path, publication: Publication, assets: Sequence[Asset]) -> list[Asset]:
    """Those that a signature there already covers. If one was lost, putting it back renews nothing."""
    checksums = root / checksums_name(publication.name)
    lines = (
        read_text(checksums).splitlines()
        if checksums.is_file() and signature_path(checksums).is_file()
        else []
    )
    return [asset for asset in assets if f"{asset.sha256}  {asset.name}" in lines]


def _checksums_in(root: Path) -> bytes:
    """The pages have those of the wheels."""
    paths = (*root.glob(checksums_name("*")), *root.glob("simple/*/index.html"))
    return b"".join(path.read_bytes() for path in paths if path.is_file())


def _is_in_the_way(path: Path, asset: Asset, record: Record) -> bool:
    return path.is_dir() or (record.must_match(asset) and sha256_of(path) != asset.sha256)


def _add(root: Path, assets: Sequence[Asset], outdated: Sequence[str], publication: Publication) -> None:
    """No file gets its name until all are written."""
    hashes = {wheel.name: wheel.sha256 for wheel in publication.wheels}
    simple, projects = root / "simple", set(map(project_of, hashes))
    files = [root / name for name in (*outdated, *(asset.name for asset in assets))]
    with undone_on_failure([*marks_for_new_zips(root, publication), *files, *pages_of(simple, projects)]):
        inherit_yank(root, publication)
        with ExitStack() as staged:
            # The first is named last. Until the zips, or else the signature, are there, it starts over.
            for asset in sorted(assets, key=lambda a: (not a.is_fixed, not a.name.endswith("SUMS.sig"))):
                stream = staged.enter_context(replacing(root / asset.name, durable=True))
                with asset.path.open("rb") as source:
                    shutil.copyfileobj(source, stream, CHUNK_BYTES)
                stream.flush()
            for name in outdated:
                (root / name).unlink()
        for asset in assets:
            read_back(root / asset.name, asset)
        # The pages come last, so that they never link to a file that is not there.
        withdrawn = withdrawn_by(published_in(root))
        write_links(simple, {name: links_due(simple / name, withdrawn, hashes) for name in projects})
