"""Opens the zips that a command is given: one, several, or the folders that hold them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from packager.assemble.writing.checksums import CHECKSUMS_NAME, check_release_folder, read_checksums
from packager.audit.built import expanded, zips_in
from packager.audit.release import read_release_info
from packager.audit.wording import listed
from packager.errors import CheckError, InputError
from packager.files import display_path, read_text
from packager.grouping import grouped
from packager.recipe.info import RELEASE_INFO_NAME, ReleaseInfo
from packager.recipe.pythons import python_order

_HINT = "give a zip that `packager build` wrote, or its folder"

Archives = Path | Sequence[Path]


def as_paths(given: Archives) -> list[Path]:
    if not given:
        raise InputError("no zip was given", _HINT)
    return [given] if isinstance(given, Path) else list(given)


def open_archives(given: Archives) -> dict[Path, ReleaseInfo]:
    """The intact zips of one version, by platform and then by Python, whatever order they were given in."""
    paths = expanded(as_paths(given))
    zips = {os.path.abspath(file): file for path in paths for file in _zips_at(path)}.values()
    for first, *others in grouped((file.name.lower(), file) for file in zips).values():
        if others:
            message = f"{display_path(first)} and {display_path(others[0])} have one name"
            raise InputError(message, "give one of them, or give each recipe its own `archive`")
    for together in grouped((os.path.abspath(file.parent), file) for file in zips).values():
        check_release_folder(*together)
    infos = {file: _info_of(file) for file in zips}
    if len(versions := grouped((info.version, file.name) for file, info in infos.items())) > 1:
        found = listed(f"{version} ({names[0]})" for version, names in versions.items())
        raise InputError(f"the zips are of {len(versions)} versions: {found}", "give those of one version")
    order = sorted(
        infos, key=lambda file: (infos[file].platform, python_order(infos[file].python), file.name)
    )
    return {file: infos[file] for file in order}


def _zips_at(path: Path) -> Iterable[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{display_path(path)} is not there", _HINT)
    if zips := _releases_in(path):
        return zips
    below = sorted(manifest.parent for manifest in path.glob(f"*/{CHECKSUMS_NAME}"))
    hint = f"did you mean {display_path(below[-1])}?" if below else _HINT
    raise InputError(f"the folder {display_path(path)} has no release's zip", hint)


def _releases_in(folder: Path) -> list[Path]:
    """Half a set must not pass for the whole, so only the checksums can say that a zip is none of it."""
    zips, hint = zips_in(folder), "copy the whole release again, or name the zips that you mean"
    meant = _zips_listed(folder, hint)
    if absent := [name for name in meant or () if not (folder / name).is_file()]:
        message = f"{display_path(folder)} disagrees with its {CHECKSUMS_NAME}: it lacks {listed(absent)}"
        raise CheckError(message, hint)
    releases = [file for file in zips if read_release_info(file)]
    for file in zips if releases or meant else ():
        if file not in releases and (meant is None or file.name in meant):
            message = (
                f"{display_path(file)} has no {RELEASE_INFO_NAME}: it is cut short, wrapped, or no release"
            )
            raise InputError(message, hint)
    return releases


def _zips_listed(folder: Path, hint: str) -> list[str] | None:
    """None if the folder has no checksums."""
    if not (folder / CHECKSUMS_NAME).is_file():
        return None
    names = read_checksums(folder)
    lines = [line for line in read_text(folder / CHECKSUMS_NAME).split("\n") if line.strip()]
    if not lines or len(names) < len(set(lines)):
        raise CheckError(f"{display_path(folder / CHECKSUMS_NAME)} is damaged, so a zip may be missing", hint)
    return [name for name in names if name.lower().endswith(".zip") and not name.endswith("_offline.zip")]


def _info_of(archive: Path) -> ReleaseInfo:
    if info := read_release_info(archive):
        return info
    raise InputError(f"{display_path(archive)} has no {RELEASE_INFO_NAME}", _HINT)
