"""Takes the paths and the user names of a lab and a publisher out of what is made public."""

import getpass
import re
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from packager.cache import cache_root
from packager.evidence.model import host_alias
from packager.sources.download import shown_url

_LOCAL, _USER = "<local>", "<user>"
# These say nothing of a person, and are common words in logs.
_ROLES = {"root", "admin", "administrator", "user", "runner", "runneradmin", "ubuntu", "build", "test"}
_ROLES |= {"public", "default", "system", "packager", "python", "gpu", "lab", "dev", "app"}
_HOME = re.compile(r"""(?:/home/|[\\/]Users[\\/]+)([^\\/\n"'<>|:*?]+(?=[\\/])|[\w.-]+)""", re.IGNORECASE)
# Logs hold JSON, sometimes within JSON, which doubles each backslash.
_SLASH = r"[\\/]{1,8}"
_WORD = r"""[^\s\\/"'`<>|:;,*?]+"""
_PATH = re.compile(
    rf"""(?: {_LOCAL} | file:// | (?<!\w)[A-Za-z]:(?!//)
        | (?<![\w\\])\\\\\w[\w.$-]*                                     # A share.
        | (?: (?<![\w./\\~)\]}}%<])(?<!{_USER}) | (?<=\ -[IL]) )(?=/[^/])
    ) (?: {_SLASH}{_WORD}
        (?: (?:\ (?!-|[^\s\\/]*=){_WORD}){{1,3}} (?=[\\/]) )?           # A folder may have more words.
    )+""",
    re.VERBOSE,
)
_SYSTEM = re.compile(r"/(usr|lib|lib64|bin|etc|dev|proc|sys)/|[A-Za-z]:[\\/]+Windows[\\/]", re.IGNORECASE)
_GRAPH_NODE = re.compile(r"(?=/model/|/lm_head/|.*\.\d+/)(/[\w.:-]+)*/(?:[A-Z]\w*|output_\d+)")
_URL = re.compile(r"""https?://[^\s"'<>]+""")
_USUAL_ROOTS = {"home", "Users", "root", "tmp", "var", "mnt", "media", "srv", "opt", "data", "scratch"}


class Redactor:
    """Of a path it keeps the last part, which is what a reader of a log needs."""

    def __init__(
        self, folders: Iterable[str | Path] = (), text: str = "", *, with_account: bool = True
    ) -> None:
        """`folders` are known to be private, however they are spelt. `text` may show more users' homes."""
        known = {str(folder).rstrip("\\/") for folder in (*folders, *_own_folders())}
        self._roots = _USUAL_ROOTS.union(*(PurePosixPath(folder).parts[1:2] for folder in known))
        spellings = (
            _SLASH.join(map(re.escape, parts))
            for folder in sorted(known, key=len, reverse=True)
            if len(parts := re.split(r"[\\/]", folder)) > 2 and not _SYSTEM.match(folder)
        )
        self._folders = re.compile(rf"(?<![\w>])(?:[A-Za-z]:)?(?:{'|'.join(spellings) or '(?!)'})(?![\w.-])")
        names = set(_HOME.findall(text))
        names |= {*_HOME.findall("\n".join(known)), *_own_names()} if with_account else set()
        personal = sorted((n for n in names if len(n) > 2 and n.lower() not in _ROLES), key=len, reverse=True)
        self._names = re.compile(
            rf"(?<![A-Za-z<])(?:{'|'.join(map(re.escape, personal)) or '(?!)'})s?(?![A-Za-z])"
        )

    def text(self, text: str) -> str:
        text = _URL.sub(lambda url: shown_url(url[0]), text)
        return self._names.sub(_USER, _PATH.sub(self._shortened, self._folders.sub(_LOCAL, text)))

    def value(self, value: Any) -> Any:
        """Every string in a JSON value."""
        if isinstance(value, dict):
            return {_PATH.sub(self._shortened, key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.value, value))
        return self.text(value) if isinstance(value, str) else value

    def host(self, name: str) -> str:
        """Machines are often named after their owners."""
        return host_alias(name) if re.search(self._names.pattern, name, re.IGNORECASE) else name

    def _shortened(self, match: re.Match[str]) -> str:
        path = match[0]
        parts = re.split(r"[\\/]+", path)
        is_private = parts[1] in self._roots
        if _SYSTEM.match(path) or not (
            parts[0] or is_private or (parts[2:] and not _GRAPH_NODE.fullmatch(path))
        ):
            return path
        if "site-packages" in parts:
            return "/".join((_LOCAL, *parts[parts.index("site-packages") :]))
        return _LOCAL if parts[-2].lower() in ("home", "users") else f"{_LOCAL}/{parts[-1]}"


def _own_folders() -> list[str | Path]:
    folders: list[str | Path] = [Path.cwd(), cache_root(), tempfile.gettempdir(), sys.prefix]
    with suppress(RuntimeError):  # A container's user may have no home.
        folders.append(Path.home())
    return folders


def _own_names() -> list[str]:
    with suppress(KeyError, OSError):
        return [getpass.getuser()]
    return []
