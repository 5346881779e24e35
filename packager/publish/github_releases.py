"""A repository's releases: which there are, which is the latest, and which are yanked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from packaging.version import InvalidVersion, Version

from packager.errors import InputError, MachineError
from packager.progress import Progress
from packager.publish.publication import Earlier, Mark, PublishRequest, YankRequest
from packager.report.markdown import markdown_text
from packager.sources.network import http_client

if TYPE_CHECKING:
    from packager.publish.github_api import GitHubApi

_TIMEOUT = 300
_YANKED_TITLE = re.compile(r"\s*[(\[]?\byanked\b[)\]]?", re.IGNORECASE)
_BANNER = re.compile(r"<!-- start yanked (release|prerelease) -->.*?<!-- end yanked -->\s*", re.DOTALL)


class Releases:
    def __init__(self, api: "GitHubApi", repository: str) -> None:
        self.api, self.repository = api, repository
        self.url = f"{api.root}/repos/{repository}/releases"

    def all(self) -> list[Any]:
        """Looking a release up by its tag would miss drafts."""
        return list(self.api.pages(self.url))

    def assets(self, release: Any) -> list[Any]:
        return list(self.api.pages(f"{self.url}/{release['id']}/assets"))

    def asset_url(self, asset: Any) -> str:
        return f"{self.url}/assets/{asset['id']}"

    def has_tag(self, tag: str) -> bool:
        from packager.publish.github_api import RefusedError

        with suppress(RefusedError):
            return bool(
                self.api.call("GET", f"{self.api.root}/repos/{self.repository}/git/ref/tags/{quote(tag)}")
            )
        return False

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
    with suppress(InvalidVersion):
        return Version(release["tag_name"])
    return None


def is_yanked(release: Any) -> bool:
    """By hand, one writes the word into its title."""
    return bool(_YANKED_TITLE.search(release.get("name") or "") or _BANNER.search(release.get("body") or ""))


def latest_of(releases: list[Any]) -> Any:
    current = (one for one in releases if not (one["draft"] or one.get("prerelease") or is_yanked(one)))
    versions = {version: one for one in reversed(list(current)) if (version := version_of(one))}
    return versions[max(versions)] if versions else None


def earlier_zips(request: PublishRequest) -> list[Earlier] | None:
    """A dry run needs no token and no network."""
    check_repository(request.location)
    if request.dry_run:
        return None
    from packager.publish.github_api import with_retries

    def listed(releases: Releases) -> Iterator[Earlier]:
        for release in releases.all():
            if (version := version_of(release)) and not release["draft"]:
                assets = release.get("assets", ())
                names = {asset["name"]: asset for asset in assets if asset["state"] == "uploaded"}
                for name, asset in names.items():
                    # Other zips may lie there too. One that packager published has its SBOM beside it.
                    if name.endswith(".zip") and f"{name.removesuffix('.zip')}.cdx.json" in names:
                        yield Earlier(name, version, partial(_fetch, request, asset), is_yanked(release))

    with releases_of(request.location, request.progress) as releases:
        return with_retries(lambda: list(listed(releases)), request.progress)


def _fetch(request: PublishRequest, asset: Any, folder: Path) -> Path:
    from packager.publish.github_api import with_retries

    path = folder / Path(asset["name"]).name
    request.progress.say(f"Downloading {path.name}, to compare with it")
    with releases_of(request.location, request.progress) as releases:
        with_retries(partial(releases.api.download, releases.asset_url(asset), path), request.progress)
    return path


def yank_release(request: YankRequest) -> list[Mark]:
    """As a pre-release it cannot be the latest. Immutable releases allow all of this too."""
    from packager.publish.github_api import with_retries

    if request.project:
        raise InputError("GitHub marks only a whole release", f"give its version alone: {request.version}")
    with releases_of(request.location, request.progress) as releases:
        public = [one for one in with_retries(releases.all, request.progress) if not one["draft"]]
        if not (release := next((one for one in public if version_of(one) == request.version), None)):
            raise InputError(f"{request.location} has no public release v{request.version}")
        fields = _marked(release, request.reason)
        is_same = all((release.get(key) or None) == (value or None) for key, value in fields.items())
        if not request.dry_run:
            with_retries(partial(_mark, releases, release, {} if is_same else fields), request.progress)
    return [Mark(release["tag_name"], "unchanged" if is_same else "yanked" if request.reason else "restored")]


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
    # Left alone, GitHub would choose the next one by its date.
    if (latest := latest_of(releases.all())) and latest["id"] != release["id"]:
        try:
            releases.update(latest)
        except MachineError as error:
            raise type(error)(
                f"it is marked, but {latest['tag_name']} is not yet the latest: {error.message}", error.hint
            ) from error
