"""Follows imports, delay imports and forwarders to the libraries that a wheel must bring along."""

import posixpath
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from packager.assemble.plan import Origin, PlannedFile
from packager.assemble.scan import Scanner
from packager.audit.linux import is_supplied_on
from packager.audit.system import is_system_library, matches_any
from packager.formats.elf import ElfFacts
from packager.grouping import grouped
from packager.recipe.info import Policy
from packager.recipe.release import Search, WheelRecipe
from packager.sources.resolve import Sources

_Wheels = Sequence[tuple[WheelRecipe, list[PlannedFile]]]


class Vendor:
    """Looks only in a wheel's `search` folders: never on PATH, and never for what the machine supplies."""

    def __init__(self, policy: Policy, sources: Sources, scanner: Scanner, platform: str = "") -> None:
        self._policy, self._sources, self._scanner, self._platform = policy, sources, scanner, platform

    def closure(
        self,
        search: Search,
        folder: str,
        start: Iterable[PlannedFile],
        shipped: Mapping[str, PlannedFile | None],
        *,
        has_python: bool = True,
    ) -> list[PlannedFile]:
        """Copies, in `folder`, of the DLLs that `start` needs and that are not `shipped`, by lower-case name.

        The walk goes on through a shipped DLL, unless its value is None.
        """
        available: dict[str, list[Origin]] | None = None
        copies, seen, waiting = [], set(), deque(start)
        while waiting:
            importer = waiting.popleft()
            facts = importer.scan.facts
            for library in map(posixpath.basename, facts.needed if facts else ()):
                name = library.lower()
                spelling = library if facts and facts.elf else name
                if spelling in seen or self._is_external(name, has_python):
                    continue
                seen.add(spelling)
                if name in shipped:
                    waiting.extend(filter(None, [shipped[name]]))
                    continue
                # Listed only now, so that a source which nothing needs is not fetched.
                available = self._list(search) if available is None else available
                if copy := self._find(library, available, folder, importer):
                    copies.append(copy)
                    waiting.append(copy)
        return copies

    def _is_external(self, name: str, has_python: bool) -> bool:
        is_pythons = name.startswith(("python3", "vcruntime140"))
        supplied = (*self._policy.driver, *self._policy.dependency)
        if self._platform.startswith("musllinux"):
            return is_supplied_on(name, self._platform) or matches_any(name, supplied)
        return (is_system_library(name) and (has_python or not is_pythons)) or matches_any(name, supplied)

    def _list(self, search: Search) -> dict[str, list[Origin]]:
        available: dict[str, list[Origin]] = {}
        for source, folder in search:
            tree = self._sources.tree(source)
            for top in tree.tops:
                for relative, path in tree.below(top, folder):
                    if "/" not in relative:
                        available.setdefault(relative.lower(), []).append(Origin(tree, path, source))
        return available

    def _find(
        self, library: str, available: Mapping[str, list[Origin]], folder: str, importer: PlannedFile
    ) -> PlannedFile | None:
        named, wanted = available.get(library.lower(), []), _elf(importer)
        if not wanted:
            return (
                self._copy(named[0], folder, posixpath.basename(named[0].path), importer) if named else None
            )
        # Linux minds the case, and passes over a file for another machine. A zip may have lost the links.
        exact = [origin for origin in named if posixpath.basename(origin.path) == library]
        versions = (
            o for name, found in available.items() if name.startswith(f"{library.lower()}.") for o in found
        )
        for origin in (*exact, *versions):
            elf = _elf(copy := self._copy(origin, folder, library, importer))
            if elf and elf.machine == wanted.machine and (origin in exact or elf.soname == library):
                return copy
            # Another copy must not hide the damage, which the audit reports. Text may be a lost link.
            if (facts := copy.scan.facts) and facts.problem and not facts.is_text and origin in exact:
                return copy
        # The audit says what is wrong with it.
        return self._copy(exact[0], folder, library, importer) if exact else None

    def _copy(self, origin: Origin, folder: str, name: str, importer: PlannedFile) -> PlannedFile:
        path = posixpath.join(folder, name)
        scan = self._scanner.scan(path, origin.content)
        return PlannedFile(path, origin.content, scan, origin, f"imported by {importer.name}", importer.path)


def share_libraries(vendor: Vendor, wheels: _Wheels, adopted: Collection[str]) -> None:
    """Add each needed DLL, once and unchanged, to the first `vendor = "shared"` wheel that finds it.

    Once for each GPU, in the case of the wheels for one, since none of them can count on another's.
    """
    by_gpu = grouped((wheel.archs, (wheel, files)) for wheel, files in wheels)
    for_all = by_gpu.pop((), [])
    for_some = (name for own in by_gpu.values() for name in _libraries(own))
    _share(vendor, for_all, dict.fromkeys((*adopted, *for_some)))
    for own in by_gpu.values():
        _share(vendor, own, {**dict.fromkeys(adopted), **_libraries(for_all)})


def _libraries(wheels: _Wheels) -> dict[str, PlannedFile]:
    return {file.name.lower(): file for _, files in wheels for file in binaries(files)}


def _share(vendor: Vendor, wheels: _Wheels, others: Mapping[str, PlannedFile | None]) -> None:
    shipped = {**others, **_libraries(wheels)}
    # Every wheel first takes what its own files need, and only then what its siblings' DLLs still lack.
    for through_siblings in (False, True):
        for wheel, files in wheels:
            if wheel.table.vendor == "shared":
                copies = vendor.closure(
                    wheel.search,
                    wheel.folder,
                    binaries(files),
                    shipped if through_siblings else dict.fromkeys(shipped),
                )
                shipped |= {copy.name.lower(): copy for copy in copies}
                files += copies


def needs(file: PlannedFile) -> list[str]:
    return [name.lower() for name in file.scan.facts.needed] if file.scan.facts else []


def _elf(file: PlannedFile) -> ElfFacts | None:
    return file.scan.facts.elf if file.scan.facts else None


def binaries(files: Iterable[PlannedFile]) -> Iterator[PlannedFile]:
    return (file for file in files if file.scan.facts and file.scan.facts.kind in ("pe", "elf"))
