"""Chooses, of what a destination has, the zips that a new one must be compared with."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.version import Version

from packager.audit.release import read_release_info
from packager.compare.zips import Operand
from packager.grouping import grouped
from packager.publish.ownership import ListedWheel, listed_wheels, product_of, wheels_in
from packager.publish.publication import Earlier
from packager.recipe.info import ReleaseInfo
from packager.wheelfile.platforms import installs_on, platform_systems

MOST_ZIPS_SEARCHED = 200


class Shelf:
    """Fetches each earlier zip and SBOM once, however many zips of a set look at it."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._fetched: dict[tuple[Version, str], Operand] = {}
        self._listed: dict[tuple[Version, str], list[ListedWheel]] = {}

    def fetched(self, earlier: Earlier) -> Operand:
        if (key := (earlier.version, earlier.name)) not in self._fetched:
            path = earlier.fetch(Path(tempfile.mkdtemp(dir=self._scratch)))
            self._fetched[key] = Operand(path, read_release_info(path))
        return self._fetched[key]

    def previous_zips(self, archive: Path, info: ReleaseInfo, found: Iterable[Earlier]) -> list[Operand]:
        """This product's zips for this system, of the version that its users have."""
        version, product = Version(info.version), product_of(wheels_in(archive))
        family, systems = _family(archive.name, version), set(platform_systems(info.platform))

        def may_fit(earlier: Earlier) -> bool:
            wheels = self._wheels_of(earlier)
            served = {s for wheel in wheels for tag in wheel.name.platforms for s in platform_systems(tag)}
            is_kin = _family(earlier.name, earlier.version) == family or product & product_of(wheels)
            return bool(is_kin and (not served or served & systems))

        def rank(key: tuple[Version, bool]) -> tuple[object, ...]:
            # A local part tells builds of one version apart, such as those for one GPU each.
            return *standing(Version(key[0].public), key[1], version), key[0].local == version.local, key[0]

        older = (one for one in found if Version(one.version.public) < Version(version.public))
        releases = grouped(((one.version, one.is_yanked), one) for one in _highest(older))
        for key in sorted(releases, key=rank, reverse=True):
            zips = map(self.fetched, filter(may_fit, releases[key]))
            if fitting := [
                z for z in zips if not z.info or z.audience[0] == Operand(archive, info).audience[0]
            ]:
                return fitting
        return []

    def rivals(self, archive: Path, info: ReleaseInfo, found: Iterable[Earlier]) -> list[Operand]:
        """Those of any version, yanked ones too, that have other bytes for one of its wheels' versions."""
        ours = wheels_in(archive)
        versions, hashes = {(w.name.project, w.name.parsed_version) for w in ours}, {w.sha256 for w in ours}
        holders = {
            wheel.sha256: earlier
            for earlier in _highest(found)
            for wheel in self._wheels_of(earlier)
            if (wheel.name.project, wheel.name.parsed_version) in versions and wheel.sha256 not in hashes
            if installs_on(str(wheel.name), info.python, info.platform)
        }
        return list({one.path: one for one in map(self.fetched, holders.values())}.values())

    def _wheels_of(self, earlier: Earlier) -> list[ListedWheel]:
        if (key := (earlier.version, earlier.name)) not in self._listed:
            self._listed[key] = listed_wheels(earlier.sbom(), earlier.name) if earlier.sbom else []
        return self._listed[key]


def standing(earlier: Version, is_yanked: bool, new: Version) -> tuple[bool, bool, Version]:
    """The highest is what an installer would have chosen."""
    return not is_yanked, new.is_prerelease or not earlier.is_prerelease, earlier


def _highest(found: Iterable[Earlier]) -> Sequence[Earlier]:
    return sorted(found, key=lambda one: one.version, reverse=True)[:MOST_ZIPS_SEARCHED]


def _family(name: str, version: Version) -> str:
    return name.replace(str(version), "{version}", 1)
