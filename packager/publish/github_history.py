"""The zips that a repository's releases have, or once had."""

import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.version import Version

from packager.errors import InputError
from packager.publish.github_releases import Releases, check_repository, is_yanked, releases_of, version_of
from packager.publish.ownership import SBOM_SUFFIX
from packager.publish.previous import UnreadableError
from packager.publish.publication import Earlier, PublishRequest
from packager.publish.record import checksums_name

NOTES_BLOCK = re.compile(r"<!-- start packager (\S+) -->.*?(?:<!-- end packager \1 -->|\Z)", re.DOTALL)

_ODD = re.compile(r"\W", re.ASCII)
# Each costs a request, and a workflow's token has a thousand in an hour.
_MOST_LOOKED_UP = 100


def earlier_zips(request: PublishRequest) -> list[Earlier]:
    from packager.publish.github_api import given_token, with_retries

    check_repository(request.location)
    if request.dry_run and not given_token():
        raise UnreadableError("GITHUB_TOKEN is not set, so this dry run did not ask GitHub")
    with releases_of(request.location, request.progress) as releases:
        return with_retries(lambda: list(_earlier(releases, request)), request.progress)


def _earlier(releases: Releases, request: PublishRequest) -> Iterator[Earlier]:
    listed, publication = releases.all(), request.publication
    older = [tag for tag in releases.unlisted_tags(listed) if Version(tag) <= Version(publication.version)]
    for release in (*listed, *filter(None, map(releases.public, older[:_MOST_LOOKED_UP]))):
        if (version := version_of(release)) and not release["draft"]:
            yield from _zips_of(release, version, request)
    if beyond := older[_MOST_LOOKED_UP:]:
        # It stands for all the rest, and is asked for only if no later release has this product.
        version = Version(beyond[0])
        name = publication.archive.name.replace(publication.version, str(version), 1)
        yield Earlier(name, version, partial(_refuse, f"{beyond[0]} is past the end of GitHub's list"))


def _zips_of(release: Any, version: Version, request: PublishRequest) -> Iterator[Earlier]:
    """A zip that was deleted has left its SBOM, or its name in the notes."""
    whole = [asset for asset in release.get("assets", ()) if asset["state"] == "uploaded"]
    assets = {_name_of(asset): asset for asset in whole}
    names = {name for name in assets if name.lower().endswith(".zip")}
    for block in NOTES_BLOCK.finditer(release.get("body") or ""):
        names.update(map(unquote, block[1].split(",")))
    for stem in (name.removesuffix(SBOM_SUFFIX) for name in assets if name.endswith(SBOM_SUFFIX)):
        # Other tools write SBOMs too.
        if checksums_name(stem) in assets:
            names.add(f"{stem}.zip")
    for name in sorted(names):
        fetch = partial(_refuse, f"{name} is gone from {release['tag_name']}")
        if name in assets:
            fetch = partial(_fetch, request, assets[name])
        sbom = assets.get(name[: -len(".zip")] + SBOM_SUFFIX)
        yield Earlier(name, version, fetch, is_yanked(release), sbom and partial(read_asset, request, sbom))


def _name_of(asset: Any) -> str:
    """GitHub may have rewritten a name, which the label keeps. A person's label is not a name."""
    name, label = str(asset["name"]), str(asset.get("label") or "")
    has_same_letters = _ODD.sub("", label) == _ODD.sub("", name)
    return label if has_same_letters and Path(label).suffix == Path(name).suffix else name


def _refuse(message: str, _: Path) -> Path:
    raise InputError(message)


def _fetch(request: PublishRequest, asset: Any, folder: Path) -> Path:
    from packager.publish.github_api import with_retries

    path = folder / Path(asset["name"]).name
    request.progress.say(f"Downloading {path.name}")
    with releases_of(request.location, request.progress) as releases:
        with_retries(partial(releases.api.download, releases.asset_url(asset), path), request.progress)
    return path


def read_asset(request: PublishRequest, asset: Any) -> bytes:
    with tempfile.TemporaryDirectory(prefix="packager-sbom-") as folder:
        return _fetch(request, asset, Path(folder)).read_bytes()
