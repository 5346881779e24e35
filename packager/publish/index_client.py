"""Talks to a package index. twine supplies the upload protocol, the credentials and trusted publishing."""

import argparse
import configparser
import html
import io
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import requests
from twine import exceptions, utils
from twine.auth import Resolver
from twine.package import PackageFile
from twine.settings import Settings
from urllib3.exceptions import HTTPError

from packager.errors import InputError, MachineError
from packager.files import CHUNK_BYTES, write_chunks
from packager.publish.index_pages import JSON_TYPE, MAX_PAGE_BYTES, Link, read_html, read_json
from packager.publish.publication import Asset
from packager.recipe.values import parse_size
from packager.sources.download import shown_url

_TIMEOUT = 60
# An index checks a whole wheel before it answers.
_BYTES_CHECKED_IN_A_SECOND = 2 << 20
_MOST_REDIRECTS = 5
_CREDENTIALS = "set TWINE_USERNAME and TWINE_PASSWORD, or put them into ~/.pypirc or your keyring"
_ON_PYPI = "set TWINE_PASSWORD to an API token; for trusted publishing, give the job `id-token: write`"


class Index:
    """`location` is a URL or a section of .pypirc, and then any of #limit=SIZE and #simple=URL."""

    def __init__(self, location: str, name: str = "") -> None:
        address, *words = re.split("#(?=limit=|simple=)", location)
        if bool(address) == bool(name):
            raise InputError("this destination needs exactly one address", "write index:URL, or pypi: alone")
        self._address = name or address
        options = dict(word.partition("=")[::2] for word in words)
        try:
            self.limit = parse_size(options.pop("limit")) if "limit" in options else None
        except ValueError as error:
            raise InputError(*error.args) from None
        self._given_listing = options.pop("simple", None)
        # Neither is quoted, since a mistyped one may show its password.
        if "#" in address or not re.match("https?://[^#]+$", self._given_listing or "http://none"):
            hint = "the options are #limit=SIZE and #simple=https://...; in a password, write # as %23"
            raise InputError("what follows a # in this destination is no option of an index", hint)
        self._listing: str | None = None
        self._quiet = self._settings(may_ask=False)
        self.url = shown_url(str(self._quiet.repository_config["repository"]))
        self.is_warehouse = bool(name) or self.url.rstrip("/").endswith("/legacy")

    @property
    def site(self) -> str:
        """Where a Warehouse has its pages."""
        return self.url.replace("//upload.", "//", 1).rstrip("/").removesuffix("/legacy")

    @property
    def is_pypi(self) -> bool:
        return self._quiet.auth.is_pypi()

    @property
    def needs_trusted_publishing(self) -> bool:
        """Whether there is no token, and nobody to ask for one. Asking twine itself would mint one."""
        auth = self._quiet.auth
        if not self.is_pypi or auth.input.password or auth.config.get("password"):
            return False
        return not (_has_terminal() or auth.get_password_from_keyring())

    @property
    def listing_hint(self) -> str:
        """For when `find_listing` finds nothing."""
        if self._given_listing:
            return f"check that {shown_url(self._given_listing)} is the URL that pip uses"
        return "end --to with #simple=URL, the URL that pip uses"

    def find_listing(self, projects: Sequence[str]) -> bool:
        """Some indexes have no front page, so any of these projects' pages also shows where it is."""
        if not self._listing:
            self._listing = self._search_listing(projects)
        return bool(self._listing)

    def links(self, project: str) -> list[Link]:
        return self.page(project) or []

    def page(self, project: str) -> list[Link] | None:
        """None if the index has no such project, or `find_listing` found nothing."""
        if not self._listing or not (response := self._get(f"{self._listing}{project}/")):
            return None
        with self._failures("read"), response:
            data = response.raw.read(MAX_PAGE_BYTES + 1, decode_content=True)
        if len(data) > MAX_PAGE_BYTES:
            raise MachineError(f"the index's page for {project} has more than {MAX_PAGE_BYTES:,} bytes")
        text, is_json = data.decode(errors="replace"), "json" in response.headers.get("Content-Type", "")
        found = read_json(text, shown_url(response.url)) if is_json else read_html(text)
        links = (replace(link, url=urljoin(response.url, link.url)) for link in found)
        # devpi also lists what the index inherits, such as PyPI's projects of the same name.
        own, is_devpi = urlsplit(self.url).path.rstrip("/") + "/", self._listing.endswith("/+simple/")
        return [link for link in links if not is_devpi or urlsplit(link.url).path.startswith(own)]

    def download(self, link: Link, path: Path) -> str:
        """Returns its SHA-256."""
        # Files may lie on another host, which gets no credentials.
        auth = None if _origin(link.url) == _origin(self.url) else _anonymous
        with (
            self._failures("read"),
            self._reader.get(link.url, auth=auth, stream=True, timeout=_TIMEOUT) as got,
        ):
            got.raise_for_status()
            return write_chunks(path, got.iter_content(CHUNK_BYTES))

    def upload(self, wheel: Asset) -> str | None:
        """Why the index did not take it, if it did not."""
        settings = self._asking
        with self._failures("upload to"), redirect_stdout(io.StringIO()):
            repository = settings.create_repository()
            if settings.username and settings.password:
                # A token from trusted publishing lasts 15 minutes, and this renews it.
                repository.session.auth = settings.auth.authenticator
            # twine sets no time limit.
            limit = _TIMEOUT + wheel.size // _BYTES_CHECKED_IN_A_SECOND
            repository.session.post = partial(repository.session.post, timeout=limit)  # type: ignore[method-assign]
            try:
                with repository.session:
                    response = repository.upload(PackageFile.from_filename(str(wheel.path), None))
            except requests.ReadTimeout:
                return f"it gave no answer in {limit} s"
        if 200 <= response.status_code < 300:
            return None
        text = html.unescape(re.sub(r"(?is)<(head|style)\b.*?</\1>|<[^>]*>", " ", response.text))
        said = f"{response.status_code} {response.reason}: {' '.join(text.split())[:400]}".rstrip(": ")
        if response.status_code in (401, 403):
            raise MachineError(f"{self.url} answered {said}", self._credentials_hint)
        return said

    @property
    def _credentials_hint(self) -> str:
        return _ON_PYPI if self.is_pypi else _CREDENTIALS

    @cached_property
    def _asking(self) -> Settings:
        """An index other than PyPI may need no credentials, which twine cannot express."""
        settings = self._settings(may_ask=_has_terminal())
        with self._failures("log in to"), redirect_stdout(sys.stderr):
            try:
                settings.create_repository().close()
            except exceptions.NonInteractive:
                if settings.auth.is_pypi():
                    raise InputError(f"there are no credentials for {self.url}", _ON_PYPI) from None
                settings.auth = _Anonymous(settings.repository_config, settings.auth.input)
        return settings

    @cached_property
    def _reader(self) -> requests.Session:
        """PyPI's pages are public, and asking twine for its password would mint a token."""
        settings, session = self._quiet, utils.make_requests_session()
        session.verify, session.cert = settings.cacert or True, settings.client_cert
        with suppress(exceptions.NonInteractive):
            if not settings.auth.is_pypi() and settings.username and settings.password:
                session.auth = (settings.username, settings.password)
        return session

    def _search_listing(self, projects: Sequence[str]) -> str | None:
        if not self._given_listing and self.is_pypi:
            return f"{self.site}/simple/"
        base = self.site if self.is_warehouse else self.url.rstrip("/")
        given = [self._given_listing.rstrip("/") + "/"] if self._given_listing else []
        for page in ("", *(f"{project}/" for project in projects)):
            for url in given or (f"{base}/simple/", f"{base}/+simple/"):
                if response := self._get(url + page):
                    response.close()
                    return url if page else response.url
        return None

    def _get(self, url: str) -> requests.Response | None:
        """None for a page that is not there. pypiserver says so by sending its readers to PyPI."""
        headers: Mapping[str, str] = {"Accept": f"{JSON_TYPE}, text/html;q=0.5", "Cache-Control": "no-cache"}
        for _ in range(_MOST_REDIRECTS):
            with self._failures("read"):
                got = self._reader.get(
                    url, headers=headers, stream=True, timeout=_TIMEOUT, allow_redirects=False
                )
            if got.status_code == 200:
                return got
            got.close()
            if got.status_code in (404, 405) or (
                got.is_redirect and _origin(url := urljoin(url, got.headers["Location"])) != _origin(got.url)
            ):
                return None
            if not got.is_redirect:
                break
        hint = _CREDENTIALS if got.status_code in (401, 403) else "publish again once it answers"
        raise MachineError(f"{shown_url(got.url)} answered {got.status_code} {got.reason}", hint)

    def _settings(self, *, may_ask: bool) -> Settings:
        """As `twine upload` would have them, so its variables and files apply."""
        Settings.register_argparse_arguments(parser := argparse.ArgumentParser())
        args = parser.parse_args(["--disable-progress-bar"])
        args.non_interactive = args.non_interactive or not may_ask
        try:
            if "://" not in self._address:
                args.repository = self._address
            elif section := _section_for(self._address, args.config_file):
                args.repository, args.repository_url = section, None
            else:
                args.repository_url = self._address
            return Settings.from_argparse(args)
        except (exceptions.TwineException, ValueError) as error:
            message = f"`{shown_url(self._address)}` is no index: {str(error).splitlines()[0]}"
            raise InputError(message, "give the URL that takes uploads, or its name in .pypirc") from None

    @contextmanager
    def _failures(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (requests.RequestException, HTTPError, exceptions.TwineException) as error:
            hint = "publish again; it goes on where it stopped"
            if isinstance(error, exceptions.TwineException):
                hint = self._credentials_hint
            reason = re.sub(r"\?\S+", "", str(error))
            raise MachineError(f"could not {doing} {self.url}: {reason}", hint) from None


class _Anonymous(Resolver):
    username = password = None


def _has_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def _anonymous(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def _section_for(url: str, config_file: str) -> str | None:
    """twine itself ignores .pypirc once it has a URL."""
    with suppress(configparser.Error):  # Its message may quote a password.
        for name, section in utils.get_config(config_file).items():
            if (section.get("repository") or "").rstrip("/") == url.rstrip("/"):
                return name
    return None
