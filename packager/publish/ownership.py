"""Which of a zip's wheels are its maker's own, and which are someone else's."""

from pathlib import Path

from packager.assemble.wheels.sbom import SBOM_NAME
from packager.errors import InputError
from packager.recipe.info import ReleaseInfo
from packager.recipe.strict import parse_stored
from packager.sources.listing import list_zip_members
from packager.wheelfile.names import WheelName

_HINT = "publish the zip as `packager build` wrote it"


def adopted_wheels(archive: Path) -> dict[str, bool]:
    """For each wheel, whether it was adopted unchanged: the SBOM names a source only for those."""
    if not (member := list_zip_members(archive).get(SBOM_NAME)):
        return {}
    text = b"".join(member.chunks()).decode(errors="replace")
    components = parse_stored(text, f"{SBOM_NAME} in {archive.name}", _HINT).get("components", ())
    return {c["bom-ref"]: "properties" in c for c in components if c.get("bom-ref", "").endswith(".whl")}


def own_projects(archive: Path) -> set[str]:
    """If it has none of its own, the adopted ones tell what product it is."""
    wheels = adopted_wheels(archive)
    return {WheelName.of(name).project for name in [n for n in wheels if not wheels[n]] or wheels}


def uploads_of(archive: Path, info: ReleaseInfo) -> dict[str, bool | None]:
    """For each wheel, whether it goes to a package index. None where it is adopted and nothing says so."""
    if archive.stem.endswith("_offline") and not info.with_dependencies:
        message = f"{archive.name} does not say which of its wheels are only dependencies"
        raise InputError(message, "give an index the zip without them, or build this one again")
    adopted = adopted_wheels(archive)
    said = {wheel.file.rpartition("/")[2]: wheel.upload for wheel in info.wheels}
    return {name: True if says is None and not adopted.get(name) else says for name, says in said.items()}
