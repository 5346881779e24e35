"""Where a Linux binary's run path leads once it is installed."""

import posixpath
import re

from packager.audit.image import SITE_PACKAGES, InstalledFile
from packager.formats.elf import ElfFacts

_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(?=/|$)")
_ANY_PYTHON = re.compile(r"/lib(64)?/python3[.\dt]*(?=/|$)")
# Deep enough that `..` past the installation's root does not fold back into it.
_ROOT = "/*" * 16


def elf_of(file: InstalledFile) -> ElfFacts | None:
    return file.member.facts.elf if file.member.facts else None


def linux_folder(file: InstalledFile) -> str:
    """Its folder as Linux lays an environment out, for comparing with `search_folders`."""
    path = file.path
    if file.wheel.owner:
        path = re.sub(f"^{SITE_PACKAGES}/", "lib/python3/site-packages/", re.sub("^Scripts/", "bin/", path))
    return _normal(posixpath.dirname(f"{_ROOT}/{path}"))


def search_folders(file: InstalledFile) -> list[str]:
    """The entries of its run path that start at `$ORIGIN`. Others name folders of the builder's machine."""
    elf = elf_of(file)
    return [folder for entry in (elf.run_path if elf else ()) if (folder := from_origin(file, entry))]


def starts_at_origin(entry: str) -> bool:
    return bool(_ORIGIN.match(entry))


def from_origin(file: InstalledFile, path: str) -> str | None:
    origin = _ORIGIN.match(path)
    return _normal(linux_folder(file) + path[origin.end() :]) if origin else None


def run_path_between(importer: InstalledFile, library: InstalledFile) -> str:
    """The entry that would lead from one to the other."""
    return f"$ORIGIN/{posixpath.relpath(linux_folder(library), linux_folder(importer))}".removesuffix("/.")


def _normal(path: str) -> str:
    return _ANY_PYTHON.sub("/lib/python3", posixpath.normpath(path))
