"""Chooses, of what a destination has, the release that a zip's users upgrade from."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from packager.audit.release import read_release_info
from packager.compare.zips import Operand, predecessor
from packager.publish.ownership import own_projects
from packager.publish.publication import Earlier


class Shelf:
    """Fetches each earlier release once, however many zips of a set look at it."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._fetched: dict[tuple[Version, str], Path] = {}

    def path_of(self, earlier: Earlier) -> Path:
        if (key := (earlier.version, earlier.name)) not in self._fetched:
            self._fetched[key] = earlier.fetch(Path(tempfile.mkdtemp(dir=self._scratch)))
        return self._fetched[key]

    def previous_zip(self, new: Operand, version: Version, found: Sequence[Earlier]) -> Earlier | None:
        """A destination may hold several products, and a zip may have been renamed."""
        older = sorted(
            (one for one in found if one.version < version),
            key=lambda one: standing(one.version, one.is_yanked, version),
            reverse=True,
        )
        family = _family(new.path.name, version)
        if namesake := next((one for one in older if _family(one.name, one.version) == family), None):
            return namesake
        projects = own_projects(new.path)
        for earlier in dict.fromkeys(one.version for one in older):
            # Of what has to be downloaded, only the likeliest version is.
            zips = (o for o in older if o.version == earlier and (o.info or earlier == older[0].version))
            paths = {self.path_of(one): one for one in zips}
            infos = {path: one.info or read_release_info(path) for path, one in paths.items()}
            kin = [
                Operand(path, info) for path, info in infos.items() if info and projects & own_projects(path)
            ]
            if nearest := predecessor(new, kin):
                return paths[nearest.path]
        return None


def standing(earlier: Version, is_yanked: bool, new: Version) -> tuple[bool, bool, Version]:
    """The highest is what an installer would have chosen."""
    return not is_yanked, new.is_prerelease or not earlier.is_prerelease, earlier


def _family(name: str, version: Version) -> str:
    return name.replace(version.public, "{version}", 1)
