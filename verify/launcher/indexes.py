"""Installing without pins from a release's own indexes, so that no other index can take their names."""

from __future__ import annotations

import importlib.metadata
import re
from urllib.parse import urlsplit

from .facts import canonical_name
from .installation import required_name
from .pip_runs import Pip
from .venvs import Venv

_EXTRA_TEST = re.compile(r"""\bextra\s*==\s*['"](.*?)['"]""")


def install_by_priority(pip: Pip, requirements: list[str]) -> list[str]:
    """Each project comes from the first of the release's indexes that has it, or else from pip's own.

    pip takes the highest version on any index, so it is given one project and one index at a time.
    The release's wheels must be installed already. Returns pins for what pip's own indexes must not replace.
    """
    settings = pip.settings()
    indexes = [_with_password(index, settings) for index in pip.release.indexes]
    ours = {canonical_name(wheel.name) for wheel in pip.release.wheels}
    asked: dict[str, list[str]] = {}
    protected = set()
    queue = list(requirements)
    for requirement in queue:
        name = required_name(requirement)
        if requirement in asked.setdefault(name, []):
            continue
        asked[name].append(requirement)
        if name in ours or any(_install_if_listed(pip, asked[name], index) for index in indexes):
            protected.add(name)
        else:
            pip.install([], asked[name], "--no-deps")
        if installed := _distribution_in(pip.venv, name):
            queue += _required_by(installed, requirement)
    found = {name: _distribution_in(pip.venv, name) for name in sorted(protected)}
    return [f"{name}==={installed.version}" for name, installed in found.items() if installed]


def _install_if_listed(pip: Pip, requirements: list[str], index: str) -> bool:
    """An index that is down or refuses the password must not pass for one that lacks the project."""
    failure, log = pip.try_index(requirements, index)
    if not failure:
        return True
    statuses = re.findall(r"Could not fetch URL \S+ (\d+) Client Error", log)
    if "404" in statuses or ("403" in statuses and _is_public(index)):
        return False
    raise failure


def _is_public(index: str) -> bool:
    """If so, its 403 is no refusal of a password: S3 answers that for a page that it does not have."""
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(f"{index.rstrip('/')}/", timeout=30):
            return True
    except (OSError, ValueError, HTTPException):
        return False


def _with_password(index: str, settings: str) -> str:
    """That of an index on the same host in pip's configuration."""
    url = urlsplit(index)
    configured = re.search(rf"{url.scheme}://([^/\s]+@{re.escape(url.netloc)})/", settings)
    return url._replace(netloc=configured[1]).geturl() if configured else index


def _distribution_in(venv: Venv, name: str) -> importlib.metadata.Distribution | None:
    for site in ("Lib/site-packages", "lib/python*/site-packages"):
        for folder in venv.folder.glob(f"{site}/*.dist-info"):
            if canonical_name(folder.name.partition("-")[0]) == name:
                return importlib.metadata.PathDistribution(folder)
    return None


def _required_by(installed: importlib.metadata.Distribution, requirement: str) -> list[str]:
    """pip judges the markers, but does not know which extras were asked for."""
    in_brackets = "".join(re.findall(r"\[(.*?)\]", requirement))
    extras = {canonical_name(extra.strip()) for extra in in_brackets.split(",")}

    def settled(test: re.Match[str]) -> str:
        return 'os_name != ""' if canonical_name(test[1]) in extras else 'os_name == ""'

    found = []
    for text in installed.requires or ():
        named = {canonical_name(extra) for extra in _EXTRA_TEST.findall(text)}
        if not named or named & extras:
            found.append(_EXTRA_TEST.sub(settled, text))
    return found
