"""What lies at the path that a recipe is drafted from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packager.assemble.choose.adopt import adopt_wheel
from packager.assemble.choose.wildcards import Obstacle, Wildcards
from packager.assemble.plan import Origin, PlannedFile
from packager.assemble.scan import Scanner
from packager.assemble.writing.manifest import MANIFEST_NAME
from packager.audit.image import Wheel
from packager.audit.release import read_release_info
from packager.errors import InputError
from packager.files import InputWatch
from packager.findings import Finding
from packager.formats.credentials import find_credential
from packager.formats.facts import FileFacts
from packager.grouping import grouped
from packager.progress import Progress
from packager.recipe.info import ReleaseInfo
from packager.sources.content import Content
from packager.sources.tree import Tree, one_file_tree, read_tree
from packager.wheelfile.names import WheelName, misnamed

_BINARY = re.compile(r"\.(dll|pyd|exe|so(\.\d+)*)$", re.IGNORECASE)
_NOT_PAYLOAD = re.compile(r"(\.(git|hg|svn|venv|tox)|wheelhouse|[^/]+\.dist-info)/|(.*/)?__pycache__/")
_DEEPEST_WHEEL = 2


@dataclass(frozen=True)
class FoundWheel:
    wheel: Wheel
    path: Path
    member: str | None = None
    """Its place in the archive at `path`, if it is in one."""


@dataclass(frozen=True)
class Survey:
    path: Path
    wheels: tuple[FoundWheel, ...]
    files: Mapping[str, Content]
    """Those that are worth shipping, besides the wheels."""
    others: tuple[str, ...] = ()
    """What else a pattern could match there."""
    binaries: Mapping[str, FileFacts] = field(default_factory=dict)
    """The libraries and programs among `files`."""
    release: ReleaseInfo | None = None
    wrapper: str = ""
    """The one folder that an archive has around all its files. Paths start inside it."""
    withheld: tuple[Finding, ...] = ()
    """What no wildcard may take. The draft does not name it either."""

    @property
    def is_payload(self) -> bool:
        """Whether the files belong in a new wheel, and not beside finished ones."""
        return not self.release and bool(self.files) and (bool(self.binaries) or not self.wheels)


def survey(path: Path, recipe: Path, watch: InputWatch, progress: Progress) -> Survey:
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"there is no file or folder {path}")
    if path.is_file():
        watch.add(path)
    if path.is_file() and path.suffix.lower() == ".whl":
        return Survey(path, (_found(one_file_tree(path.name, path), path.name, path, progress),), {})
    # A build's output folder stands for the archive in it.
    if (path / MANIFEST_NAME).is_file():
        # The larger of two is the same release with its dependencies.
        archives = (archive for archive in path.glob("*.zip") if read_release_info(archive))
        path = min(archives, key=lambda archive: archive.stat().st_size, default=path)
    tree = read_tree(path.name, path, progress)
    # What a draft says comes from its wheels and binaries. Logs and the like may well be changing.
    for name in tree.files if path.is_dir() else ():
        if name.endswith(".whl") or _BINARY.search(name):
            watch.add(path / name)
    if path.is_file() and not tree.is_archive and not _BINARY.search(path.name):
        raise InputError(f"{path} is not a folder, a wheel or an archive", "give the folder that holds it")
    if path.is_dir() and (unpacked := _unpacked_wheel(tree)):
        return Survey(path, (FoundWheel(unpacked, path),), {})
    found = _survey_tree(tree, path, progress)
    if path.is_dir() and recipe.resolve().is_relative_to(path.resolve()):
        found = replace(
            found, others=(*found.others, recipe.resolve().relative_to(path.resolve()).as_posix())
        )
    return found


def _survey_tree(tree: Tree, path: Path, progress: Progress) -> Survey:
    places = dict(tree.below(tree.tops[0], ""))
    useful = [name for name in places if not _NOT_PAYLOAD.match(name)]
    obstacles = _obstacles(tree, {name: places[name] for name in useful})
    useful = [name for name in useful if name not in obstacles]
    withheld = tuple(dict.fromkeys(obstacle.finding(tree.name) for obstacle in obstacles.values()))
    if withheld and not useful:
        hint = "give a folder that holds the files themselves"
        raise InputError(f"{path} holds only hidden files, credentials and links that lead out of it", hint)
    wheels = [name for name in useful if _is_own_wheel(name, places)]
    release = read_release_info(path) if path.is_dir() or path.suffix.lower() == ".zip" else None
    files = {name: tree.files[places[name]] for name in useful if name not in wheels}
    if not wheels and not files:
        raise InputError(f"{path} holds no files", "give a folder or zip with the files to ship, or a wheel")
    if not wheels and all(name.lower().endswith(".zip") for name in files):
        raise InputError(f"{path} holds only zips", f"give one of them, such as {next(iter(files))}")
    if tree.is_archive and MANIFEST_NAME in files and any(name.endswith(".zip") for name in files) and wheels:
        raise InputError(
            f"{path} is a build's whole output folder", "unpack it, and give the release zip in it"
        )
    found = tuple(_found(tree, places[name], path, progress) for name in wheels)
    _check_one_each(found, path)
    scanner = Scanner()
    scans = ((name, scanner.scan(name, content)) for name, content in files.items() if _BINARY.search(name))
    binaries = {name: scan.facts for name, scan in scans if scan.facts}
    others = tuple(name for name in places if name not in files)
    return Survey(path, found, files, others, binaries, release, tree.tops[0].rstrip("/"), withheld)


def _obstacles(tree: Tree, places: Mapping[str, str]) -> dict[str, Obstacle]:
    wildcards, obstacles = Wildcards(tree), {}
    for name, place in places.items():
        obstacle = wildcards.obstacle(place)
        if not obstacle:
            start = next(tree.files[place].chunks(), b"")
            obstacle = wildcards.secret(place, find_credential(place, start))
        if obstacle:
            obstacles[name] = obstacle
    return obstacles


def _is_own_wheel(name: str, places: Mapping[str, str]) -> bool:
    """One inside a Python package is that package's data."""
    is_data = "__init__.py" in places or f"{name.partition('/')[0]}/__init__.py" in places
    return name.endswith(".whl") and name.count("/") <= _DEEPEST_WHEEL and not is_data


