"""`dir:PATH`: the archives and their attachments, and a package index under `simple/`."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

from packager.files import (
    CHUNK_BYTES,
    display_path,
    holding_folder,
    replacing,
    require_room_for_folder,
    sha256_of,
    undone_on_failure,
)
from packager.plugins import hookimpl
from packager.publish.folder_history import earlier_zips, root_of, yank_in_folder, yanked_wheels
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
from packager.publish.record import Record
from packager.publish.simple_index import is_listed, pages_of, project_of, update_index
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
    for folder in (folders := sorted({(root / asset.name).parent for asset in assets})):
        require_room_for_folder(folder)
    with nullcontext() if request.dry_run else holding_folder(root, request.progress.say):
        there = [asset for asset in assets if (root / asset.name).exists()]
        record = Record(publication, {*(asset.name for asset in there), *(p.name for p in root.glob("*"))})
        if taken := [asset.name for asset in there if _is_in_the_way(root / asset.name, asset, record)]:
            raise other_bytes_error(taken, display_path(root))
        assets = record.wanted(assets)
        new = [asset for asset in assets if asset not in there or record.replaces(asset)]
        if not request.dry_run:
            for folder in folders:
                # Left by a publish that was killed.
                for partial in folder.glob(f".{'?' * 16}.partial"):
                    partial.unlink()
            if new or not is_listed(root / "simple", (wheel.name for wheel in publication.wheels)):
                _add(root, new, record.outdated(assets), publication)
    state: State = "planned" if request.dry_run else "uploaded"
    return [Upload(asset.name, asset.size, state if asset in new else "present") for asset in assets]


def _is_in_the_way(path: Path, asset: Asset, record: Record) -> bool:
    return path.is_dir() or (record.must_match(asset) and sha256_of(path) != asset.sha256)


def _add(root: Path, assets: Sequence[Asset], outdated: Sequence[str], publication: Publication) -> None:
    """No file gets its name until all are written."""
    hashes = {wheel.name: wheel.sha256 for wheel in publication.wheels}
    pages = pages_of(root / "simple", map(project_of, hashes))
    with undone_on_failure([*(root / name for name in (*outdated, *(a.name for a in assets))), *pages]):
        with ExitStack() as staged:
            # The first is named last. Until the zips, or else the signature, are there, it starts over.
            for asset in sorted(assets, key=lambda a: (not a.is_fixed, not a.name.endswith("SUMS.sig"))):
                stream = staged.enter_context(replacing(root / asset.name, durable=True))
                with asset.path.open("rb") as source:
                    shutil.copyfileobj(source, stream, CHUNK_BYTES)
                stream.flush()
            for name in outdated:
                (root / name).unlink()
        # The pages come last, so that they never link to a file that is not there.
        update_index(root / "simple", hashes)
