"""OpenSSH's `allowed_signers`, from a file or a recipe."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packager.errors import InputError
from packager.files import display_path, read_text
from packager.findings import Finding
from packager.recipe.parts import beside
from packager.recipe.toml_file import Place

_KEY = re.compile(r"(?:^|\s)((?:ssh|ecdsa|sk)-\S+)\s+(AAAA[A-Za-z0-9+/]+=*)(?:\s|$)")
_HINT = "write a name and then a public key, as in: lab@example.org ssh-ed25519 AAAA..."
_NAMELESS = "signer"


def read_signers(path: Path) -> tuple[str, ...]:
    shown, text = display_path(path), read_text(path)
    if "PRIVATE KEY" in text:
        raise InputError(f"{shown} is a private key", "give an allowed_signers file, or the .pub file")
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    signers = [_signer(line, f"{shown}:{number}") for number, line in lines if line[:1] not in ("", "#")]
    if not signers:
        raise InputError(f"{shown} names no signer", _HINT)
    return tuple(signers)


def recipe_signers(entries: Sequence[str], place: Place, problems: list[Finding]) -> tuple[str, ...]:
    def lines() -> Iterator[str]:
        for index, entry in enumerate(entries):
            try:
                yield from [_signer(entry)] if _KEY.search(entry) else read_signers(beside(place, entry))
            except InputError as error:
                problems.extend(
                    f if f.path else place.at(index).problem(f.message, f.hint) for f in error.findings
                )

    return tuple(dict.fromkeys(lines()))


def _signer(line: str, place: str | None = None) -> str:
    """Without the key's comment, which is usually its owner's user name. A .pub file's line gets a name."""
    if key := _KEY.search(line):
        kind, encoded = key.groups()
        with suppress(ValueError):
            if _is_whole(base64.b64decode(encoded), kind):
                return f"{line[: key.start()] or _NAMELESS} {kind} {encoded}"
    raise InputError("this line has no whole OpenSSH public key", _HINT, path=place)


def _is_whole(key: bytes, kind: str) -> bool:
    """ssh-keygen passes over a line that was cut or wrapped, and its owner would only seem a stranger."""
    end = 0
    while end < len(key):
        end += 4 + int.from_bytes(key[end : end + 4])
    return end == len(key) > 4 + len(kind) and key[4:].startswith(kind.encode())
