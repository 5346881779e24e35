"""Where packages come from: the recipe's indexes first, and then those of pip's own configuration."""

import ast
import re
import sys
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from packager.process import run_tool
from packager.sources.network import http_client

_SECTIONS_BY_PRECEDENCE = ("global", "download", ":env:")
_TIMEOUT = 30
_ABSENT_PROJECT = "packager-asks-for-no-such-project"


def pip_settings() -> dict[str, str]:
    listing = run_tool([sys.executable, "-m", "pip", "config", "list"], doing="read pip's configuration")
    entries = re.findall(r"^(\S+?)\.([\w-]+)=(.*)$", listing.stdout, re.MULTILINE)
    return {
        name: ast.literal_eval(value)
        for wanted in _SECTIONS_BY_PRECEDENCE
        for section, name, value in entries
        if section == wanted
    }


def with_password(index: str, settings: Mapping[str, str]) -> str:
    """A recipe holds no password, so it comes from an index on the same host in pip's configuration."""
    wanted = urlsplit(index)
    configured = f"{settings.get('index-url', '')} {settings.get('extra-index-url', '')}"
    for url in map(urlsplit, configured.split()):
        if (url.scheme, url.netloc.partition("@")[2]) == (wanted.scheme, wanted.netloc):
            return wanted._replace(netloc=url.netloc).geturl()
    return index


def is_open(url: str, projects: Iterable[str]) -> bool:
    """Whether an index gives its front page, or the page of one of those projects.

    If so, its 403 is no refusal of a password: S3 answers that for a page that it does not have.
    """
    pages = ("", *(f"{canonicalize_name(project)}/" for project in projects))
    return any(_read_page(url, page) is not None for page in pages)


def has_empty_page(url: str, project: str = _ABSENT_PROJECT) -> bool:
    """That is how some indexes say that they lack a project."""
    text = _read_page(url, f"{project}/")
    return text is not None and not re.search(r"(?i)<a\s", text)


def _read_page(url: str, page: str) -> str | None:
    import httpx

    try:
        with http_client(_TIMEOUT) as client:
            response = client.get(f"{url.rstrip('/')}/{page}", headers={"Accept": "text/html"})
    except httpx.HTTPError:
        return None
    return response.text if response.is_success else None
