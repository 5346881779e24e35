"""Decides the names and run paths with which each Linux binary finds its libraries. It edits nothing."""

import hashlib
import re
from collections.abc import Iterator

from packager.assemble.wheels.build_folders import is_installed_software, without_build_folders
from packager.assemble.wheels.elf_edit import ElfEdit
from packager.assemble.wheels.linking import Linking, Place
from packager.assemble.wheels.linux_loads import loads_by_name, opens_libraries
from packager.audit.image import InstalledFile, InstallImage
from packager.audit.links import Link, LinkGraph, loadable_elves
from packager.audit.python_imports import is_extension_module
from packager.audit.registry import Registry
from packager.audit.rules.linux_reach import Luck, is_on_run_path
from packager.audit.run_paths import elf_of, from_origin, linux_folder, run_path_between, search_folders
from packager.audit.system import matches_any
from packager.audit.well_known import runtime_of
from packager.findings import Finding
from packager.formats.elf import ElfFacts
from packager.wheelfile.names import required_name

_SUFFIX = re.compile(r"(\.so(\.\w+)*)?$")
_VERSIONED_FOLDER = "/python3/site-packages"

_Route = tuple[Link, InstalledFile]
"""A need, and the file that is to answer it."""


def place_of(file: InstalledFile) -> Place:
    return file.own_wheel.filename, file.member.name


