"""The files of a binary package that lie outside its wheels, read from a zip or a folder."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from packager.audit.archive import read_members
from packager.audit.image import Member
from packager.audit.release import entry_path
from packager.files import CHUNK_BYTES, InputWatch, sha256_of
from packager.formats.credentials import find_credential
from packager.formats.facts import inspect_stream, is_inspected, is_shared_object_name
from packager.formats.limits import check_limits
from packager.formats.zipread import ZipEntry
from packager.progress import Progress
from packager.recipe.info import RELEASE_INFO_NAME

_OWN_FOLDERS = ("bin", "lib", "lib64", "wheels")
_MOST_LINK_HOPS = 40


def is_native_name(path: str) -> bool:
    folder, _, name = path.lower().rpartition("/")
    is_program = folder.rpartition("/")[2] == "bin" and "." not in name
    return is_program or name.endswith((".dll", ".exe", ".pyd", ".dylib")) or is_shared_object_name(name)


def is_litter(path: str) -> bool:
    """What macOS adds to a folder that it copies or zips."""
    return any(part.startswith("._") or part in ("__MACOSX", ".DS_Store") for part in path.split("/"))


def unwrapped(folder: Path) -> Path:
    """The package's own folder. Unpacking may have left it inside another."""
    inside = [path for path in folder.iterdir() if not is_litter(path.name)]
    if len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink():
        return folder if inside[0].name.lower() in _OWN_FOLDERS else unwrapped(inside[0])
    return folder


def has_binaries(root: Path, *, deep: bool) -> bool:
    """Unless `deep`, only where a package keeps them, and a project's builds do not."""
    folders = ("", *_OWN_FOLDERS[:-1])
    names = _files_in(root, None if deep else folders)
    return any(is_native_name(name) for name in names if deep or posixpath.dirname(name).lower() in folders)


def loose_in_folder(root: Path, watch: InputWatch, progress: Progress) -> list[Member]:
    sizes = {name: (root / name).stat().st_size for name in _files_in(root) if _is_loose(name)}
    check_limits(str(root), len(sizes), sum(sizes.values()))
    members = []
    with progress.task(f"Reading {root.resolve().name}", sum(sizes.values())) as advance:
        for name, size in sizes.items():
            watch.add(root / name)
            members.append(_read_file(root / name, name, size))
            advance(size)
    return members


def loose_in_zip(
    path: Path, label: str, files: Collection[ZipEntry], faults: dict[ZipEntry, str], progress: Progress
) -> dict[ZipEntry, Member]:
    """Adds to `faults` the members whose data is damaged."""
    wrapper = _wrapper(map(entry_path, files))
    names = {entry: entry_path(entry).removeprefix(wrapper) for entry in files}
    entries = [entry for entry, name in names.items() if _is_loose(name)]
    with progress.task(f"Reading {label}", sum(entry.size for entry in entries)) as advance:
        read = read_members(path, entries, faults, advance)
    members = {
        entry: replace(member, name=names[entry], is_executable=bool(entry.mode & 0o111))
        for entry, member in zip(entries, read, strict=True)
    }
    by_name = {member.name: member for member in members.values()}
    links = {
        member.name: posixpath.join(
            posixpath.dirname(member.name), member.read(1024).decode(errors="replace")
        )
        for entry, member in members.items()
        if entry.is_link
    }
    return {entry: _followed(member, links, by_name) for entry, member in members.items()}


def _followed(member: Member, links: dict[str, str], by_name: dict[str, Member]) -> Member:
    """`unzip` makes a link again, so it stands for its file. One that leads nowhere stays as text."""
    name = member.name
    for _ in range(_MOST_LINK_HOPS):
        if name not in links:
            return replace(by_name.get(name, member), name=member.name, is_link=name != member.name)
        name = posixpath.normpath(links[name])
    return member


def _is_loose(name: str) -> bool:
    return name != RELEASE_INFO_NAME and not name.lower().endswith(".whl") and not is_litter(name)


def _wrapper(paths: Iterable[str]) -> str:
    folders = [path.split("/")[:-1] for path in paths if not is_litter(path)]
    wrapper = ""
    for first, *others in zip(*folders, strict=False):
        if first.lower() in (*_OWN_FOLDERS, "", "..") or any(other != first for other in others):
            break
        wrapper += f"{first}/"
    return wrapper


def _files_in(root: Path, only: Collection[str] | None = None) -> Iterator[str]:
    """Not those of hidden folders and virtual environments, which people make in an unpacked release."""
    for place, folders, names in os.walk(root):
        if "pyvenv.cfg" in names:
            folders[:], names = [], []
        folders[:] = sorted(f for f in folders if f[0] != "." and (only is None or f.lower() in only))
        files = (Path(place, name) for name in sorted(names))
        paths = (file.relative_to(root).as_posix() for file in files if file.is_file())
        yield from (path for path in paths if not is_litter(path))


def _read_file(path: Path, name: str, size: int) -> Member:
    with path.open("rb") as stream:
        start = stream.read(CHUNK_BYTES)
        facts = inspect_stream(name, stream) if is_inspected(name, start[:64]) else None
    is_executable = None if os.name == "nt" else bool(path.stat().st_mode & 0o111)
    member = Member(name, size, sha256_of(path), facts, lambda: path.open("rb"), is_executable)
    return replace(member, is_link=path.is_symlink(), credential=find_credential(name, start))