def _found(tree: Tree, place: str, path: Path, progress: Progress) -> FoundWheel:
    filename = place.rpartition("/")[2]
    if not WheelName.of(filename).tags:
        raise misnamed(filename)
    progress.say(f"Reading {filename}")
    wheel = adopt_wheel(Origin(tree, place, tree.name), Scanner()).wheel
    if wheel.problems:
        raise InputError.from_findings(wheel.problems)
    if not wheel.own_file("METADATA"):
        raise InputError(
            f"{filename} has no METADATA, so it is not a wheel", "to draft from its files, unpack it"
        )
    if tree.is_archive:
        return FoundWheel(wheel, path, place)
    return FoundWheel(wheel, path / place if path.is_dir() else path)


def _unpacked_wheel(tree: Tree) -> Wheel | None:
    marks = [name for name in tree.files if re.fullmatch(r"[^/-]+-[^/-]+\.dist-info/WHEEL", name)]
    if len(marks) != 1:
        return None
    scanner = Scanner()
    files = (PlannedFile(name, data, scanner.scan(name, data), None, "") for name, data in tree.files.items())
    wheel = Wheel("", 0, tuple(file.as_member() for file in files))
    tags = [tag.split("-") for tag in wheel.headers("WHEEL").get("tag", ()) if tag.count("-") == 2]
    tag = "-".join(".".join(dict.fromkeys(part)) for part in zip(*tags, strict=True))
    return replace(wheel, filename=f"{marks[0].removesuffix('.dist-info/WHEEL')}-{tag}.whl") if tag else None


def _check_one_each(wheels: tuple[FoundWheel, ...], path: Path) -> None:
    for name, filenames in grouped((f.wheel.parts.project, f.wheel.filename) for f in wheels).items():
        if len(filenames) > 1:
            raise InputError(
                f"{path} has {len(filenames)} wheels of {name}: {', '.join(filenames)}",
                "a recipe is for one version, Python and platform: name one wheel, or move the others away",
            )
