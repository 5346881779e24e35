"""Evidence on disk. Whatever might hide a failure is an error, never passed over."""

import hashlib
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC
from pathlib import Path
from typing import IO, Any, Self

from packager.errors import InputError
from packager.evidence.model import Evidence
from packager.evidence.signing import SIGNATURE_SUFFIX
from packager.files import MAX_TEXT_BYTES, display_path, read_text, saved_text, write_atomically
from packager.recipe.strict import parse_stored, validate_stored

MAX_EVIDENCE_BYTES = 64 << 20
_EVIDENCE_NAME = re.compile(r"\.(hardware|rehearsal)\.\d{8}T\d{6}Z-", re.IGNORECASE)
_EVIDENCE_START = re.compile(rb'[^"]{0,8}\{\s*"(schema|archive)"')
_SEALED_SUFFIXES = (".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_MOST_ZIP_DEPTH = 2
_EVIDENCE_KEYS = {"archive", "target", "suite", "started", "finished", "machine", "checks"}
_HINT = "copy it again from the machine that wrote it, or remove it"


def default_evidence_folder(archive: Path) -> Path:
    return archive.parent / "evidence"


@dataclass(frozen=True)
class EvidenceFile:
    path: Path
    run: Evidence
    data: bytes
    """The text that was parsed, in UTF-8 with LF line ends, as it was written and signed."""
    signature: bytes | None = None

    @classmethod
    def of(cls, run: Evidence, folder: Path = Path()) -> Self:
        """Every run gets a name of its own, so none replaces another, here or when folders are merged."""
        data = json.dumps(run.to_json(), indent=1).encode() + b"\n"
        target = re.sub(r"[^a-z0-9-]+", "_", run.target)[:60]
        stamp = f"{run.finished.astimezone(UTC):%Y%m%dT%H%M%SZ}-{hashlib.sha256(data).hexdigest()[:6]}"
        return cls(folder / f"{target}.{run.kind}.{stamp}.json", run, data)


def signature_path(path: Path) -> Path:
    return path.with_name(path.name + SIGNATURE_SUFFIX)


def save_evidence(evidence: Evidence, folder: Path) -> Path:
    file = EvidenceFile.of(evidence, folder)
    write_atomically(file.path, file.data, durable=True)
    return file.path


def load_evidence(*places: Path) -> tuple[Evidence, ...]:
    """All the evidence in these files and below these folders, oldest first. An absent folder has none.

    It is found under any name, and in zips. A damaged file is an InputError, since it may record a failure.
    """
    return distinct_runs(evidence_files(*places))


def evidence_files(*places: Path) -> Iterator[EvidenceFile]:
    for place in places:
        found = []
        for path in [place] if place.is_file() else sorted(_files_below(place)):
            try:
                with path.open("rb") as stream:
                    found += [_with_signature(file) for file in _evidence_in(path, stream)]
            except OSError as error:
                message = f"cannot read {display_path(path)}: {error.strerror}"
                raise InputError(message, "it may hold a failure") from error
        if place.is_file() and not found:
            raise InputError(f"{display_path(place)} is not evidence", "`packager verify` writes it")
        yield from found


def _evidence_in(path: Path, stream: IO[bytes], depth: int = 0) -> Iterator[EvidenceFile]:
    """`depth` counts the zips that it lies in. `path` then goes on through their names."""
    suffix, shown = path.suffix.lower(), display_path(path)
    if suffix == ".zip" and depth < _MOST_ZIP_DEPTH:
        yield from _evidence_in_zip(path, stream, depth + 1)
    elif suffix in _SEALED_SUFFIXES and not depth:
        raise InputError(f"{shown} is an archive that may hold a failure", "unpack it, or move it away")
    else:
        head = stream.read(1024)
        is_json = suffix == ".json" and not depth and not path.name.startswith(".")
        is_named = is_json or (_EVIDENCE_NAME.search(path.name) and suffix != SIGNATURE_SUFFIX)
        # In UTF-16, every other byte is a NUL.
        if is_named or _EVIDENCE_START.match(head.replace(b"\0", b"")):
            data = head + stream.read(MAX_EVIDENCE_BYTES)
            if len(data) > MAX_EVIDENCE_BYTES:
                raise InputError(f"{shown} is larger than the limit of {MAX_EVIDENCE_BYTES:,} bytes", _HINT)
            text = saved_text(data, str(path))
            if run := _parse(text, path):
                yield EvidenceFile(path, run, text.encode())


def _evidence_in_zip(path: Path, stream: IO[bytes], depth: int) -> Iterator[EvidenceFile]:
    """CI systems hand out a job's files as a zip."""
    try:
        with zipfile.ZipFile(stream) as archive:
            names = [name for name in archive.namelist() if _may_be_evidence(Path(name).name)]
            for name in names:
                with archive.open(name) as member:
                    files = list(_evidence_in(path / name.lstrip("/"), member, depth))
                if files and name + SIGNATURE_SUFFIX in names:
                    with archive.open(name + SIGNATURE_SUFFIX) as member:
                        text = saved_text(member.read(MAX_TEXT_BYTES), name + SIGNATURE_SUFFIX)
                    files = [replace(file, signature=_as_signed(text)) for file in files]
                yield from files
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{display_path(path)} cannot be read, and may hold a failure: {error}", _HINT
        ) from error


