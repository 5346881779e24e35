"""manifest.json: each shipped file's hash, owner, origin and reason, and what was left behind."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from packager import __version__
from packager.assemble.plan import AdoptedWheel, Plan, PlannedFile
from packager.assemble.wheels.sbom import SBOM_NAME
from packager.assemble.writing.origins import Origins
from packager.errors import InputError
from packager.files import display_path
from packager.formats.zipwrite import Digest
from packager.grouping import grouped
from packager.recipe.strict import validate_stored
from packager.wheelfile.names import WheelName

MANIFEST_NAME = "manifest.json"

_SCHEMA = 1
_FILES_START = '  "files": [\n'


class FileRow(TypedDict):
    path: str
    owner: str | None
    """The wheel, or None for a file that lies in the archive itself."""
    sha256: str
    size: int
    origin: str
    reason: str
    imported_by: NotRequired[str]
    pythons: NotRequired[list[str]]
    """In a build for several Pythons: those that have this file, unless all do."""


def file_rows(plan: Plan) -> Iterator[FileRow]:
    for wheel in plan.wheels:
        owner = WheelName.of(wheel.filename).name
        if isinstance(wheel, AdoptedWheel):
            origin = str(wheel.file.origin)
            for member in wheel.wheel.members:
                yield FileRow(
                    path=member.name,
                    owner=owner,
                    sha256=member.sha256,
                    size=member.size,
                    origin=origin,
                    reason="adopted",
                )
        else:
            yield from (_row(file, owner) for file in wheel.files)
    yield from (_row(file, None) for file in plan.files)


def wheel_rows(plan: Plan, digests: Mapping[str, Digest]) -> Iterator[dict[str, object]]:
    """Hashes and sizes are given for the wheels that have been written."""
    for wheel in plan.wheels:
        name, version, *_ = WheelName.of(wheel.filename)
        row = file_summary(f"wheels/{wheel.filename}", digests)
        yield {"name": name, "version": version, **row, "adopted": isinstance(wheel, AdoptedWheel)}


def also_written(plan: Plan, digests: Mapping[str, Digest]) -> list[dict[str, object]]:
    return [
        file_summary(name, digests)
        for name in (SBOM_NAME, plan.own_sbom, plan.offline_archive)
        if name in digests
    ]


def output_fields(plans: Sequence[Plan], digests: Mapping[str, Digest]) -> dict[str, object]:
    """What the manifest and `build --json` both say. `archive` is the first Python's."""
    wheels = {row["file"]: row for plan in plans for row in wheel_rows(plan, digests)}
    archives = [
        {
            "python": p.python,
            **file_summary(p.archive, digests),
            "wheels": [f"wheels/{w.filename}" for w in p.wheels],
        }
        for p in plans
    ]
    return {
        "archive": file_summary(plans[0].archive, digests),
        **({"archives": archives} if plans[1:] else {}),
        "wheels": list(wheels.values()),
        "also": [row for plan in plans for row in also_written(plan, digests)],
    }


def all_file_rows(plans: Sequence[Plan]) -> Iterator[FileRow]:
    """A file that several Pythons ship is listed once."""
    if len(plans) == 1:
        yield from file_rows(plans[0])
        return
    rows = ((tuple(row.items()), plan.python) for plan in plans for row in file_rows(plan))
    for items, pythons in grouped(rows).items():
        yield cast(FileRow, dict(items) | ({"pythons": pythons} if len(pythons) < len(plans) else {}))


def left_by_all(plans: Sequence[Plan]) -> dict[str, tuple[str, ...]]:
    """For each source, the files that no Python ships."""
    if len(plans) == 1:
        return dict(plans[0].left_behind)
    shipped = {row["origin"] for plan in plans for row in file_rows(plan)}
    left = grouped(item for plan in plans for item in plan.left_behind.items())
    return {
        source: tuple(path for path in dict.fromkeys(chain(*lists)) if f"{source}:{path}" not in shipped)
        for source, lists in left.items()
    }


def file_summary(name: str, digests: Mapping[str, Digest]) -> dict[str, object]:
    digest = digests.get(name)
    return {"file": name, "sha256": digest and digest.sha256, "size": digest and digest.size}


def manifest_lines(
    plan: Plan, digests: Mapping[str, Digest], others: Sequence[Plan] = (), origins: Origins | None = None
) -> Iterator[str]:
    """One line a file, which suits diff and grep, and is never all in memory."""
    plans = (plan, *others)
    head = {
        "schema": _SCHEMA,
        "generator": f"packager {__version__}",
        "recipe": plan.recipe,
        "version": plan.version,
        "sample": plan.is_sample,
        **output_fields(plans, digests),
        **({"built_from": origins.model_dump(exclude_defaults=True)} if origins else {}),
    }
    yield json.dumps(head, indent=2).removesuffix("\n}") + ",\n" + _FILES_START
    for index, row in enumerate(all_file_rows(plans)):
        yield (",\n    " if index else "    ") + json.dumps(row)
    yield "\n  ],\n" + json.dumps({"left_behind": left_by_all(plans)}, indent=2).removeprefix("{\n") + "\n"


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}", "build the release again") from error
    if not _is_ours(manifest):
        raise InputError(f"{path} is not a manifest from `packager build`")
    if manifest.get("schema") != _SCHEMA:
        raise InputError(f"{path} has schema {manifest.get('schema')}", "it needs a newer packager")
    return dict(manifest)


def files_named_by(path: Path) -> set[str]:
    """The outputs of the build that wrote this manifest; nothing if it is not one of ours."""
    with suppress(KeyError, TypeError):
        return {row["file"] for row in _outputs(_read_head(path))}
    return set()


def recorded_origins(folder: Path, sha256: str) -> Origins | None:
    """Of the zip with this hash, if the folder's manifest lists it and records them."""
    head = _read_head(folder / MANIFEST_NAME)
    with suppress(KeyError, TypeError):
        if any(row["sha256"] == sha256 for row in _outputs(head)):
            return validate_stored(Origins, dict(head["built_from"]), MANIFEST_NAME, "build it again")
    return None


def _outputs(head: Mapping[str, Any]) -> tuple[Any, ...]:
    return (head["archive"], *head.get("archives", ()), *head["wheels"], *head["also"])


def refuse_other_release(folder: Path, plan: Plan) -> None:
    """A folder holds one recipe's release. Once its zip is gone, there is none to protect."""
    with suppress(KeyError, TypeError):
        head = _read_head(folder / MANIFEST_NAME)
        recipe, archive = head["recipe"], folder / head["archive"]["file"]
        if recipe != plan.recipe and archive.exists():
            raise InputError(
                f"this build would replace {display_path(archive)}, which the recipe {recipe} wrote",
                "give each recipe its own --out, or delete that release first",
            )


def _read_head(path: Path) -> dict[str, Any]:
    """All before the long list of files; nothing if it is not one of ours."""
    with suppress(OSError, ValueError), path.open(encoding="utf-8") as stream:
        head = json.loads(stream.read(1 << 20).partition(",\n" + _FILES_START)[0] + "}")
        return head if _is_ours(head) else {}
    return {}


def _is_ours(manifest: object) -> bool:
    return isinstance(manifest, dict) and str(manifest.get("generator")).startswith("packager ")


def _row(file: PlannedFile, owner: str | None) -> FileRow:
    origin, scan = str(file.origin or "generated"), file.scan
    row = FileRow(
        path=file.path, owner=owner, sha256=scan.sha256, size=scan.size, origin=origin, reason=file.reason
    )
    if file.imported_by:
        row["imported_by"] = file.imported_by
    return row
