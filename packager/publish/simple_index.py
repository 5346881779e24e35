"""A static package index in a folder. Its pages hold the yanks, so one that was made by hand lasts too."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from packaging.version import Version

from packager.errors import InputError
from packager.files import display_path, read_text, sha256_of
from packager.publish.folder_files import write_if_different
from packager.publish.index_pages import (
    MAX_PAGE_BYTES,
    Link,
    project_html,
    project_json,
    read_html,
    read_json,
    top_html,
    top_json,
)
from packager.wheelfile.metadata import read_headers
from packager.wheelfile.names import WheelName

Distribution = tuple[str, Version | None]

_HTML, _JSON = "index.html", "index.json"
_DISTRIBUTIONS = (".whl", ".tar.gz")


def project_of(filename: str) -> str:
    return WheelName.of(filename).project


def pages_of(simple: Path, projects: Iterable[str]) -> list[Path]:
    """Those that a change to these projects may write."""
    folders = (*(simple / name for name in sorted({*projects, *_projects(simple)})), simple)
    return [folder / page for folder in folders for page in (_JSON, _HTML)]


def read_links(folder: Path) -> list[Link]:
    """What a project's page lists. A file or a mark in either form counts, since the other may be cut."""
    html, json = folder / _HTML, folder / _JSON
    twins = read_json(read_text(json, MAX_PAGE_BYTES), display_path(json)) if json.is_file() else []
    links = {link.filename: link for link in twins}
    for link in read_html(read_text(html, MAX_PAGE_BYTES)) if html.is_file() else ():
        twin = links.get(link.filename, link)
        links[link.filename] = replace(link, yanked=twin.yanked) if link.yanked is None else link
    return list(links.values())


def is_listed(simple: Path, wheels: Iterable[str]) -> bool:
    """Whether the index has them all, and is one that has only the HTML form."""
    return (
        (simple / _HTML).is_file()
        and not any(simple.glob(f"*/{_JSON}"))
        and all(name in [link.filename for link in read_links(simple / project_of(name))] for name in wheels)
    )


def links_due(folder: Path, withdrawn: Mapping[Distribution, str], hashes: Mapping[str, str]) -> list[Link]:
    """What a project's page is to list: each file there, yanked if a page or `withdrawn` says so.

    A file that is not in `hashes` keeps the hash that it was published with, so that pip notices a change.
    """
    known = {link.filename: link for link in read_links(folder)}
    links = []
    for path in sorted(path for path in folder.glob("*") if path.name.endswith(_DISTRIBUTIONS)):
        link = known.get(path.name) or Link(path.name, "")
        sha256 = hashes.get(path.name) or link.sha256 or sha256_of(path)
        link = replace(link, url=quote(path.name), sha256=sha256)
        # Another Python's wheel of a yanked version must not bring that version back.
        marks = [other.yanked for other in known.values() if other.version == link.version]
        if path.name not in known and marks and None not in marks:
            link = replace(link, yanked=marks[0])
        if link.yanked is None:
            link = replace(link, yanked=withdrawn.get((folder.name, link.version)))
        if (metadata := path.with_name(f"{path.name}.metadata")).is_file():
            pythons = read_headers(metadata.read_bytes()).get("requires-python", [None])
            link = replace(link, requires_python=pythons[0], metadata_sha256=sha256_of(metadata))
        links.append(link)
    return links


def write_links(simple: Path, changed: Mapping[str, Sequence[Link]]) -> None:
    """Every other project keeps its HTML page, and gets the JSON form of it."""
    projects = sorted({*changed, *_projects(simple)})
    for name in projects:
        if name in changed:
            write_if_different(simple / name / _JSON, project_json(name, changed[name]))
            write_if_different(simple / name / _HTML, project_html(name, changed[name]))
        else:
            # Another project's damaged page must not hold up a yank.
            with suppress(InputError):
                write_if_different(simple / name / _JSON, project_json(name, read_links(simple / name)))
    if projects:
        write_if_different(simple / _JSON, top_json(projects))
        write_if_different(simple / _HTML, top_html(projects))


def _projects(simple: Path) -> list[str]:
    return [page.parent.name for page in simple.glob(f"*/{_HTML}")]
