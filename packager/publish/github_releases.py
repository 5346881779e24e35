"""A repository's releases: which there are, which is the latest, and which are yanked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from packaging.version import InvalidVersion, Version

from packager.errors import InputError, MachineError
from packager.progress import Progress
from packager.publish.publication import Mark, YankRequest
from packager.report.markdown import markdown_text
from packager.sources.network import http_client

if TYPE_CHECKING:
    from packager.publish.github_api import GitHubApi

_TIMEOUT = 300
_MOST_LISTED = 1000
_YANKED_TITLE = re.compile(r"\s*[(\[]?\byanked\b[)\]]?", re.IGNORECASE)
_BANNER = re.compile(r"<!-- start yanked (release|prerelease) -->.*?<!-- end yanked -->\s*", re.DOTALL)


class Releases:
    def __init__(self, api: "GitHubApi", repository: str) -> None:
        self.api, self.repository = api, repository
        self.url = f"{api.root}/repos/{repository}/releases"
        self._git = f"{api.root}/repos/{repository}/git"
        self.is_cut = False
        """Whether there may be older releases than `all` gave."""

    def all(self) -> list[Any]:
        """Newest first, and with the drafts."""
        from packager.publish.github_api import ListCutError

        found: list[Any] = []
        self.is_cut = True
        with suppress(ListCutError):
            for release in islice(self.api.pages(self.url), _MOST_LISTED):
                found.append(release)
            self.is_cut = len(found) == _MOST_LISTED
        return found

    def tagged(self, tag: str) -> Any:
        """A public release before a draft. None if there is neither."""
        same = [release for release in self.all() if release["tag_name"] == tag]
        if self.is_cut and (older := self.public(tag)):
            same.append(older)
        return min(same, key=lambda release: (release["draft"], release["id"]), default=None)

    def public(self, tag: str) -> Any:
        return self._if_there(f"{self.url}/tags/{quote(tag)}")

    def unlisted_tags(self, listed: list[Any]) -> list[str]:
        """Those that are versions, and whose releases may be past the list's end. The highest is first."""
        refs = self._if_there(f"{self._git}/matching-refs/tags/") if self.is_cut else None
        tags = {ref["ref"].removeprefix("refs/tags/") for ref in refs or ()}
        tags -= {release["tag_name"] for release in listed}
        return sorted((tag for tag in tags if version_in(tag)), key=Version, reverse=True)

    def assets(self, release: Any) -> list[Any]:
        return list(self.api.pages(f"{self.url}/{release['id']}/assets"))

    def asset_url(self, asset: Any) -> str:
        return f"{self.url}/assets/{asset['id']}"

    def has_tag(self, tag: str) -> bool:
        return bool(self._if_there(f"{self._git}/ref/tags/{quote(tag)}"))

    def _if_there(self, url: str) -> Any:
        from packager.publish.github_api import RefusedError

        with suppress(RefusedError):
            return self.api.call("GET", url)
        return None

    def update(self, release: Any, **fields: object) -> Any:
        """GitHub makes whatever it is told about the latest release, unless it is told not to."""
        changed = {**release, **fields}
        others = [other for other in self.all() if other["id"] != release["id"]]
        make_latest = "true" if latest_of([changed, *others]) is changed else "false"
        with blaming_workflows(changed.get("target_commitish"), release["tag_name"]):
            return self.api.call(
                "PATCH",
                f"{self.url}/{release['id']}",
                # A draft that is changed without its tag loses it.
                json={"tag_name": release["tag_name"], **fields, "make_latest": make_latest},
            )


def check_repository(location: str) -> None:
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", location, re.ASCII):
        raise InputError(f"`{location}` is not a repository", "write github:OWNER/REPO")


@contextmanager
def releases_of(repository: str, progress: Progress) -> Iterator[Releases]:
    from packager.publish.github_api import GitHubApi

    check_repository(repository)
    with http_client(_TIMEOUT) as client:
        yield Releases(GitHubApi(client, progress), repository)


