"""Downloads into the cache. A broken transfer is retried, and goes on where it stopped."""

import re
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from packager.cache import cache_root, cached_folder
from packager.cache.entries import key_of
from packager.errors import InputError, MachineError
from packager.progress import Progress
from packager.sources.network import http_client, require_network

if TYPE_CHECKING:
    import httpx

_WAITS = (0.5, 1.0, 2.0)
_LONGEST_WAIT = 60
_MOST_ATTEMPTS = 100
_TIMEOUT = 30
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)


class _TransferError(Exception):
    """A fault that may pass."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait


def download(url: str, progress: Progress, *, version: str = "", refresh: bool = False) -> Path:
    """The cached file. A URL is fetched once for each `version`, unless `refresh` is set."""
    if not re.match(r"(?i)https?://[^/]", url):
        raise InputError(f"`{shown_url(url)}` is not an http or https URL")
    key, name = key_of(url, version)[:32], _file_name(url)
    # This outlives a failed or interrupted run, so that the next one can resume.
    unfinished = cache_root() / "downloads" / f"{key}.unfinished"
    fetched = False

    def fill(folder: Path) -> None:
        nonlocal fetched
        require_network(shown_url(url))
        unfinished.mkdir(exist_ok=True)
        _fetch(url, name, unfinished, progress)
        (unfinished / "data").rename(folder / name)
        shutil.rmtree(unfinished)
        fetched = True

    path = cached_folder("downloads", key, fill, checked=True, refresh=refresh) / name
    if not fetched:
        progress.say(f"Using the cached {name} (--refresh fetches it again)")
    return path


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
                    raise MachineError(f"could not download {shown_url(url)}: {reason}") from error
                wait = max(_WAITS[failures - 1], getattr(error, "wait", 0))
                progress.say(f"Downloading {name} failed ({reason}); trying again in {wait:g} s")
                time.sleep(wait)


def _attempt(client: "httpx.Client", url: str, name: str, folder: Path, progress: Progress) -> None:
    data, validator = folder / "data", folder / "validator"
    # Without a validator the rest could come from a newer file than the start did.
    known = validator.read_bytes() if validator.is_file() else b""
    start = _size(folder) if known else 0
    headers = {b"Accept-Encoding": b"identity"}
    headers |= {b"Range": b"bytes=%d-" % start, b"If-Range": known} if start else {}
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