def lost_evidence(*folders: Path) -> list[Path]:
    """The files whose signatures are still there."""
    signed = (
        path.with_suffix("") for folder in folders for path in folder.rglob(f"*.json{SIGNATURE_SUFFIX}")
    )
    lost = (path for path in signed if _EVIDENCE_NAME.search(path.name) and not path.exists())
    return sorted({path for path in lost if not path.name.startswith("._")})


def distinct_runs(files: Iterable[EvidenceFile]) -> tuple[Evidence, ...]:
    found = {file.run.model_dump_json(): file.run for file in files}
    return tuple(sorted(found.values(), key=lambda evidence: evidence.finished))


def evidence_beside(*archives: Path) -> tuple[Evidence, ...]:
    return load_evidence(*folders_beside(*archives))


def folders_beside(*archives: Path) -> list[Path]:
    """The default place, of a link's target too."""
    paths = (*archives, *(archive.resolve() for archive in archives))
    return list(dict.fromkeys(map(default_evidence_folder, paths)))


def _with_signature(file: EvidenceFile) -> EvidenceFile:
    signature = signature_path(file.path)
    return replace(file, signature=_as_signed(read_text(signature))) if signature.is_file() else file


def _as_signed(signature: str) -> bytes:
    return signature.strip().encode() + b"\n"


def _may_be_evidence(name: str) -> bool:
    """macOS leaves a `._` twin of each file on a foreign disk, and a killed write leaves a partial one."""
    return not name.startswith("._") and not (name.startswith(".") and name.endswith(".partial"))


def _files_below(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}", "it may hold a failure")

    seen: set[str] = set()
    for parent, folders, names in (
        os.walk(folder, onerror=refuse, followlinks=True) if os.path.lexists(folder) else ()
    ):
        seen.add(os.path.realpath(parent))
        folders[:] = [name for name in folders if os.path.realpath(Path(parent, name)) not in seen]
        for path in (Path(parent, name) for name in names if _may_be_evidence(name)):
            if not path.exists() and path.is_symlink():
                raise InputError(f"{display_path(path)} is a link to nothing", "mend it, or remove it")
            if path.is_file():
                yield path


def _parse(text: str, path: Path) -> Evidence | None:
    shown = display_path(path)
    fields = parse_stored(text, shown, _HINT)
    if not (
        _EVIDENCE_NAME.search(path.name)
        or {"schema", "target", "archive"} <= fields.keys()
        or len(_EVIDENCE_KEYS & fields.keys()) > 3
    ):
        return None
    evidence = validate_stored(Evidence, fields, shown, _HINT)
    is_demoted = (fields.get("kind"), evidence.kind) == ("hardware", "rehearsal")
    if fields.get("status") == "failed" and (evidence.status != "failed" or is_demoted):
        raise InputError(
            f"{shown} is damaged: it says that the run failed, and the rest does not show that", _HINT
        )
    is_promoted = (fields.get("kind"), evidence.kind) == ("rehearsal", "hardware") or (
        (fields.get("status"), evidence.status) == ("not run", "passed")
    )
    if is_promoted and _has_unknown_keys(fields, evidence.to_json()):
        raise InputError(f"{shown} is no proof, for a reason that is not known here", "update packager")
    return evidence


def _has_unknown_keys(written: Any, known: Any) -> bool:
    if isinstance(written, dict):
        return any(key not in known or _has_unknown_keys(value, known[key]) for key, value in written.items())
    return isinstance(written, list) and any(map(_has_unknown_keys, written, known))