class Routes:
    def __init__(self, linking: Linking) -> None:
        image, self._policy = linking.image, linking.policy
        self._graph, self._luck = LinkGraph.of(image, linking.policy), Luck(image, linking.policy)
        self._elves = dict(loadable_elves(image))
        self._copies = {file for file in self._elves if place_of(file) in linking.copies}
        self._routes = {file: list(self._routes_from(file)) for file in self._elves}
        self._loaders = {
            to: link.importer for routes in self._routes.values() for link, to in routes if link.how == "load"
        }
        for loader, copy in loads_by_name(image, sorted(self._copies, key=place_of)):
            if _distance(loader, copy) != (True, True, True):
                self._loaders.setdefault(copy, loader)
                load = Link(loader, "load", copy.name, (), (copy,), is_external=False, is_dependency=False)
                self._routes.get(loader, []).append((load, copy))
        self._inits = [file for file in image.files if file.name == "__init__.py"]
        self._unimported = self._copies - {to for routes in self._routes.values() for _, to in routes}
        self.findings: list[Finding] = []
        self.stranded_scripts: dict[InstalledFile, None] = {}
        """Programs among a wheel's scripts that need a library in site-packages."""
        wanted = (file for file in self._elves if place_of(file) in linking.to_rename)
        self.names = {file: self._unique_name(file) for file in wanted if self._may_be_renamed(file)}
        self.edits = {file: edit for file, elf in self._elves.items() if (edit := self._edit(file, elf))}

    def _routes_from(self, file: InstalledFile) -> Iterator[_Route]:
        for link in self._graph.links_from(file):
            machine = self._elves[file].machine
            fitting = [other for other in link.suppliers if (elf := elf_of(other)) and elf.machine == machine]
            if link.is_external:
                fitting = [other for other in fitting if other in self._copies]
            elif link.is_misnamed:
                # Any other name was chosen to keep it apart from the library that this file is to get.
                fitting = [
                    other for other in fitting if other.name.startswith(link.library.rpartition("/")[2])
                ]
            if link.how == "import" and len(fitting) > 1:
                fitting = [min(fitting, key=lambda other: _distance(file, other))]
            yield from ((link, other) for other in fitting)

    def _may_be_renamed(self, file: InstalledFile) -> bool:
        if loader := self._loaders.get(file):
            message = f"a library keeps its name, because {loader.name} loads it by that name"
            hint = "another library of that name in the same process may be used in its place"
            self.findings.append(file.finding("library-unrenamed", "note", message, hint))
        return not loader

    def _unique_name(self, file: InstalledFile) -> str:
        """Two libraries of one name are taken for one, so the name covers all that loads with it."""
        below = [file]
        for current in below:
            found = (to for link, to in self._routes[current] if link.how == "import" and to in self._elves)
            below += [to for to in dict.fromkeys(found) if to not in below]
        hashes = " ".join([file.member.sha256, *sorted(other.member.sha256 for other in below[1:])])
        digest = hashlib.sha256(hashes.encode()).hexdigest()[:8]
        return _SUFFIX.sub(lambda suffix: f"-{digest}{suffix[0]}", file.name, count=1)

    def _edit(self, file: InstalledFile, elf: ElfFacts) -> ElfEdit | None:
        routes, searched = self._routes[file], search_folders(file)
        targets = [to for link, to in routes if not _is_reached_by_path(link) or to in self.names]
        # Nothing imports a copy that was asked for by name, so whatever can open one is led to it.
        opened = [to for to in self._copies_opened_by(file) if linux_folder(to) not in searched]
        if file not in self.names and not opened and all(self._is_found(*route) for route in routes):
            links = self._graph.links_from(file)
            return without_build_folders(elf, {link.library.lower() for link in links if link.suppliers})
        own = [entry for entry in elf.run_path if from_origin(file, entry)]
        added = [self._entry(file, to) for to in (*targets, *opened) if linux_folder(to) not in searched]
        # A copy has left the system's folders, where it could open its siblings by name.
        if file in self._copies and opens_libraries(file) and linux_folder(file) not in searched:
            added.append("$ORIGIN")
        run_path = dict.fromkeys((*own, *filter(None, added), *self._runtime_folders(file, elf)))
        needed = {
            link.library: self.names.get(to, to.name)
            for link, to in routes
            if link.how == "import" and to in targets
        }
        changed = tuple((old, new) for old, new in needed.items() if old != new)
        return ElfEdit(self.names.get(file), changed, tuple(run_path))

    def _copies_opened_by(self, file: InstalledFile) -> list[InstalledFile]:
        copies = [to for to in self._unimported if to.wheel is file.wheel and to is not file]
        return sorted(copies, key=place_of) if copies and opens_libraries(file) else []

    def _is_found(self, link: Link, library: InstalledFile) -> bool:
        importer = link.importer
        if library in self.names:
            return False
        if library in self._copies and "/" not in link.library:
            # The original is found first through LD_LIBRARY_PATH past a DT_RUNPATH, or by an earlier entry.
            elf, wanted = self._elves[importer], linux_folder(library)
            folders = (from_origin(importer, entry) for entry in elf.run_path)
            deciding = [folder for folder in folders if folder in (None, wanted)]
            if deciding or link.how == "load":
                return elf.passes_run_path and deciding[:1] == [wanted]
        if is_on_run_path(link) or matches_any(library.name, self._policy.preloaded):
            return True
        if "/" in link.library:
            return False
        if self._is_found_by_callers(importer, link, library, {importer}):
            return True
        if library in self._copies:
            return False
        # The packages above a module are imported before it, and may load its libraries.
        above = (init for init in self._inits if f"{importer.folder}/".startswith(f"{init.folder}/"))
        return Registry(InstallImage((), tuple(above))).offers(library) or not self._luck.severity(link)

    def _is_found_by_callers(
        self, file: InstalledFile, link: Link, library: InstalledFile, seen: set[InstalledFile]
    ) -> bool:
        """Whether every way to `file` has loaded the library, or hands down a DT_RPATH that leads to it."""
        inherits = self._elves[link.importer].passes_run_path and not link.is_misnamed

        def finds(caller: InstalledFile) -> bool:
            seen.add(caller)
            hands_down = inherits and self._elves[caller].passes_run_path
            imports = (other for other, to in self._routes[caller] if to is library and other.how == "import")
            return (
                (hands_down and linux_folder(library) in search_folders(caller))
                or any(map(is_on_run_path, imports))
                or self._is_found_by_callers(caller, link, library, seen)
            )

        callers = [caller for caller, step in self._graph.importers_of(file).items() if step is file]
        return bool(callers) and not is_extension_module(file) and all(c in seen or finds(c) for c in callers)

    def _entry(self, file: InstalledFile, library: InstalledFile) -> str | None:
        entry = run_path_between(file, library)
        if _VERSIONED_FOLDER not in entry:
            return entry
        if file.path.startswith("Scripts/") and self._elves[file].is_program:
            self.stranded_scripts[file] = None
            return None
        if python := re.search(r"-cp3\d+-cp3(\d+t?)m?-", file.own_wheel.filename):
            return entry.replace(_VERSIONED_FOLDER, f"/python3.{python[1]}/site-packages")
        message = (
            "a binary is installed outside site-packages and needs a library inside it\n"
            "the way there has Python's version in it, and the wheel is for several versions"
        )
        hint = "move the binary into the package, or build a wheel for each version of Python"
        self.findings.append(file.finding("dll-unreachable", "error", message, hint))
        return None

    def _runtime_folders(self, file: InstalledFile, elf: ElfFacts) -> list[str]:
        """Entries that name where a runtime is installed, if the user's machine is to supply it."""
        if elf.opens_libraries:  # Nothing tells which ones.
            return list(filter(is_installed_software, elf.run_path))
        lacking = (link.library for link in self._graph.links_from(file) if not link.suppliers)
        names = {runtime.name for runtime in map(runtime_of, lacking) if runtime}
        return [e for e in elf.run_path if any(re.match(f"/(opt|usr/local)/{name}", e) for name in names)]


def _distance(importer: InstalledFile, library: InstalledFile) -> tuple[bool, bool, bool]:
    """A wheel that is neither its own nor required may not be installed."""
    required = map(required_name, importer.own_wheel.metadata.get("requires-dist", ()))
    is_searched = linux_folder(library) in search_folders(importer)
    return not is_searched, library.wheel is not importer.wheel, library.wheel.name not in required


def _is_reached_by_path(link: Link) -> bool:
    return "/" in link.library and is_on_run_path(link)
