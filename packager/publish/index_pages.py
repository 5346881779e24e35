"""A package index's pages, read and written in both forms: HTML (PEP 503) and JSON (PEP 691)."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from html import escape
from html.parser import HTMLParser
from urllib.parse import quote, unquote

from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from packager.errors import InputError
from packager.recipe.strict import parse_stored
from packager.wheelfile.names import WheelName

MAX_PAGE_BYTES = 64 << 20
JSON_TYPE = "application/vnd.pypi.simple.v1+json"

_META = {"api-version": "1.0"}


@dataclass(frozen=True)
class Link:
    filename: str
    url: str
    sha256: str | None = None
    requires_python: str | None = None
    metadata_sha256: str | None = None
    yanked: str | None = None
    """The reason, which may be empty (PEP 592)."""
    uploaded: datetime | None = None

    @property
    def version(self) -> Version | None:
        with suppress(InvalidSdistFilename):
            return parse_sdist_filename(self.filename)[1]
        return WheelName.of(self.filename).parsed_version


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[dict[str, str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append({name: value or "" for name, value in attrs})


def read_html(text: str) -> list[Link]:
    (anchors := _Anchors()).feed(text)
    links = []
    for anchor in anchors.found:
        url, _, digest = anchor.get("href", "").partition("#")
        links.append(
            Link(
                unquote(url.partition("?")[0].rpartition("/")[2]),
                url,
                _sha256(digest),
                anchor.get("data-requires-python"),
                _sha256(anchor.get("data-core-metadata", "")),
                anchor.get("data-yanked"),
            )
        )
    return [link for link in links if link.filename]


def read_json(text: str, label: str) -> list[Link]:
    hint = "mend it, or remove it if its HTML twin has all the marks"
    try:
        return [
            Link(
                str(file["filename"]),
                str(file["url"]),
                file["hashes"].get("sha256"),
                yanked={True: ""}.get(mark, str(mark)) if (mark := file.get("yanked")) else None,
                uploaded=datetime.fromisoformat(time) if (time := file.get("upload-time")) else None,
            )
            for file in parse_stored(text, label, hint)["files"]
        ]
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{label} is no page of a package index", hint) from error


def project_html(project: str, links: Iterable[Link]) -> bytes:
    return _html(f"Links for {project}", map(_anchor, links))


def project_json(project: str, links: Iterable[Link]) -> bytes:
    return _json({"name": project, "files": list(map(_entry, links))})


def top_html(projects: Sequence[str]) -> bytes:
    return _html("Simple index", (f'<a href="{quote(name)}/">{escape(name)}</a>' for name in projects))


def top_json(projects: Sequence[str]) -> bytes:
    return _json({"projects": [{"name": name} for name in projects]})


def _sha256(digest: str) -> str | None:
    kind, _, value = digest.partition("=")
    return value.lower() if kind == "sha256" else None


def _anchor(link: Link) -> str:
    metadata = link.metadata_sha256 and f"sha256={link.metadata_sha256}"
    attributes = {
        "href": link.url + (f"#sha256={link.sha256}" if link.sha256 else ""),
        "data-requires-python": link.requires_python,
        # PEP 714 renamed the attribute, and older installers know only the first name.
        "data-dist-info-metadata": metadata,
        "data-core-metadata": metadata,
        "data-yanked": link.yanked,
    }
    written = " ".join(f'{name}="{escape(text)}"' for name, text in attributes.items() if text is not None)
    return f"<a {written}>{escape(link.filename)}</a>"


def _entry(link: Link) -> dict[str, object]:
    """Only under PEP 714's name: the first one crashes some versions of pip."""
    optional = {
        "requires-python": link.requires_python,
        "core-metadata": link.metadata_sha256 and {"sha256": link.metadata_sha256},
        "yanked": link.yanked is not None and (link.yanked or True),
    }
    hashes = {"sha256": link.sha256} if link.sha256 else {}
    return {"filename": link.filename, "url": link.url, "hashes": hashes} | {
        key: value for key, value in optional.items() if value
    }


def _html(title: str, anchors: Iterable[str]) -> bytes:
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="pypi:repository-version" content="1.0">',
        f"<title>{escape(title)}</title>\n</head>\n<body>",
        *(f"{anchor}<br>" for anchor in anchors),
        "</body>\n</html>\n",
    ]
    # A server may name no charset, and pip then reads the page as it likes.
    return "\n".join(lines).encode("ascii", "xmlcharrefreplace")


def _json(fields: dict[str, object]) -> bytes:
    return json.dumps({"meta": _META, **fields}, indent=1).encode() + b"\n"
