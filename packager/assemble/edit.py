"""Changes an adopted wheel's requirements, under a build tag that tells it from the original."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from packager.assemble.adopt import private_copy
from packager.assemble.dist_info import with_record
from packager.assemble.plan import AdoptedWheel, AssembledWheel, PlannedFile, generated
from packager.assemble.scan import Scanner
from packager.audit.image import InstallImage
from packager.audit.run import audit_image
from packager.errors import CheckError, InputError
from packager.formats.zipread import list_zip
from packager.recipe.info import Policy
from packager.recipe.release import WheelRecipe, required_name, wheel_name
from packager.recipe.toml_file import suggest
from packager.sources.content import ZipMember, read_content


def edit_wheel(adopted: AdoptedWheel, recipe: WheelRecipe, version: str, scanner: Scanner) -> AssembledWheel:
    edit = recipe.table.edit
    assert edit
    _require_intact(adopted)
    path = private_copy(adopted.file)
    members = {entry.name: ZipMember(path, entry) for entry in list_zip(path) if not entry.name.endswith("/")}
    files = {
        name: PlannedFile(name, member, scanner.scan(name, member), adopted.file.origin, "adopted")
        for name, member in members.items()
    }
    dist_info = next(name for name in files if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)).split("/")[0]
    metadata, wheel = files[f"{dist_info}/METADATA"], files[f"{dist_info}/WHEEL"]

    required = set(filter(None, map(_required_name, _split(metadata)[0])))
    for index, name in enumerate(edit.remove):
        if wheel_name(name) not in required:
            message = f"{adopted.filename} does not require {name}"
            place = recipe.place.at("edit", "remove", index)
            raise InputError(message, suggest(name, required, "requirements"), path=str(place))
    added = [f"Requires-Dist: {text.replace('{version}', version)}" for text in edit.requires]
    dropped = {*map(wheel_name, edit.remove), *map(_required_name, added)}
    files[metadata.path] = _with_headers(metadata, lambda header: _required_name(header) in dropped, added)
    files[wheel.path] = _with_headers(
        wheel, lambda header: header.lower().startswith("build:"), [f"Build: {edit.build_tag}"]
    )
    parts = adopted.filename.split("-")
    return with_record("-".join([*parts[:2], edit.build_tag, *parts[-3:]]), dist_info, files.values())


def _require_intact(adopted: AdoptedWheel) -> None:
    """A new RECORD would vouch for whatever the old one would have exposed."""
    findings = audit_image(InstallImage.of([adopted.wheel]), Policy()).findings
    if damage := [finding for finding in findings if finding.code in ("record-mismatch", "archive-invalid")]:
        raise CheckError.from_findings(damage)


def _split(file: PlannedFile) -> tuple[list[str], str]:
    """The headers, each with its continuation lines, and the body."""
    text = read_content(file.content).decode(errors="surrogateescape").replace("\r\n", "\n")
    headers, _, body = text.partition("\n\n")
    return re.split(r"\n(?![ \t])", headers.rstrip("\n")), body


def _with_headers(file: PlannedFile, is_dropped: Callable[[str], bool], added: Iterable[str]) -> PlannedFile:
    headers, body = _split(file)
    lines = [*(header for header in headers if not is_dropped(header)), *added]
    text = "\n".join(lines) + (f"\n\n{body}" if body else "\n")
    edited = generated(file.path, text.encode(errors="surrogateescape"), "adopted and edited")
    return replace(edited, origin=file.origin)


def _required_name(header: str) -> str | None:
    key, _, value = header.partition(":")
    return required_name(value) if key.lower() == "requires-dist" else None
