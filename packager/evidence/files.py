"""Evidence on disk. Whatever might hide a failure is an error, never passed over."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from typing import Any, Self

from packager.errors import InputError
from packager.evidence.model import Evidence
from packager.evidence.signing import SIGNATURE_SUFFIX
from packager.files import display_path, read_text, write_atomically
from packager.recipe.strict import parse_stored, validate_stored

MAX_EVIDENCE_BYTES = 64 << 20
_EVIDENCE_NAME = re.compile(r"\.(hardware|rehearsal)\.\d{8}T\d{6}Z-", re.IGNORECASE)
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

    Other JSON in a folder is passed over. A damaged file is an InputError, since it may record a failure.
    """
    return distinct_runs(evidence_files(*places))


def evidence_files(*places: Path) -> Iterator[EvidenceFile]:
    for place in places:
        for path in [place] if place.is_file() else sorted(_files_below(place)):
            text = read_text(path, MAX_EVIDENCE_BYTES)
            if run := _parse(text, path):
                yield EvidenceFile(path, run, text.encode(), _signature_of(path))
            elif path == place:
                raise InputError(f"{display_path(path)} is not evidence", "`packager verify` writes it")


def distinct_runs(files: Iterable[EvidenceFile]) -> tuple[Evidence, ...]:
    found = {file.run.model_dump_json(): file.run for file in files}
    return tuple(sorted(found.values(), key=lambda evidence: evidence.finished))


def evidence_beside(*archives: Path) -> tuple[Evidence, ...]:
    return load_evidence(*folders_beside(*archives))


def folders_beside(*archives: Path) -> list[Path]:
    """The default place, of a link's target too."""
    paths = (*archives, *(archive.resolve() for archive in archives))
    return list(dict.fromkeys(map(default_evidence_folder, paths)))


def _signature_of(path: Path) -> bytes | None:
    signature = signature_path(path)
    return read_text(signature).strip().encode() + b"\n" if signature.is_file() else None


def _files_below(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}", "it may hold a failure")

    seen: set[str] = set()
    for parent, folders, names in (
        os.walk(folder, onerror=refuse, followlinks=True) if os.path.lexists(folder) else ()
    ):
        seen.add(os.path.realpath(parent))
        folders[:] = [name for name in folders if os.path.realpath(Path(parent, name)) not in seen]
        # macOS leaves a `._` twin of each file on a foreign disk.
        for path in (Path(parent, name) for name in names if not name.startswith("._")):
            if not path.exists() and path.is_symlink():
                raise InputError(f"{display_path(path)} is a link to nothing", "mend it, or remove it")
            is_json = path.suffix.lower() == ".json" and not path.name.startswith(".")
            if path.is_file() and (
                is_json or (_EVIDENCE_NAME.search(path.name) and ".json" in path.suffixes[-1:])
            ):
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
