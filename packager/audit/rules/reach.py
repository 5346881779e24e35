"""DLLs that are shipped where the loader will not look."""

import posixpath
from collections.abc import Iterator
from functools import cache

from packager.audit.image import SITE_PACKAGES, InstalledFile, InstallImage
from packager.audit.links import Link, LinkGraph
from packager.audit.python_paths import LoaderCalls, loader_calls
from packager.audit.rule import Rule
from packager.audit.system import matches_any
from packager.audit.wording import listed
from packager.findings import Finding
from packager.plugins import hookimpl
from packager.recipe.info import Policy

_LARGEST_SOURCE = 1 << 20


@hookimpl
def packager_audit_rules() -> list[Rule]:
    return [Rule("reach", _check)]


def _check(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    graph = LinkGraph(image, policy)
    registry = _Registry(image)
    is_registered = cache(registry.offers)
    causes: dict[InstalledFile, list[InstalledFile]] = {}
    for link in graph.links:
        if not link.suppliers or link.is_external or _is_near(link, policy):
            continue
        if not any(map(is_registered, link.suppliers)) and not _is_found_by_caller(link, graph):
            causes.setdefault(link.suppliers[0], []).append(link.importer)
    for supplier, importers in causes.items():
        message = (
            f"{supplier.name} is in {supplier.wheel.name}: {supplier.member.name}, where "
            f"{listed((file.name for file in importers), 3)} will not find it"
        )
        hint = (
            "put them in one folder, call os.add_dll_directory for it in the package's __init__.py,\n"
            "or list it as `preloaded` in the recipe"
        )
        yield from (file.finding("dll-unreachable", "warning", message, hint) for file in importers)


def _is_near(link: Link, policy: Policy) -> bool:
    return any(
        file.folder == link.importer.folder
        or file.folder.endswith(".libs")
        or matches_any(file.name, policy.preloaded)
        for file in link.suppliers
    )


def _is_found_by_caller(link: Link, graph: LinkGraph) -> bool:
    """Windows searches the folder of the DLL that a load began with, for all of that load's imports."""
    folders = {file.folder for file in link.suppliers}
    return any(file.folder in folders for file in graph.importers_of(link.importer))


class _Registry:
    """What the Python files do for the loader. They are read only until one of them answers."""

    def __init__(self, image: InstallImage) -> None:
        self._image = image
        self._unread: Iterator[InstalledFile] | None = None
        self._read: list[tuple[InstalledFile, LoaderCalls]] = []

    def offers(self, library: InstalledFile) -> bool:
        if any(_offers(source, calls, library) for source, calls in self._read):
            return True
        if self._unread is None:
            sources = (file for file in self._image.files if file.path.endswith((".py", ".pth")))
            self._unread = iter(sorted(sources, key=lambda f: (f.path.count("/"), f.name != "__init__.py")))
        for source in self._unread:
            calls = loader_calls(source.member.read(_LARGEST_SOURCE), source.path)
            if calls.folders or calls.libraries or calls.words:
                self._read.append((source, calls))
                if _offers(source, calls, library):
                    return True
        return False


def _offers(source: InstalledFile, calls: LoaderCalls, library: InstalledFile) -> bool:
    if library.folder in calls.folders or library.name.lower() in calls.libraries | calls.words:
        return True
    if not calls.words:
        return False
    # The path was beyond us. Take it to be this one if the file names each step from itself to the DLL.
    common = posixpath.commonpath([f"/{source.folder}", f"/{library.folder}"])
    steps = set(f"/{library.folder}"[len(common) :].split("/")) - {"", *SITE_PACKAGES.lower().split("/")[1:]}
    return steps <= calls.words and (bool(steps) or source.folder == library.folder)
