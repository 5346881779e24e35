"""Finds the zips of a release that has one for each Python or platform."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from glob import glob
from pathlib import Path

from packager.audit.release import read_release_info
from packager.errors import InputError
from packager.recipe.info import ReleaseInfo


def expanded(paths: Iterable[Path]) -> list[Path]:
    """Windows' shells leave wildcards to the program. A pattern with no match stays as it is."""
    matches = (
        [path] if os.path.exists(path) else sorted(map(Path, glob(str(path)))) or [path] for path in paths
    )
    return [match for found in matches for match in found]


def zips_in(folder: Path) -> list[Path]:
    """A zip with dependencies is an archive of its own, and no member of its twin's set."""
    zips = sorted(path for path in folder.glob("[!.]*.[Zz][Ii][Pp]") if path.is_file())
    twins = {_offline_twin(path).name.lower() for path in zips}
    return [path for path in zips if path.name.lower() not in twins]


def _offline_twin(archive: Path) -> Path:
    return archive.with_name(f"{archive.stem}_offline{archive.suffix}")


def releases_among(paths: Iterable[Path]) -> dict[Path, ReleaseInfo]:
    """The readable zips that packager built, of these files and in these folders."""
    found = {}
    for path in paths:
        for file in zips_in(path) if path.is_dir() else [path]:
            with suppress(InputError):
                if file.suffix.lower() == ".zip" and (info := read_release_info(file)):
                    found[file] = info
    return found


def labels_of(releases: Mapping[Path, ReleaseInfo]) -> dict[Path, str]:
    """The shortest that tell them apart."""
    is_one_platform = len({info.platform for info in releases.values()}) == 1
    choices = (
        [f"Python {info.python}" for info in releases.values() if is_one_platform],
        [f"{info.platform} {info.python}" for info in releases.values()],
        [path.name for path in releases],
    )
    labels = next((texts for texts in choices if len(set(texts)) == len(releases)), map(str, releases))
    return dict(zip(releases, labels, strict=True))


def share_of(
    archive: Path, releases: Mapping[Path, ReleaseInfo], paths: Iterable[Path]
) -> tuple[list[Path], set[Path]]:
    """Those of `paths` that are not only another release's, and the other releases' files in them."""

    def files_of(path: Path) -> set[Path]:
        return {path, _offline_twin(path), *(path.parent / wheel.file for wheel in releases[path].wheels)}

    others = releases.keys() - {archive}
    theirs = {*others, *(path.parent for path in others)} - {archive.parent}
    skip = {file for path in others for file in files_of(path)} - files_of(archive)
    return [path for path in paths if path not in theirs], skip
