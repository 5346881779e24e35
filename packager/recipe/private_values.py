"""What may be recorded of a build's `--set` values and of its sources' URLs."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

_NOT_RECORDED = "(not recorded)"
_LONG_WORD = re.compile(r"[\w=%+-]{16,}")


def looks_like_token(word: str) -> bool:
    """Long, and with digits or in mixed case, which the names of projects and folders seldom are."""
    is_plain = word in (word.lower(), word.upper()) and not re.search(r"\d", word)
    return bool(_LONG_WORD.fullmatch(word)) and not is_plain


def recorded_values(values: Mapping[str, str]) -> dict[str, str]:
    """Only the version is public: nothing tells another value from a password."""
    return {name: value if name == "version" else _NOT_RECORDED for name, value in values.items()}


def public_url(url: str) -> str | None:
    """Its scheme, host and path. None if the path may be what grants the access."""
    parts = urlsplit(url)
    path = parts.path.partition(";")[0]
    if any(map(looks_like_token, path.split("/"))):
        return None
    host = parts.netloc.rpartition("@")[2]
    return quote(f"{parts.scheme}://{host}{path}", safe="%/:+@!$&'()*,=~[]")
