"""Where packages come from: the recipe's indexes first, and then those of pip's own configuration."""

import ast
import re
import sys
from collections.abc import Mapping
from urllib.parse import urlsplit

from packager.process import run_tool
from packager.sources.network import http_client

_SECTIONS_BY_PRECEDENCE = ("global", "download", ":env:")
_TIMEOUT = 30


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


def is_public(index: str) -> bool:
    """If so, its 403 is no refusal of a password: S3 answers that for a page that it does not have."""
    import httpx

    try:
        with http_client(_TIMEOUT) as client, client.stream("GET", f"{index.rstrip('/')}/") as response:
            return response.is_success
    except httpx.HTTPError:
        return False
