"""Finds a library on this machine where its system's loader would, and says which place had it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from glob import glob
from pathlib import Path

from packager.assemble.scan import Scan, Scanner
from packager.audit.image import Container
from packager.audit.linux import is_musl_library
from packager.errors import InputError
from packager.formats.facts import FileFacts
from packager.sources.content import DiskFile

_GIVEN = "--search"

_Folder = tuple[Path, str]
"""A folder, and the place that named it."""


@dataclass(frozen=True, eq=False)
class Found:
    path: Path
    """As it was found, before any link is followed."""
    place: str
    scan: Scan
    handed_down: tuple[_Folder, ...]
    """The DT_RPATH of its importers, which serves its own needs too."""

    @property
    def content(self) -> DiskFile:
        return DiskFile(str(self.path), self.scan.size)


def split_list(words: Iterable[str]) -> list[str]:
    """Flags take lists as PATH has them, and with semicolons on any machine."""
    return [part for word in words for part in re.split(f"[;{os.pathsep}]", word) if part]


class Searcher:
    def __init__(self, given: Sequence[Path], environment: Mapping[str, str], scanner: Scanner) -> None:
        self._given = [(folder, _GIVEN) for folder in given]
        self._environment, self._scanner = environment, scanner
        self._listing = cache(_listing)
        self._scan = cache(self._read)
        self.passed_over: dict[str, Path] = {}
        """By the name that was wanted, a file that had it and did not suit."""

    def find(
        self, name: str, wheel: Container, importer: FileFacts | None, source: Found | None
    ) -> Found | None:
        """`name` may be a pattern. `source` is where the importer lies, if it is not in a wheel."""
        if wheel.machines:
            beside = [(source.path.parent, f"beside {source.path.name}")] if source else []
            return self._first(name, wheel, [*self._given, *beside, *self._listed("PATH")], ())
        run_path = tuple(_run_path(importer, source))
        is_handed_down = not importer or not importer.elf or importer.elf.passes_run_path
        inherited = source.handed_down if source else ()
        handed_down = (*run_path, *inherited) if is_handed_down else inherited
        folders = [
            *([(Path(name).parent, "its own path")] if name.startswith("/") else ()),
            *self._given,
            *(handed_down if is_handed_down else ()),
            *self._listed("AUDITWHEEL_LD_LIBRARY_PATH"),
            *self._listed("LD_LIBRARY_PATH"),
            *run_path,
            *([(source.path.parent, f"beside {source.path.name}")] if source else ()),
            *((Path(folder), "the system") for folder in self._system_folders),
        ]
        return self._first(name.rpartition("/")[2], wheel, folders, handed_down)

    def _first(
        self, name: str, wheel: Container, folders: list[_Folder], handed_down: tuple[_Folder, ...]
    ) -> Found | None:
        fold = str.lower if wheel.machines else str
        for folder, place in folders:
            names = self._listing(folder)
            matching = (
                n
                for n in names
                if fold(n) == fold(name) or ("*" in name and fnmatchcase(fold(n), fold(name)))
            )
            is_meant = place == _GIVEN and "*" not in name
            for path in (folder / match for match in matching):
                if not path.is_file():
                    if is_meant and not path.exists():
                        raise _unusable(path, place, "it is a link that leads nowhere")
                    continue
                scan = self._scan(path)
                if _suits(scan, wheel):
                    return Found(path, place, scan, handed_down)
                # A loader stops at a damaged file too. Text is usually a script for the linker.
                if scan.facts and scan.facts.problem and (is_meant or not scan.facts.is_text):
                    raise _unusable(path, place, scan.facts.problem)
                self.passed_over.setdefault(name, path)
        return None

    def _read(self, path: Path) -> Scan:
        return self._scanner.scan(path.name, DiskFile(str(path), path.stat().st_size))

    def _listed(self, variable: str) -> list[_Folder]:
        return [(Path(folder), variable) for folder in split_list([self._environment.get(variable, "")])]

    @cached_property
    def _system_folders(self) -> list[str]:
        """Those of other machines too, since a library must suit the wheel in any case."""
        configured = _configured("/etc/ld.so.conf", *glob("/etc/ld-musl-*.path"))
        usual = ("/lib64", "/usr/lib64", "/lib", "/usr/local/lib", "/usr/lib")
        others = (*glob("/usr/lib/*-linux-*"), *glob("/usr/*-linux-*/lib"))
        return list(dict.fromkeys((*configured, *usual, *sorted(others))))


def _unusable(path: Path, place: str, problem: str) -> InputError:
    return InputError(
        f"{path} ({place}) cannot be copied: {problem}",
        "build or fetch it again; to use another copy, put its folder first in --search",
    )


def _listing(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []  # Loaders pass over such a folder too.


def _run_path(importer: FileFacts | None, source: Found | None) -> Iterator[_Folder]:
    for entry in importer.elf.run_path if importer and importer.elf else ():
        if source:
            entry = entry.replace("${ORIGIN}", "$ORIGIN").replace(
                "$ORIGIN", str(source.path.absolute().parent)
            )
        if os.path.isabs(entry):
            yield Path(os.path.normpath(entry)), "the run path"


def _configured(*files: str, depth: int = 0) -> Iterator[str]:
    for file in filter(os.path.isfile, files if depth < 8 else ()):
        for line in os.fsdecode(Path(file).read_bytes()).splitlines():
            match line.partition("#")[0].split():
                case ["include", pattern]:
                    yield from _configured(*sorted(glob(str(Path(file).parent / pattern))), depth=depth + 1)
                case words:
                    yield from split_list(words)


def _suits(scan: Scan, wheel: Container) -> bool:
    pe, elf = (scan.facts.pe, scan.facts.elf) if scan.facts else (None, None)
    if wheel.machines:
        return bool(pe and (pe.machine in wheel.machines or not pe.is_native))
    if not elf or elf.machine not in wheel.linux_machines:
        return False
    if wheel.platforms[0].startswith("musllinux"):
        return "libc.so.6" not in elf.needed
    return not any(map(is_musl_library, elf.needed))
