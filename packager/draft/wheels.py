"""The tables for finished wheels: each is adopted as it is, or assembled again from its own files."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from packager.audit.image import Wheel
from packager.draft import metadata
from packager.draft.document import Table, literal
from packager.draft.survey import FoundWheel, Survey
from packager.wheelfile.names import wheel_name


def wheels_to_rebuild(found: Survey) -> list[FoundWheel]:
    """Those that look like the release's own work. A package's owner comes before those that add to it."""
    if found.is_payload:
        return []
    packages = {package for each in found.wheels for package in _packages(each.wheel)}
    users = Counter(top for each in found.wheels for top in _tops(each.wheel) & packages)

    def is_own(wheel: Wheel) -> bool:
        return (
            len(found.wheels) == 1
            or any(
                generator.startswith("packager ") for generator in wheel.headers("WHEEL").get("generator", ())
            )
            or any(users[top] > 1 for top in _tops(wheel))
            or any(member.facts and member.facts.gpu for member in wheel.members)
        )

    own = (each for each in found.wheels if payload_of(each.wheel) and is_own(each.wheel))
    return sorted(own, key=lambda each: not _packages(each.wheel))


def payload_of(wheel: Wheel) -> list[str]:
    return [member.name for member in wheel.members if member.name.partition("/")[0] not in wheel.dist_info]


def written_version(wheel: Wheel) -> str:
    return without_sample_mark(wheel.parts.version)


def without_sample_mark(version: str) -> str:
    """The build puts it back, as long as the files are the stand-in's."""
    return re.sub(r"[+.]sample$", "", version)


def source_table(found: FoundWheel, version: str | None = None) -> Table:
    """`version` is the release's."""
    name, own = wheel_name(found.wheel.name), written_version(found.wheel)
    return Table(
        f"[sources.{name}]",
        {
            "path": found.path,
            "member": found.member and literal(found.member),
            "version": own if version and own != version else None,
        },
        "For the next release, point this at the next wheel, packed or unpacked.",
    )


def adopted_table(wheel: Wheel, source: str) -> Table:
    return Table("[[wheels]]", {"name": wheel.name, "adopt": source}, f"{wheel.filename}, byte for byte.")


def rebuilt_tables(wheels: Sequence[Wheel]) -> Iterator[Table]:
    owners: dict[str, Wheel] = {}
    for wheel in wheels:
        package = _package_of(wheel, owners)
        owner = owners.setdefault(package, wheel) if package else wheel
        yield _head(wheel, package, owner)
        yield _files(wheel, package)


def _package_of(wheel: Wheel, owners: Mapping[str, Wheel]) -> str | None:
    """None where naming the package would make the build add an __init__.py."""
    top, *others = _tops(wheel)
    if others or not top.isidentifier() or top in payload_of(wheel):
        return None
    return top if (top in _packages(wheel)) != (top in owners) else None


def _head(wheel: Wheel, package: str | None, owner: Wheel) -> Table:
    metadata.check_readable(wheel)
    entries = {
        "name": metadata.project_name(wheel),
        "package": package,
        "metadata_from": wheel_name(wheel.name),
        "tag": wheel.parts.tag.lower(),
    }
    remarks = {
        "metadata_from": "Its version, requirements and all else in .dist-info follow the source. "
        "Keys such as `summary` and `requires` override that.",
        "tag": "Without `tag`, it follows from the platform and the extension modules.",
    }
    if owner is not wheel:
        remarks["package"] = (
            f"Shared with {owner.name}, which owns its __init__.py and is pinned by this wheel."
        )
    return Table("[[wheels]]", entries, "Assembled again from its files.", remarks)


def _files(wheel: Wheel, package: str | None) -> Table:
    source = wheel_name(wheel.name)
    if package:
        return Table("[[wheels.files]]", {"from": source, "root": package, "include": ["**/*"]})
    entries = {"from": source, "include": ["**/*"], "exclude": ["*.dist-info/**"]}
    return Table("[[wheels.files]]", entries, "With no `package`, these keep their paths.")


def _tops(wheel: Wheel) -> set[str]:
    return {path.partition("/")[0] for path in payload_of(wheel)}


def _packages(wheel: Wheel) -> set[str]:
    parts = (path.partition("/") for path in payload_of(wheel))
    return {top for top, _, rest in parts if rest == "__init__.py"}
