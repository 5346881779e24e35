"""Sources that are wheels, packed or not: what they say of themselves, and whose metadata is kept."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from packager.assemble.choose.wildcards import Wildcards
from packager.errors import InputError
from packager.findings import Finding
from packager.recipe.release import KeptMetadata, Release, WheelRecipe
from packager.sources.content import read_content
from packager.sources.resolve import Sources
from packager.sources.tree import Tree
from packager.wheelfile.metadata import METADATA_PATH, Headers, read_headers
from packager.wheelfile.names import wheel_name

_LARGEST_METADATA = 16 << 20
# pip notes in direct_url.json the folder or the URL that it installed from.
_NOT_KEPT = re.compile(r"RECORD(\.jws|\.p7s)?|direct_url\.json")


@dataclass(frozen=True)
class SourceWheel:
    tree: Tree
    top: str
    dist_info: str
    """Its path in the tree."""
    headers: Headers

    @property
    def name(self) -> str:
        return wheel_name(self.headers.get("name", [""])[0])

    @property
    def version(self) -> Version | None:
        """Without a stand-in's mark, which the build puts back."""
        try:
            return Version(re.sub(r"[+.]sample$", "", self.headers.get("version", [""])[0]))
        except InvalidVersion:
            return None

    @property
    def payload(self) -> list[str]:
        paths = (path for _, path in self.tree.below(self.top, ""))
        return [path for path in paths if not path.startswith(f"{self.dist_info}/")]

    def is_numbered(self, version: str) -> bool:
        """Whether `version` is its own, or a local version or a post-release of that."""
        own, given = self.version, Version(version)
        if own and own.local:
            return f"{given}.".startswith(f"{own}.")
        return own in (Version(given.public), Version(re.sub(r"\.post\d+$", "", given.public)))

    def is_declared(self, release: Release, *names: str) -> bool:
        """Whether the recipe says that the source has this version."""
        stated = (release.sources[name].version for name in (self.tree.name, *names))
        return any(version in (str(self.version), *self.headers.get("version", ())) for version in stated)


def source_wheel(tree: Tree, name: str) -> SourceWheel | None:
    """The distribution `name` in the tree, or else the only one there."""
    found = [
        SourceWheel(tree, top, path.rpartition("/")[0], read_headers(read_content(tree.files[path])))
        for top in tree.tops
        for relative, path in tree.below(top, "")
        if METADATA_PATH.fullmatch(relative) and tree.files[path].size <= _LARGEST_METADATA
    ]
    return found[0] if len(found) == 1 else next((wheel for wheel in found if wheel.name == name), None)


def keep_metadata(release: Release, sources: Sources) -> tuple[Release, list[Finding]]:
    """The release with what each `metadata_from` names, and with the versions that follow from that."""
    kept = {
        recipe.name: _wheel_for(recipe, sources) for recipe in release.wheels if recipe.table.metadata_from
    }
    following = {
        recipe.name: str(wheel.version)
        for recipe in release.wheels
        if (wheel := kept.get(recipe.name))
        and not recipe.table.version
        and not wheel.is_numbered(release.version)
    }
    findings: list[Finding] = []
    wheels = tuple(_keeping(recipe, kept.get(recipe.name), following, findings) for recipe in release.wheels)
    versions = set(following.values())
    version = min(versions) if len(versions) == 1 and len(following) == len(wheels) else release.version
    findings += _followed(release, {name: kept[name] for name in following}, version)
    # The SBOM must not repeat a version that the source no longer has.
    stale = {wheel.tree.name for wheel in kept.values() if not wheel.is_declared(release)}
    known = {name: replace(s, version=None) if name in stale else s for name, s in release.sources.items()}
    return replace(release, wheels=wheels, version=version, sources=known), findings


def _wheel_for(recipe: WheelRecipe, sources: Sources) -> SourceWheel:
    source, place = recipe.table.metadata_from or "", str(recipe.place.at("metadata_from"))
    wheel = source_wheel(sources.tree(source), recipe.name)
    if not wheel:
        message = f"the source `{source}` is not a wheel, so it has no metadata to keep"
        hint = "give it a wheel, packed or unpacked, or name another source in `metadata_from`"
        raise InputError(message, hint, path=place)
    if wheel.top != wheel.tree.tops[0]:
        raise InputError(
            f"the source `{source}` holds its wheel in {wheel.top}", "give that folder", path=place
        )
    if not wheel.version:
        message = f"the METADATA of the source `{source}` has no valid version"
        raise InputError(message, "unpack the wheel and correct it", path=place)
    return wheel


def _keeping(
    recipe: WheelRecipe, wheel: SourceWheel | None, following: dict[str, str], findings: list[Finding]
) -> WheelRecipe:
    if not wheel:
        return recipe
    files, wildcards = {}, Wildcards(wheel.tree)
    for name, path in wheel.tree.below("", wheel.dist_info):
        # `metadata_from` names the folder, and so its METADATA.
        if obstacle := wildcards.obstacle(path, f"{wheel.dist_info}/METADATA/WHEEL"):
            finding = obstacle.finding(wheel.tree.name)
            findings.append(replace(finding, hint="to keep it, make it a plain file that RECORD lists"))
        elif not _NOT_KEPT.fullmatch(name):
            files[name] = read_content(wheel.tree.files[path])
    table = recipe.table.model_copy(update={"version": following.get(recipe.name, recipe.table.version)})
    return replace(recipe, table=table, kept=KeptMetadata(wheel.tree.name, wheel.dist_info, files))


def _followed(release: Release, wheels: dict[str, SourceWheel], version: str) -> Iterator[Finding]:
    for name, wheel in wheels.items():
        rest, hint = "and so is the release", "correct `release.version`"
        if version == release.version:
            if wheel.is_declared(release):
                continue
            rest = "but the release is not"
            hint += f', or write `version = "{wheel.version}"` under [sources.{wheel.tree.name}]'
        message = (
            f"the source `{wheel.tree.name}` is {wheel.name} {wheel.version}, and `release.version` is "
            f"{release.version}: the wheel is built as {wheel.version}, {rest}"
        )
        hint += "; to renumber the wheel, give it a `version` of its own"
        yield Finding("version-drift", "warning", message, hint, name)
