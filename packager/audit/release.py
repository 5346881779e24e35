"""Finds what a release says about itself, in its zip or in the folder that it was unpacked to."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from packager.audit.archive import DAMAGED_HINT, checked_entries
from packager.errors import InputError
from packager.files import MAX_TEXT_BYTES
from packager.formats.view import FormatError
from packager.formats.zipread import ZipEntry, member_chunks
from packager.recipe.info import RELEASE_INFO_NAME, ReleaseInfo


def read_release_info(path: Path) -> ReleaseInfo | None:
    """None if packager did not build it. Raises InputError if it cannot be read."""
    if path.is_dir():
        file = path / RELEASE_INFO_NAME
        is_plausible = file.is_file() and file.stat().st_size <= MAX_TEXT_BYTES
        return _parse(file.read_bytes(), str(file)) if is_plausible else None
    try:
        return release_info_in(path, checked_entries(path, path.name)[0], path.name)
    except FormatError as error:
        raise InputError(f"{path} cannot be read: {error}", DAMAGED_HINT) from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def release_info_in(path: Path, entries: Iterable[ZipEntry], label: str) -> ReleaseInfo | None:
    # Zipping the unpacked release again puts it in a folder.
    for entry in sorted(entries, key=lambda entry: len(entry.name)):
        *folders, name = entry_path(entry).split("/")
        if name == RELEASE_INFO_NAME and len(folders) <= 1 and entry.size <= MAX_TEXT_BYTES:
            return _parse(b"".join(member_chunks(path, entry)), f"{RELEASE_INFO_NAME} in {label}")
    return None


def entry_path(entry: ZipEntry) -> str:
    """Windows PowerShell writes backslashes between folders, and bsdtar a leading `./`."""
    return entry.name.replace("\\", "/").removeprefix("./")


def _parse(data: bytes, label: str) -> ReleaseInfo | None:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label} is not JSON: {error}", DAMAGED_HINT) from error
    if not isinstance(document, dict) or not {"schema", "wheels"} <= document.keys():
        return None
    if document["schema"] != 1:
        raise InputError(f"{label} has schema {document['schema']}, and only 1 is known", "update packager")
    try:
        return ReleaseInfo.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{label} is wrong at `{'.'.join(map(str, first['loc']))}`: {first['msg']}",
            "build the release again, or update packager if a newer one built it",
        ) from error
