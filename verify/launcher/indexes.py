"""A pip that asks the release's own indexes first, so that no other index can take their names.

pip has no option for that, so it runs in this script's process, and is told for each project where to look.
It still chooses the versions, and can go back on a choice.
"""

from __future__ import annotations

import importlib
import re
import runpy
import sys
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .child import THIS_SCRIPT
from .facts import Release, canonical_name
from .installation import required_name

PIP_FLAG = "--internal-pip"
_PAGE_HEADERS = {"Accept": "text/html", "Cache-Control": "max-age=0"}


def serve_pip(release: Release, program: Path, arguments: list[str]) -> None:
    """`program` is a `pip` folder in a wheel, or a script in such a folder. Exits with pip's status."""
    # Only for a moment, or pip would take the packages beside it for installed.
    sys.path.insert(0, str(program.parent if program.name == "pip" else program.parent.parent))
    importlib.import_module("pip")
    del sys.path[0]
    finder_class = importlib.import_module("pip._internal.index.package_finder").PackageFinder
    find_best = finder_class.find_best_candidate
    chooser: IndexChooser | None = None

    def find_on_its_index(finder: Any, project_name: str, *more: Any, **named: Any) -> Any:
        nonlocal chooser
        chooser = chooser or IndexChooser(release, finder._link_collector.session, list(finder.index_urls))
        # This stays until the next project, so what builds an sdist comes from the same place.
        finder.search_scope.index_urls[:] = chooser.indexes_for(canonical_name(project_name))
        return find_best(finder, project_name, *more, **named)

    finder_class.find_best_candidate = find_on_its_index
    sys.argv[1:] = arguments
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


class IndexChooser:
    def __init__(self, release: Release, session: Any, configured: list[str]) -> None:
        """`session` is pip's, with its proxy and certificates. `configured` are pip's own indexes."""
        self._release, self._session, self._configured = release, session, configured
        self._chosen: dict[str, list[str]] = {canonical_name(wheel.name): [] for wheel in release.wheels}
        self._pages: dict[str, Any] = {}

    def indexes_for(self, project: str) -> list[str]:
        """The first of the release's that has the project, or else pip's own."""
        if not self._configured:  # pip's configuration forbids indexes.
            return []
        if project not in self._chosen:
            own = next((index for index in self._release.indexes if self._has(index, project)), None)
            self._chosen[project] = [self._with_password(own)] if own else self._configured
        return self._chosen[project]

    def _has(self, index: str, project: str) -> bool:
        """An index that is down or refuses the password must not pass for one that lacks the project."""
        page = self._page(index, f"{project}/")
        if page.ok:
            return bool(re.search(r"(?i)<a\s", page.text))
        if page.status_code == 404 or (page.status_code == 403 and self._is_open(index)):
            return False
        message = f"{index} answers {page.status_code} for {project}; is its password in pip's configuration?"
        raise importlib.import_module("pip._internal.exceptions").InstallationError(message)

    def _is_open(self, index: str) -> bool:
        """If so, its 403 is no refusal of a password: S3 answers that for a page that it does not have."""
        projects = [*self._chosen, *_required_projects(self._release)]
        return any(self._page(index, path).ok for path in ("", *(f"{name}/" for name in projects)))

    def _page(self, index: str, path: str) -> Any:
        url = f"{self._with_password(index).rstrip('/')}/{path}"
        if url not in self._pages:
            self._pages[url] = self._session.get(url, headers=_PAGE_HEADERS)
        return self._pages[url]

    def _with_password(self, index: str) -> str:
        """That of an index on the same host in pip's configuration."""
        wanted = urlsplit(index)
        for url in map(urlsplit, self._configured):
            if (url.scheme, url.netloc.partition("@")[2]) == (wanted.scheme, wanted.netloc):
                return wanted._replace(netloc=url.netloc).geturl()
        return index


def _required_projects(release: Release) -> list[str]:
    """Those that the helpers and the wheels name."""
    requirements = list(release.helpers)
    for file in filter(Path.is_file, (THIS_SCRIPT.parent / wheel.file for wheel in release.wheels)):
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                if name.endswith(".dist-info/METADATA"):
                    metadata = archive.read(name).decode(errors="replace")
                    requirements += re.findall(r"(?m)^Requires-Dist:(.+)", metadata)
    return [required_name(requirement) for requirement in requirements]
