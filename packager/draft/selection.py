"""Short patterns that select exactly the given files."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from packager.assemble.choose.patterns import compile_patterns
from packager.sources.listing import folders_of

_WORTH_A_WILDCARD = 4
_LICENSE = re.compile(
    r"(?i)(licen[cs]e|copying|notice|third.?party).*(?<!\.py)(?<!\.dll)(?<!\.exe)(?<!\.h)(?<!\.so)"
)
# What a recipe would read as a folder's end, a drive or a space to trim, or cannot hold at all.
_UNSPELLABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\\:]|^\s|\s$")


def escaped(path: str) -> str:
    """A pattern for this name, whatever characters it has."""
    return _UNSPELLABLE.sub("?", re.sub(r"[*?\[{]", r"[\g<0>]", path))


def patterns_for(wanted: Collection[str], available: Iterable[str]) -> dict[str, list[str] | None]:
    """`include` and `exclude` for a group of files. All paths start at the group's root."""
    folders = sorted({path.partition("/")[0] for path in wanted if "/" in path})
    files = sorted(path for path in wanted if "/" not in path)
    suffixes = Counter(map(_suffix, files))
    common = [suffix for suffix, count in suffixes.items() if suffix and count >= _WORTH_A_WILDCARD]
    include = [
        *(f"{escaped(folder)}/**" for folder in folders),
        *(f"*{suffix}" for suffix in common),
        *(escaped(name) for name in files if _suffix(name) not in common),
    ]
    kept, included = set(wanted), compile_patterns(include)
    kept_folders = {folder for path in wanted for folder in folders_of(path)}
    unwanted = (path for path in available if path not in kept and included.fullmatch(path))
    exclude = dict.fromkeys(_exclusion(path, kept_folders) for path in unwanted)
    return {"include": include, "exclude": list(exclude) or None}


def _exclusion(path: str, kept_folders: Collection[str]) -> str:
    if "__pycache__/" in path:
        return "**/__pycache__/**"
    unwanted = (folder for folder in folders_of(path) if folder not in kept_folders)
    return next((f"{escaped(folder)}/**" for folder in unwanted), escaped(path))


def unusual_licenses(paths: Iterable[str]) -> list[str] | None:
    """`license_files` for a source that has such texts, but none where a build looks by itself."""
    texts = [path for path in paths if _LICENSE.fullmatch(path.rpartition("/")[2])]
    if any("/" not in text or ".dist-info/" in text for text in texts):
        return None
    # Deeper ones are those of its own dependencies.
    depth = max(2, min((text.count("/") for text in texts), default=0))
    return [escaped(text) for text in texts if text.count("/") <= depth] or None


def below(folder: str, paths: Iterable[str]) -> list[str]:
    return [path[len(folder) + 1 :] for path in paths if path.startswith(f"{folder}/")]


def _suffix(name: str) -> str:
    match = re.search(r"\.[A-Za-z0-9]+$", name)
    return match[0].lower() if match else ""
