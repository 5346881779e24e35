"""Lists the files of a folder or an archive, under their relative paths with forward slashes."""

import os
import posixpath
import re
import sys
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path

from packager.errors import InputError
from packager.formats.layout import header_faults, limited_entries
from packager.formats.limits import check_limits
from packager.formats.view import FormatError
from packager.sources.content import Content, DiskFile, ZipMember, read_content

OUTSIDE = ".."

_LITTER = re.compile(r"/(__MACOSX/|\._[^/]*$|(\.DS_Store|Thumbs\.db|desktop\.ini)$)", re.IGNORECASE)
_MOST_LINK_HOPS = 16
_LONGEST_LINK = 4096


class Listing(dict[str, Content]):
    """Files by their paths, those behind links too."""

    def __init__(self, files: Iterable[tuple[str, Content]], links: Mapping[str, str]) -> None:
        super().__init__(files)
        self.links = links
        """Where in the source each link leads, or OUTSIDE. An archive has no files for the latter."""


def list_folder(folder: Path, skip: Collection[Path] = ()) -> Listing:
    """The files and folders in `skip`, such as the build's own output, are left out."""
    skipped, top = frozenset(os.path.realpath(path) for path in skip), os.path.realpath(folder)
    start = os.path.join(top, "")
    links: dict[str, str] = {}
    sizes = _walk(top, "", skipped | {top}, (top,), links)
    files = ((name, DiskFile(name, size, top=start)) for name, size in sizes)
    return Listing(((n, file) for n, file in files if file.path not in skipped and not _is_litter(n)), links)


def list_search_path(folders: Iterable[Path]) -> dict[str, Content]:
    """The files directly in each folder. Of two with one name the first wins, as with a linker."""
    files: dict[str, tuple[str, Content]] = {}
    for folder in folders:
        for entry in _entries(str(folder.absolute())):
            if entry.is_file():
                files.setdefault(entry.name.lower(), (entry.name, DiskFile(entry.path, entry.stat().st_size)))
    return dict(files.values())


def list_zip_members(path: Path) -> Listing:
    try:
        entries = limited_entries(path, str(path))
        # A name has no CRC, so only its second copy shows damage. Sizes are checked as members are read.
        for entry, fault in header_faults(path, entries, sizes=False):
            raise FormatError(f"{entry.name}: {fault}")
    except FormatError as error:
        raise InputError(f"{path} is not a usable zip: {error}{describe_start(path)}") from error
    files: dict[str, Content] = {}
    links = {}
    for entry in entries:
        name = member_path(entry.name, path)
        if name is None:
            continue
        if name in files or name in links:
            raise InputError(f"{path} holds {name} twice", "make the archive again")
        if entry.is_link and entry.size <= _LONGEST_LINK:
            target = read_content(ZipMember(path, entry)).decode(errors="replace")
            links[name] = posixpath.join(posixpath.dirname(name), target)
        else:
            files[name] = ZipMember(path, entry)
    return with_links(path, files, links)


def member_path(name: str, archive: Path) -> str | None:
    """The path of an archive's member, or None for folders and for what file managers leave behind."""
    path = name.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise InputError(f"{archive} holds {name}, which leads out of the archive", "make the archive again")
    return None if path.endswith("/") or not parts or _is_litter(path) else "/".join(parts)


def with_links(archive: Path, files: dict[str, Content], links: Mapping[str, str]) -> Listing:
    """Add each link as a copy of its file or folder."""
    targets = {name: _followed(target, links) for name, target in links.items()}
    files |= {name: files[target] for name, target in targets.items() if target in files}
    # A link back to a folder above would never end.
    folders = {
        n: f"{t}/" for n, t in targets.items() if n not in files and not n.startswith(f"{t}/") and t != "."
    }
    paths = sorted(files) if folders else []
    for name, folder in folders.items():
        inside = paths[bisect_left(paths, folder) : bisect_left(paths, folder + chr(sys.maxunicode))]
        files |= {f"{name}/{path.removeprefix(folder)}": files[path] for path in inside}
        check_limits(str(archive), len(files), 0)
        copied = (path for path in inside if path in targets)
        targets |= {f"{name}/{path.removeprefix(folder)}": targets[path] for path in copied}
        if not inside:
            targets[name] = OUTSIDE
    return Listing(files.items(), targets)


def folders_of(path: str) -> list[str]:
    """The outermost first."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def _is_litter(path: str) -> bool:
    return bool(_LITTER.search(f"/{path}"))


def _followed(path: str, links: Mapping[str, str]) -> str:
    for _ in range(_MOST_LINK_HOPS):
        path = posixpath.normpath(path)
        starts = accumulate(path.split("/"), lambda start, part: f"{start}/{part}")
        if not (link := next((start for start in starts if start in links), None)):
            break
        path = links[link] + path.removeprefix(link)
    return path


def describe_start(path: Path) -> str:
    """Words to append when a file that should be an archive is one of the usual impostors."""
    with path.open("rb") as stream:
        head = stream.read(256).lstrip(b"\xef\xbb\xbf \t\r\n")
    looks = {
        b"<": "a web page",
        b"version https://git-lfs": "a Git LFS pointer",
        b"PK\3\4": "cut short or damaged",
    }
    look = next((look for start, look in looks.items() if head.startswith(start)), None if head else "empty")
    return f" (it is {look})" if look else ""


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot list {folder}: {error.strerror}") from error


def _walk(
    folder: str, prefix: str, closed: frozenset[str], tops: tuple[str, ...], links: dict[str, str]
) -> Iterator[tuple[str, int]]:
    """Each file's name and size. Adds to `links`. `tops` are the source, and where links have left it for."""
    for entry in _entries(folder):
        name = prefix + entry.name
        if entry.is_symlink() and not os.path.exists(entry):
            # A broken link stays listed, so that shipping it is an error and not a silent gap.
            yield name, 0
        elif entry.is_dir():
            real = os.path.realpath(entry)
            # A link back to a folder above would never end.
            if real in closed:
                continue
            # Python does not count Windows' junctions as links.
            if real != os.path.join(os.path.realpath(folder), entry.name):
                links[name] = _place_in(tops, real)
            inner_tops = (*tops, real) if links.get(name) == OUTSIDE else tops
            yield from _walk(entry.path, f"{name}/", closed | {real}, inner_tops, links)
        elif entry.is_file():
            if entry.is_symlink():
                links[name] = _place_in(tops, os.path.realpath(entry))
            yield name, entry.stat().st_size


def _place_in(tops: Iterable[str], real: str) -> str:
    path = Path(real)
    return next((path.relative_to(top).as_posix() for top in tops if path.is_relative_to(top)), OUTSIDE)
