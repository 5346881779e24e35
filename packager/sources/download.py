"""Downloads into the cache. A broken transfer is retried, and goes on where it stopped."""

import json
import re
import shutil
import time
from collections.abc import Collection
from email.utils import parsedate
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from packager.cache import cache_root, cached_folder
from packager.cache.entries import key_of
from packager.errors import InputError, MachineError
from packager.progress import Progress
from packager.sources.network import http_client, is_offline, require_network

if TYPE_CHECKING:
    import httpx

_WAITS = (0.5, 1.0, 2.0)
_LONGEST_WAIT = 60
_MOST_ATTEMPTS = 100
_TIMEOUT = 30
_EDITION = ".edition"  # No download's name starts with a dot.
_HEADERS = {b"Accept-Encoding": b"identity", b"Cache-Control": b"no-cache"}
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)


class _TransferError(Exception):
    """A fault that may pass."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait


def download(url: str, progress: Progress, *, sha256: str | None = None, refresh: bool = False) -> Path:
    """The cached file, if it has that hash or the server says that it is unchanged; else a new copy."""
    if not re.match(r"(?i)https?://[^/]", url):
        raise InputError(f"`{shown_url(url)}` is not an http or https URL")
    key, name = key_of(url)[:32], _file_name(url)
    # This outlives a failed or interrupted run, so that the next one can resume.
    unfinished = cache_root() / "downloads" / f"{key}.unfinished"

    def fill(folder: Path) -> None:
        require_network(shown_url(url))
        unfinished.mkdir(exist_ok=True)
        _fetch(url, name, unfinished, progress)
        (unfinished / "data").rename(folder / name)
        if (unfinished / _EDITION).is_file():
            (unfinished / _EDITION).rename(folder / _EDITION)
        shutil.rmtree(unfinished)

    def is_current(folder: Path, hashes: Collection[str]) -> bool:
        if is_offline():
            progress.say(f"Using the cached {name}, without asking whether it has changed")
            return True
        is_same = sha256 in hashes if sha256 else _is_unchanged(url, folder / _EDITION)
        if is_same:
            progress.say(f"Using the cached {name}")
        return is_same

    return cached_folder("downloads", key, fill, checked=True, refresh=refresh, is_current=is_current) / name


def _edition(response: "httpx.Response") -> dict[str, str]:
    """What tells this file from any other that the URL may give. Empty if the server sends no such thing."""
    headers = response.headers
    # Two files that a redirect leads to in turn may have the same tag or time.
    place = key_of(shown_url(str(response.url)))
    tag = headers.get("ETag", "")
    if tag and not tag.startswith("W/"):
        return {"place": place, "tag": tag}
    modified, now = (parsedate(headers.get(name)) for name in ("Last-Modified", "Date"))
    # A file that was written in this very second may be written again in it.
    if modified and now and modified < now:
        return {"place": place, "time": headers["Last-Modified"], "size": headers.get("Content-Length", "")}
    return {}


def _is_unchanged(url: str, edition_file: Path) -> bool:
    """It reads no body. Times are compared here, as If-Modified-Since would miss an older file put back."""
    import httpx

    known = json.loads(edition_file.read_bytes()) if edition_file.is_file() else {}
    if not known:
        return False
    headers = _HEADERS | ({b"If-None-Match": known["tag"].encode()} if "tag" in known else {})
    try:
        with (
            http_client(_TIMEOUT) as client,
            client.stream("GET", url, headers=headers, follow_redirects=True) as response,
        ):
            return response.status_code in (200, 304) and _edition(response) == known
    except httpx.HTTPError:
        return False  # The download will try again, and say what is wrong.


def shown_url(url: str) -> str:
    """Without the credentials and signed queries that must stay out of logs."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]


def _file_name(url: str) -> str:
    try:
        last = unquote(urlsplit(url).path.rpartition("/")[2])
    except ValueError as error:
        raise InputError(f"`{shown_url(url)}` is not a valid URL") from error
    return re.sub(r"[^\w.+!-]", "_", last)[-200:].strip(".") or "download"


def _fetch(url: str, name: str, folder: Path, progress: Progress) -> None:
    import httpx

    failures, most_bytes = 0, _size(folder)
    with http_client(_TIMEOUT) as client:
        for attempt in range(1, _MOST_ATTEMPTS + 1):
            try:
                _attempt(client, url, name, folder, progress)
                return
            except httpx.InvalidURL as error:
                raise InputError(f"`{shown_url(url)}` is not a valid URL") from error
            except (httpx.HTTPError, _TransferError) as error:
                reason = str(error) or type(error).__name__
                # A slow line that keeps getting further is not given up on.
                failures = 1 if _size(folder) > most_bytes else failures + 1
                most_bytes = max(most_bytes, _size(folder))
                if failures > len(_WAITS) or attempt == _MOST_ATTEMPTS:
                    hint = "if an earlier run downloaded it, --offline uses that copy"
                    raise MachineError(f"could not download {shown_url(url)}: {reason}", hint) from error
                wait = max(_WAITS[failures - 1], getattr(error, "wait", 0))
                progress.say(f"Downloading {name} failed ({reason}); trying again in {wait:g} s")
                time.sleep(wait)


def _attempt(client: "httpx.Client", url: str, name: str, folder: Path, progress: Progress) -> None:
    data, validator = folder / "data", folder / "validator"
    # Without a validator the rest could come from a newer file than the start did.
    known = validator.read_bytes() if validator.is_file() else b""
    start = _size(folder) if known else 0
    headers = _HEADERS | ({b"Range": b"bytes=%d-" % start, b"If-Range": known} if start else {})
    with client.stream("GET", url, headers=headers, follow_redirects=True) as response:
        status = response.status_code
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
        if status == 416 or (
            status == 206 and not (span and int(span[1]) == start and _validator(response) in (known, b""))
        ):
            validator.unlink(missing_ok=True)
            raise _TransferError("the server cannot resume")
        _raise_for(response, url)
        if status == 200:
            start = 0
            data.unlink(missing_ok=True)
            (folder / _EDITION).write_text(json.dumps(_edition(response)), encoding="ascii")
            validator.write_bytes(_validator(response))
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdigit() else None
        label = f"{'Resuming' if start else 'Downloading'} {name}"
        with data.open("ab") as stream, progress.task(label, total) as advance:
            advance(start)
            for chunk in response.iter_raw():
                stream.write(chunk)
                advance(len(chunk))
    if status == 206 and span and span[2] not in ("*", str(_size(folder))):
        raise _TransferError("the server sent only a part")


def _raise_for(response: "httpx.Response", url: str) -> None:
    reason = f"HTTP {response.status_code} {response.reason_phrase}"
    if response.status_code in _PASSING_STATUSES:
        asked = response.headers.get("Retry-After", "")
        raise _TransferError(reason, min(int(asked), _LONGEST_WAIT) if asked.isdigit() else 0)
    if response.status_code not in (200, 206):
        raise MachineError(f"could not download {shown_url(url)}: {reason}")


def _validator(response: "httpx.Response") -> bytes:
    tag = response.headers.get("ETag", "")
    return str(
        tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified", "")
    ).encode()


def _size(folder: Path) -> int:
    data = folder / "data"
    return data.stat().st_size if data.is_file() else 0