@contextmanager
def blaming_workflows(target: str | None, tag: str) -> Iterator[None]:
    """GitHub answers as it does to a token without access."""
    from packager.publish.github_api import RefusedError

    try:
        yield
    except RefusedError as error:
        if not is_commit(target):
            raise
        hint = (
            f"if the commit {str(target)[:12]} differs from the default branch in .github/workflows, "
            f"a workflow's own token may not release it: push the tag {tag} yourself, or use a token with "
            f"write access to workflows\notherwise, {error.hint}"
        )
        raise RefusedError(error.message, hint) from error


def is_commit(target: str | None) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40,64}", target or ""))


def version_of(release: Any) -> Version | None:
    return version_in(release["tag_name"])


def version_in(tag: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(tag)
    return None


def is_yanked(release: Any) -> bool:
    """By hand, one writes the word into its title."""
    return bool(_YANKED_TITLE.search(release.get("name") or "") or _BANNER.search(release.get("body") or ""))


def latest_of(releases: list[Any]) -> Any:
    current = (one for one in releases if not (one["draft"] or one.get("prerelease") or is_yanked(one)))
    versions = {version: one for one in reversed(list(current)) if (version := version_of(one))}
    return versions[max(versions)] if versions else None


def yank_release(request: YankRequest) -> list[Mark]:
    """As a pre-release it cannot be the latest. Immutable releases allow all of this too."""
    from packager.publish.github_api import with_retries

    if request.project or request.archives:
        raise InputError("GitHub marks only a whole release", f"give its version alone: {request.version}")
    with releases_of(request.location, request.progress) as releases:
        if not (
            release := with_retries(partial(_public_release, releases, request.version), request.progress)
        ):
            raise InputError(f"{request.location} has no public release v{request.version}")
        fields = _marked(release, request.reason)
        is_same = _has(release, fields)
        if not request.dry_run:
            with_retries(partial(_mark, releases, release, {} if is_same else fields), request.progress)
    return [Mark(release["tag_name"], "unchanged" if is_same else "yanked" if request.reason else "restored")]


def _public_release(releases: Releases, version: Version) -> Any:
    listed = releases.all()
    found = [one for one in listed if not one["draft"] and version_of(one) == version]
    if not found and releases.is_cut:
        tags = [f"v{version}", *(tag for tag in releases.unlisted_tags(listed) if Version(tag) == version)]
        found = list(filter(None, map(releases.public, tags)))
    # 1.0 and 1.0.0 are one version, and may be two releases.
    return min(found, key=lambda one: str(version_of(one)) != str(version), default=None)


def _has(release: Any, fields: dict[str, object]) -> bool:
    """GitHub may trim the ends of a text."""
    return all(
        str(release.get(key) or "").strip() == str(value or "").strip() for key, value in fields.items()
    )


def _marked(release: Any, reason: str | None) -> dict[str, object]:
    title, body = _YANKED_TITLE.sub("", release.get("name") or ""), release.get("body") or ""
    banner = _BANNER.search(body)
    kind = banner[1] if banner else "prerelease" if release.get("prerelease") else "release"
    body = _BANNER.sub("", body)
    if reason is None:
        return {"name": title, "body": body, "prerelease": kind == "prerelease"}
    text = f"> [!CAUTION]\n> This release is yanked: {markdown_text(reason)}"
    body = f"<!-- start yanked {kind} -->\n{text}\n\n<!-- end yanked -->\n\n{body}"
    return {"name": f"{title or release['tag_name']} (yanked)", "body": body, "prerelease": True}


def _mark(releases: Releases, release: Any, fields: dict[str, object]) -> None:
    if fields:
        releases.update(release, **fields)
        if not _has(releases.tagged(release["tag_name"]) or {}, fields):
            message = f"GitHub accepted the change to {release['tag_name']}, but does not show it"
            raise MachineError(message, "check GITHUB_API_URL and any proxy, and run this again")
    # Left alone, GitHub would choose the next one by its date.
    if (latest := latest_of(releases.all())) and latest["id"] != release["id"]:
        try:
            releases.update(latest)
        except MachineError as error:
            raise type(error)(
                f"it is marked, but {latest['tag_name']} is not yet the latest: {error.message}", error.hint
            ) from error
