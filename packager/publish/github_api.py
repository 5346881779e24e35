"""Requests to GitHub's REST API: paging, rate limits, and a token that goes to no other host."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import httpx

from packager.errors import InputError, MachineError
from packager.progress import Progress

_DEFAULT_API = "https://api.github.com"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LONGEST_WAIT = 15 * 60
_MOST_TRIES = 6
_MOST_PAGES = 1000
_SECONDARY_LIMIT_WAIT = 60
_WAITS = (2.0, 8.0, 30.0)
_IMMUTABLE = "the repository has immutable releases, whose files and tags are final: use a new version"
_Result = TypeVar("_Result")
_HINTS = {
    401: "GITHUB_TOKEN is wrong or has expired",
    403: "the token needs write access to the repository's contents",
    404: "check OWNER/REPO, and that the token has write access to its contents",
}


class PassingError(MachineError):
    """The request may or may not have taken effect, and trying again may work."""


class RefusedError(MachineError):
    """403 or 404, either of which GitHub gives to a token that lacks a permission."""


class ListCutError(MachineError):
    """GitHub lists only the newest thousand releases, though its last page still links to a next one."""


def with_retries(work: Callable[[], _Result], progress: Progress) -> _Result:
    """`work` must look at what GitHub has before it changes anything."""
    waits = iter(_WAITS)
    while True:
        try:
            return work()
        except PassingError as error:
            if (wait := next(waits, None)) is None:
                raise MachineError(error.message, "publish again; it goes on where it stopped") from error
            progress.say(f"{error.message}; trying again in {wait:g} s")
            time.sleep(wait)


class GitHubApi:
    def __init__(self, client: httpx.Client, progress: Progress) -> None:
        self._client, self._progress = client, progress
        self._token = _token()
        self.root = os.environ.get("GITHUB_API_URL", "").rstrip("/") or _DEFAULT_API
        try:
            api = httpx.URL(self.root)
        except httpx.InvalidURL:
            raise InputError("GITHUB_API_URL is not a valid URL", f"write it like {_DEFAULT_API}") from None
        if api.scheme != "https" and not (api.scheme == "http" and api.host in _LOOPBACK):
            raise InputError("GITHUB_API_URL is not an https URL", "the token must not travel in the clear")
        # Assets go to uploads.github.com, or its twin on an Enterprise host.
        hosts = {api.host, f"uploads.{api.host.removeprefix('api.')}"}
        self._trusted = {(api.scheme, host, api.port) for host in hosts}

    def call(self, method: str, url: str, **options: Any) -> Any:
        response = self._send(method, url, **options)
        return _json(response) if response.content else None

    def upload(self, url: str, name: str, size: int, chunks: Callable[[], Iterator[bytes]]) -> Any:
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        # GitHub may rewrite the name; the label keeps it.
        address = str(httpx.URL(url.partition("{")[0], params={"name": name, "label": name}))
        return self.call("POST", address, headers=headers, chunks=chunks)

    def pages(self, url: str) -> Iterator[Any]:
        following: str | None = f"{url}?per_page=100"
        for _ in range(_MOST_PAGES):
            if not following:
                return
            response = self._send("GET", following)
            yield from _json(response)
            following = response.links.get("next", {}).get("url")
        raise MachineError(f"GitHub's list has more than {_MOST_PAGES} pages")

    def download_hash(self, url: str) -> str:
        digest = hashlib.sha256()
        self._send("GET", url, headers={"Accept": "application/octet-stream"}, sink=digest.update)
        return digest.hexdigest()

    def download(self, url: str, path: Path) -> None:
        with path.open("wb") as stream:
            self._send("GET", url, headers={"Accept": "application/octet-stream"}, sink=stream.write)

    def _send(self, method: str, url: str, **options: Any) -> httpx.Response:
        for attempt in range(_MOST_TRIES):
            response = self._send_once(method, httpx.URL(url), **options)
            if response.is_success:
                return response
            if response.has_redirect_location:
                url = str(response.url.join(response.headers["Location"]))
            elif (wait := _rate_limit_wait(response, attempt)) is None:
                break
            elif wait > _LONGEST_WAIT:
                raise MachineError(
                    f"GitHub's rate limit ends in {wait / 60:.0f} minutes", "publish again then"
                )
            else:
                self._progress.say(f"GitHub's rate limit is reached; waiting {wait:.0f} s")
                time.sleep(wait)
        message = (
            f"GitHub answered {response.status_code} to {method} {response.url.path}: {response.text[:300]}"
        )
        if response.status_code == 422 and "only the first" in response.text.lower():
            raise ListCutError(message)
        # A name that is taken is left over from a request whose answer was lost.
        may_pass = response.is_server_error or "already_exists" in response.text
        kind = (
            PassingError if may_pass else RefusedError if response.status_code in (403, 404) else MachineError
        )
        hint = _IMMUTABLE if "immutable release" in response.text else _HINTS.get(response.status_code, "")
        raise kind(self._scrubbed(message), hint)

    def _send_once(
        self,
        method: str,
        url: httpx.URL,
        *,
        headers: dict[str, str] | None = None,
        json: object = None,
        chunks: Callable[[], Iterator[bytes]] | None = None,
        sink: Callable[[bytes], object] | None = None,
    ) -> httpx.Response:
        sent = {"Accept": "application/vnd.github+json", **(headers or {})}
        if (url.scheme, url.host, url.port) in self._trusted:
            sent |= {"Authorization": f"Bearer {self._token}", "X-GitHub-Api-Version": "2022-11-28"}
        elif not sink:  # Only a download is served from elsewhere, and needs no token there.
            raise MachineError(
                f"GitHub's answer leads to {url.netloc.decode()}, which is not trusted with the token"
            )
        try:
            with self._client.stream(
                method, url, headers=sent, json=json, content=chunks() if chunks else None
            ) as response:
                if sink and response.is_success:
                    for chunk in response.iter_bytes():
                        sink(chunk)
                else:
                    response.read()
        except httpx.HTTPError as error:
            raise PassingError(
                self._scrubbed(f"{url.host} did not answer: {str(error) or type(error).__name__}")
            ) from None
        return response

    def _scrubbed(self, text: str) -> str:
        return text.replace(self._token, "***")


def given_token() -> str:
    return (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()


def _token() -> str:
    token = given_token()
    if not re.fullmatch(r"[!-~]+", token):
        problem = "holds a space or an odd character" if token else "is not set"
        raise InputError(
            f"GITHUB_TOKEN {problem}", "set it to a token with write access to the repository's contents"
        )
    return token


def _json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise MachineError(
            f"{response.url.host} did not answer in JSON", "check GITHUB_API_URL and any proxy"
        ) from None


def _rate_limit_wait(response: httpx.Response, attempt: int) -> float | None:
    """The seconds that GitHub's documentation says to wait, or None if this is no rate limit."""
    if response.status_code not in (403, 429):
        return None
    asked, reset = response.headers.get("Retry-After", ""), response.headers.get("X-RateLimit-Reset", "")
    if asked.isdigit():
        return int(asked)
    if response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdigit():
        return max(int(reset) - time.time(), 0) + 1
    is_limit = response.status_code == 429 or "rate limit" in response.text.lower()
    return _SECONDARY_LIMIT_WAIT << attempt if is_limit else None
