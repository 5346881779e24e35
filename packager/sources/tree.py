"""A source's files, whatever they came in."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packager.cache import cached_folder
from packager.cache.entries import key_of
from packager.errors import InputError, suggest
from packager.files import write_chunks
from packager.progress import Progress
from packager.sources.content import Content, DiskFile
from packager.sources.listing import Listing, list_folder, list_search_path, list_zip_members
from packager.sources.tar import TAR_SUFFIXES, list_tar_members

_UNREADABLE_ARCHIVES = (".7z", ".rar", ".tar.zst", ".tzst", ".cab", ".msi")


@dataclass(frozen=True, eq=False)
class Tree:
    name: str
    """The source that first led to these files."""
    files: Mapping[str, Content]
    is_archive: bool = False
    links: Mapping[str, str] = field(default_factory=dict)
    """As a `Listing` has them."""

    @cached_property
    def tops(self) -> tuple[str, ...]:
        """The prefixes that a recipe's paths may start at, the likelier first.

        Archivers wrap their input in one folder, and unpacking the result leaves it there.
        """
        wrapper = next(iter(self.files), "").partition("/")[0] + "/"
        if not self.files or not all(path.startswith(wrapper) for path in self.files):
            return ("",)
        return (wrapper, "") if self.is_archive else ("", wrapper)

    def below(self, top: str, folder: str) -> Iterator[tuple[str, str]]:
        """Each file in `folder`, in any letter case: its path from there, and its path in the tree."""
        prefix = f"{top}{folder}/" if folder else top
        length, lowered = len(prefix), prefix.lower()
        return ((path[length:], path) for path in self.files if path[:length].lower() == lowered)

    def sha256(self, paths: Iterable[str]) -> str:
        """The hash of a listing like sha256sum's, in the order of the paths."""
        listing = hashlib.sha256()
        for path in sorted(paths):
            listing.update(f"{_sha256(self.files[path])}  {path}\n".encode(errors="surrogateescape"))
        return listing.hexdigest()


def read_tree(
    name: str, found: Path | Sequence[Path], progress: Progress, skip: Collection[Path] = ()
) -> Tree:
    if not isinstance(found, Path):
        return _sorted_tree(name, list_search_path(found))
    if found.is_dir():
        return _sorted_tree(name, list_folder(found, skip))
    lowered = found.name.lower()
    if lowered.endswith(_UNREADABLE_ARCHIVES):
        raise InputError(
            f"{found.name} is a kind of archive that packager cannot read", "unpack it, and give the folder"
        )
    if found.exists() and not found.is_file():
        raise InputError(f"{found} is a pipe or a device, which cannot be read twice", "save it to a file")
    # A URL may end in a version or in no name at all, so then the first bytes decide.
    with DiskFile(str(found), 0).open() as stream:
        head = stream.read(4) if not found.suffix[1:2].isalpha() else b""
    if lowered.endswith((".zip", ".whl", ".nupkg")) or head == b"PK\3\4":
        return _sorted_tree(name, list_zip_members(found), is_archive=True)
    if lowered.endswith(TAR_SUFFIXES) or head.startswith((b"\x1f\x8b", b"\xfd7zX", b"BZh")):
        return _sorted_tree(name, list_tar_members(found, progress), is_archive=True)
    return one_file_tree(name, found)


def one_file_tree(name: str, path: Path) -> Tree:
    return Tree(name, {path.name: DiskFile(str(path.absolute()), path.stat().st_size)})


def extract_member(tree: Tree, member: str) -> Path:
    """A copy on disk of one of the tree's files, such as a wheel in a zip."""
    spellings = {path.lower(): path for path in tree.files} | {path: path for path in tree.files}
    wanted = (spelling for top in tree.tops for spelling in (top + member, (top + member).lower()))
    if not (path := next(filter(None, map(spellings.get, wanted)), None)):
        raise InputError(f"it has no member {member}", suggest(member, list(tree.files)[:50], "members"))
    return copy_of(path.rpartition("/")[2], tree.files[path])


def cached_copy(name: str, sha256: str, chunks: Iterable[bytes]) -> Path:
    key = key_of(name, sha256)[:32]
    return cached_folder("unpacked", key, lambda to: write_chunks(to / name, chunks), checked=True) / name


def _sha256(content: Content) -> str:
    digest = hashlib.sha256()
    for chunk in content.chunks():
        digest.update(chunk)
    return digest.hexdigest()


def copy_of(name: str, content: Content) -> Path:
    return cached_copy(name, _sha256(content), content.chunks())


def _sorted_tree(name: str, files: Mapping[str, Content], *, is_archive: bool = False) -> Tree:
    links = files.links if isinstance(files, Listing) else {}
    return Tree(name, {path: files[path] for path in sorted(files)}, is_archive, links)
