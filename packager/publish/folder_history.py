"""The releases that a folder already holds."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.version import Version

from packager.audit.release import read_release_info
from packager.errors import InputError
from packager.publish.ownership import product_of, sbom_in, wheels_in
from packager.publish.publication import Earlier, PublishRequest
from packager.publish.simple_index import read_links
from packager.recipe.info import ReleaseInfo
from packager.wheelfile.names import WheelName

Distribution = tuple[str, Version | None]


@dataclass(frozen=True)
class Published:
    path: Path
    info: ReleaseInfo

    def fetch(self, _: Path) -> Path:
        return self.path

    @property
    def version(self) -> Version:
        return Version(self.info.version)

    @property
    def mark(self) -> Path:
        """For those who fetch the zip, and for a release whose wheels are all shared."""
        return self.path.with_suffix(".yanked.json")

    @property
    def reason(self) -> str | None:
        """Of its mark, if it has one."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads(self.mark.read_bytes())["reason"])
        return "" if self.mark.exists() else None

    @property
    def product(self) -> set[str]:
        return product_of(wheels_in(self.path))

    @property
    def distributions(self) -> set[Distribution]:
        return {distribution_of(wheel.file) for wheel in self.info.wheels}

    @property
    def is_yanked(self) -> bool:
        """By hand, one marks the wheels that have the release's version."""
        simple = self.path.parent / "simple"
        own = {project for project, version in self.distributions if version == self.version}
        links = [
            link for project in own for link in read_links(simple / project) if link.version == self.version
        ]
        return self.mark.exists() or (bool(links) and all(link.yanked is not None for link in links))


def root_of(location: str) -> Path:
    return Path(os.path.expanduser(location.strip('"')))


def earlier_zips(request: PublishRequest) -> Iterator[Earlier]:
    for one in published_in(root_of(request.location)):
        yield Earlier(one.path.name, one.version, one.fetch, one.is_yanked, partial(sbom_in, one.path))


def published_in(root: Path) -> Iterator[Published]:
    """Other zips may lie there too. One that packager published has its SBOM beside it, and must be whole."""
    for path in sorted(root.glob("[!.]*.zip")):
        try:
            if info := read_release_info(path):
                yield Published(path, info)
        except InputError:
            if path.with_suffix(".cdx.json").exists():
                raise


def distribution_of(filename: str) -> Distribution:
    name = WheelName.of(filename)
    return name.project, name.parsed_version
