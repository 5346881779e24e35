"""Chooses, of what a destination has, the zips that a new one must be compared with."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.version import Version

from packager.audit.release import read_release_info
from packager.compare.zips import Operand
from packager.errors import InputError
from packager.grouping import grouped
from packager.publish.index_pages import Link
from packager.publish.ownership import ListedWheel, listed_wheels, product_of, wheels_in
from packager.publish.publication import Earlier, Publication
from packager.recipe.info import ReleaseInfo
from packager.wheelfile.names import WheelName
from packager.wheelfile.platforms import installs_on, platform_systems


class UnreadableError(Exception):
    """What the destination has, or had, cannot be compared with."""

    def __init__(self, message: str, version: Version | None = None) -> None:
        super().__init__(message)
        self.version = version
        """Of the release that is needed, where that is known."""


class Shelf:
    """Fetches each earlier zip and SBOM once, however many zips of a set look at it."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._fetched: dict[tuple[Version, str], Operand] = {}
        self._listed: dict[tuple[Version, str], list[ListedWheel]] = {}

    def fetched(self, earlier: Earlier) -> Operand:
        if (key := (earlier.version, earlier.name)) not in self._fetched:
            try:
                path = earlier.fetch(Path(tempfile.mkdtemp(dir=self._scratch)))
                info = read_release_info(path)
            except InputError as error:
                raise UnreadableError(error.message, earlier.version) from error
            # A zip that is cut may still open, as the last wheel that is left in it.
            if not info and self._wheels_of(earlier):
                raise UnreadableError(
                    f"{earlier.name} is not the zip that its SBOM describes", earlier.version
                )
            self._fetched[key] = Operand(path, info)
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

        older = (one for one in found if _precedes(one.version, version))
        releases = grouped(((one.version, one.is_yanked), one) for one in older)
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
            for earlier in sorted(found, key=lambda one: one.version, reverse=True)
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


def is_respelled(earlier: Version, new: Version) -> bool:
    """Such as 1.0 and 1.0.0, whose files have different names, and which installers take for one version."""
    return earlier == new and str(earlier) != str(new)


def _precedes(earlier: Version, new: Version) -> bool:
    return Version(earlier.public) < Version(new.public) or is_respelled(earlier, new)


def superseded_link(links: Iterable[Link], wheel: WheelName, publication: Publication) -> Link | None:
    """Of a project's files at an index, the one that this zip's users had before it."""
    new = Version(wheel.version)
    # One with the release's version is there from an earlier try. Any other may have shipped before.
    itself = str(wheel) if new == Version(publication.version) else None
    older = {
        standing(link.version, link.yanked is not None, new): link
        for link in installable(links, publication)
        if link.version and link.filename != itself and (link.version == new or _precedes(link.version, new))
    }
    return older[max(older)] if older else None


def installable(links: Iterable[Link], publication: Publication) -> Iterator[Link]:
    wheels = (link for link in links if link.filename.endswith(".whl"))
    return (link for link in wheels if installs_on(link.filename, publication.python, publication.platform))


def _family(name: str, version: Version) -> str:
    return name.replace(str(version), "{version}", 1)
