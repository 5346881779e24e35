"""Which Windows binary needs which, and which shipped file would answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from packager.audit.image import InstalledFile, InstallImage
from packager.audit.system import is_system_library, matches_any
from packager.formats.pe import PeFacts, Symbol
from packager.recipe.info import Policy

How = Literal["import", "delay", "forward", "load"]


@dataclass(frozen=True, slots=True, eq=False)
class Link:
    importer: InstalledFile
    how: How
    library: str
    """As the importer spells it; for a declared load, the patterns joined with `or`."""
    symbols: tuple[Symbol, ...]
    suppliers: tuple[InstalledFile, ...]
    """The shipped files that may answer, the nearest first."""
    is_external: bool
    """Whether Windows, CPython or the driver has it."""


class LinkGraph:
    def __init__(self, image: InstallImage, policy: Policy) -> None:
        self._image, self._policy = image, policy
        self.links = [link for file, pe in loadable_binaries(image) for link in self._links_of(file, pe)]
        self._importers: dict[InstalledFile, list[InstalledFile]] = {}
        for link in self.links:
            for supplier in link.suppliers if link.how == "load" else link.suppliers[:1]:
                self._importers.setdefault(supplier, []).append(link.importer)

    def importers_of(self, file: InstalledFile) -> dict[InstalledFile, InstalledFile]:
        """All that lead to `file`, nearest first, each with its next step towards it."""
        steps: dict[InstalledFile, InstalledFile] = {}
        queue = [file]
        for current in queue:
            for importer in self._importers.get(current, ()):
                if importer not in steps and importer is not file:
                    steps[importer] = current
                    queue.append(importer)
        return steps

    def chain_to(self, file: InstalledFile) -> list[InstalledFile]:
        """From a binary that nothing else loads down to `file`."""
        steps = self.importers_of(file)
        roots = (importer for importer in steps if importer not in self._importers)
        chain = [next(roots, next(reversed(steps), file))]
        while chain[-1] is not file:
            chain.append(steps[chain[-1]])
        return chain

    def _links_of(self, file: InstalledFile, pe: PeFacts) -> Iterator[Link]:
        wanted: dict[tuple[How, str], tuple[str, list[Symbol]]] = {}
        for entry in pe.imports:
            key: tuple[How, str] = ("delay" if entry.delayed else "import", entry.library.lower())
            wanted.setdefault(key, (entry.library, []))[1].extend(entry.symbols)
        for forwarder in pe.forwarders:
            key = ("forward", forwarder.library.lower())
            wanted.setdefault(key, (forwarder.library, []))[1].append(forwarder.symbol)
        for (how, name), (library, symbols) in wanted.items():
            suppliers = _nearest_first(file, self._image.binaries.get(name, []))
            yield Link(file, how, library, tuple(symbols), suppliers, self._is_external(name))
        for binary in self._policy.binaries:
            if matches_any(file.name, [binary.name]):
                for load in binary.loads:
                    yield self._declared_load(file, (load,) if isinstance(load, str) else load)

    def _declared_load(self, file: InstalledFile, patterns: tuple[str, ...]) -> Link:
        shipped = [
            other
            for name, files in self._image.binaries.items()
            if matches_any(name, patterns)
            for other in files
            if other is not file
        ]
        is_external = any(map(self._is_external, patterns)) or any(
            matches_any(name, patterns) for name in self._policy.driver
        )
        return Link(file, "load", " or ".join(patterns), (), _nearest_first(file, shipped), is_external)

    def _is_external(self, name: str) -> bool:
        return is_system_library(name) or matches_any(name, self._policy.driver)


def loadable_binaries(image: InstallImage) -> Iterator[tuple[InstalledFile, PeFacts]]:
    """The native Windows binaries, but not those for another machine, whose imports would only add noise."""
    if image.is_for_windows:
        for file, facts in image.inspected:
            if facts.pe and facts.pe.is_native and fits_machine(file, facts.pe):
                yield file, facts.pe


def fits_machine(file: InstalledFile, pe: PeFacts) -> bool:
    return not file.wheel.machines or pe.machine in file.wheel.machines


def pe_of(file: InstalledFile) -> PeFacts | None:
    return file.member.facts.pe if file.member.facts else None


def _nearest_first(importer: InstalledFile, files: list[InstalledFile]) -> tuple[InstalledFile, ...]:
    if len(files) > 1:
        folder = importer.folder
        files = sorted(files, key=lambda file: (file.folder != folder, file.wheel is not importer.wheel))
    return tuple(files)
