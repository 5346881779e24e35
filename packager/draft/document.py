"""Writes TOML with comments. Whatever the values and comments hold stays text."""

import json
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packager.errors import InputError

_WIDTH = 110
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_BRACE = "{open_brace}"


@dataclass(frozen=True)
class Table:
    header: str
    """With its brackets; empty for the keys at the top of the file."""
    entries: Mapping[str, object]
    """None is left out. A Path is written as seen from the recipe."""
    comment: str = ""
    remarks: Mapping[str, str] = field(default_factory=dict)
    """Comments on single keys."""


def render(tables: Iterable[Table], folder: Path) -> str:
    """The text of a recipe that lies in `folder`."""
    blocks = ["\n".join(_lines(table, folder)) for table in tables]
    if any(_BRACE in block for block in blocks):
        values = Table("[values]", {_BRACE.strip("{}"): "{"}, "For names that really have a brace in them.")
        blocks.append("\n".join(_lines(values, folder)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _string(name)


def literal(text: str) -> str:
    """For a value in which the recipe would substitute `{name}`."""
    if reserved := next((word for word in ("{version}", "{arch}") if word in text), None):
        raise InputError(f"a recipe cannot name {text}: it would replace {reserved}", "rename it")
    return _PLACEHOLDER.sub(rf"{_BRACE}\1}}", text)


def one_line(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text).strip()


def _lines(table: Table, folder: Path) -> Iterator[str]:
    yield from _comment(table.comment)
    if table.header:
        yield table.header
    for name, value in table.entries.items():
        yield from _comment(table.remarks.get(name, ""))
        if value is None:
            continue
        line = f"{key(name)} = {_value(value, folder)}"
        if len(line) > _WIDTH and isinstance(value, list | tuple):
            yield from (f"{key(name)} = [", *(f"    {_value(item, folder)}," for item in value), "]")
        else:
            yield line


def _comment(text: str) -> Iterator[str]:
    for paragraph in text.split("\n") if text else ():
        lines = textwrap.wrap(
            _UNPRINTABLE.sub("?", paragraph), _WIDTH - 2, break_long_words=False, break_on_hyphens=False
        )
        yield from (f"# {line}".rstrip() for line in lines or [""])


def _value(value: object, folder: Path) -> str:
    if isinstance(value, Path):
        return _string(literal(_seen_from(folder, value)))
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key(k)} = {_value(v, folder)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_value(item, folder) for item in value) + "]"
    return _string(value) if isinstance(value, str) else json.dumps(value)


def _string(text: str) -> str:
    if '"' in text and "'" not in text and not _UNPRINTABLE.search(text):
        return f"'{text}'"
    # JSON's escapes are also TOML's, but JSON lets DEL through.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _seen_from(folder: Path, path: Path) -> str:
    """`..` leads out of the real folder, not out of a link to it."""
    start = folder.resolve()
    target = path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name
    try:
        text = Path(os.path.relpath(target, start)).as_posix()
    except ValueError:  # Another drive.
        text = target.as_posix()
    if _UNPRINTABLE.search(text) or text != text.rstrip():
        raise InputError(
            f"a recipe cannot name {str(path)!r}", "rename it: it has a character that is not text"
        )
    return f"./{text}" if text.startswith(("~", " ")) else text
