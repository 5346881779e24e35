"""A source's files, whatever they came in."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packager.progress import Progress
from packager.sources.content import Content, DiskFile
from packager.sources.listing import list_folder, list_search_path, list_zip_members
from packager.sources.tar import TAR_SUFFIXES, list_tar_members


@dataclass(frozen=True, eq=False)
class Tree:
    name: str
    """The source that first led to these files."""
    files: Mapping[str, Content]
    is_archive: bool = False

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


def read_tree(
    name: str, found: Path | Sequence[Path], progress: Progress, skip: Collection[Path] = ()
) -> Tree:
    if not isinstance(found, Path):
        return _sorted_tree(name, list_search_path(found))
    if found.is_dir():
        return _sorted_tree(name, list_folder(found, skip))
    # A URL need not end in the archive's name, so the first bytes count as well.
    with DiskFile(str(found), 0).open() as stream:
        head = stream.read(4) if not found.suffix else b""
    lowered = found.name.lower()
    if lowered.endswith((".zip", ".whl", ".nupkg")) or head == b"PK\3\4":
        return _sorted_tree(name, list_zip_members(found), is_archive=True)
    if lowered.endswith(TAR_SUFFIXES) or head.startswith((b"\x1f\x8b", b"\xfd7zX", b"BZh")):
        return _sorted_tree(name, list_tar_members(found, progress), is_archive=True)
    return one_file_tree(name, found)


def one_file_tree(name: str, path: Path) -> Tree:
    return Tree(name, {path.name: DiskFile(str(path.absolute()), path.stat().st_size)})


def _sorted_tree(name: str, files: Mapping[str, Content], *, is_archive: bool = False) -> Tree:
    return Tree(name, {path: files[path] for path in sorted(files)}, is_archive)
