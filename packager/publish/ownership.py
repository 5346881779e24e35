"""Which of a zip's wheels are its maker's own, and which are someone else's, as its SBOM tells."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from packager.assemble.wheels.sbom import SBOM_NAME
from packager.errors import InputError, suggest
from packager.recipe.info import ReleaseInfo
from packager.recipe.strict import parse_stored
from packager.sources.listing import list_zip_members
from packager.wheelfile.names import WheelName

SBOM_SUFFIX = ".cdx.json"

_HINT = "restore it as `packager build` wrote it"


class ListedWheel(NamedTuple):
    name: WheelName
    sha256: str
    is_adopted: bool
    is_from_pypi: bool


def sbom_in(archive: Path) -> bytes:
    member = list_zip_members(archive).get(SBOM_NAME)
    return b"".join(member.chunks()) if member else b"{}"


def listed_wheels(sbom: bytes, archive: str) -> list[ListedWheel]:
    """An SBOM names a whole wheel's source only if that was adopted unchanged."""
    label = f"the SBOM of {archive}"
    try:
        return [
            ListedWheel(
                WheelName.of(one["bom-ref"]),
                one["hashes"][0]["content"],
                is_adopted="properties" in one,
                is_from_pypi=any(r["url"].startswith("pkg:pypi/") for r in one.get("externalReferences", ())),
            )
            for one in parse_stored(sbom.decode(errors="replace"), label, _HINT).get("components", ())
            if one.get("bom-ref", "").endswith(".whl")
        ]
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{label} is damaged", _HINT) from error


def release_version(sbom: bytes, archive: str) -> Version:
    label = f"the SBOM of {archive}"
    try:
        return Version(
            parse_stored(sbom.decode(errors="replace"), label, _HINT)["metadata"]["component"]["version"]
        )
    except (LookupError, TypeError, InvalidVersion) as error:
        raise InputError(f"{label} is damaged", _HINT) from error


def wheels_in(archive: Path) -> list[ListedWheel]:
    return listed_wheels(sbom_in(archive), archive.name)


def product_of(wheels: Sequence[ListedWheel]) -> set[str]:
    """The projects that tell it from another product: its own or, if it has none, those that it adopts."""
    return {wheel.name.project for wheel in [w for w in wheels if not w.is_adopted] or wheels}


def with_uploads(infos: Sequence[ReleaseInfo], names: Sequence[str]) -> list[ReleaseInfo]:
    """As if the recipe had `upload = true` for these wheels, which would take a new zip and new runs."""
    known = {canonicalize_name(wheel.name) for info in infos for wheel in info.wheels}
    held = {canonicalize_name(wheel.name) for info in infos for wheel in info.wheels if wheel.upload is False}
    for name in names:
        if canonicalize_name(name) not in known:
            raise InputError(f"`{name}` is no wheel of this release", suggest(name, known, "wheels"))
        if canonicalize_name(name) in held:
            message = f"`{name}` never goes to an index: it is only a dependency, or has `upload = false`"
            raise InputError(
                message, "leave out --upload, or give it `upload = true` in the recipe and build again"
            )
    chosen, changed = set(map(canonicalize_name, names)), []
    for info in infos:
        wheels = tuple(
            wheel.model_copy(update={"upload": True}) if canonicalize_name(wheel.name) in chosen else wheel
            for wheel in info.wheels
        )
        changed.append(info.model_copy(update={"wheels": wheels}))
    return changed


def uploads_of(archive: Path, info: ReleaseInfo) -> dict[str, bool | None]:
    """For each wheel, whether it goes to a package index. None where it is adopted and nothing says so."""
    if archive.stem.endswith("_offline") and not info.with_dependencies:
        message = f"{archive.name} does not say which of its wheels are only dependencies"
        raise InputError(message, "give an index the zip without them, or build this one again")
    adopted = {str(wheel.name) for wheel in wheels_in(archive) if wheel.is_adopted}
    said = {wheel.file.rpartition("/")[2]: wheel.upload for wheel in info.wheels}
    return {name: True if says is None and name not in adopted else says for name, says in said.items()}
