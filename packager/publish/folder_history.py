"""The releases that a folder already holds."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from packager.audit.release import read_release_info
from packager.errors import InputError
from packager.files import display_path
from packager.grouping import grouped
from packager.publish.ownership import SBOM_SUFFIX, listed_wheels, product_of, release_version, sbom_in
from packager.publish.previous import UnreadableError, superseded_link
from packager.publish.publication import Earlier, Publication, PublishRequest
from packager.publish.simple_index import Distribution, read_links
from packager.wheelfile.names import WheelName

MARK_SUFFIX = ".yanked.json"


@dataclass(frozen=True)
class Published:
    path: Path
    """Of its zip, which may be damaged or gone."""
    version: Version
    wheels: frozenset[str]
    product: frozenset[str]
    is_readable: bool

    def fetch(self, _: Path) -> Path:
        if not self.is_readable:
            raise InputError(f"{display_path(self.path)} is {'damaged' if self.path.exists() else 'gone'}")
        return self.path

    def sbom(self) -> bytes:
        return sbom_in(self.path) if self.is_readable else self.path.with_suffix(SBOM_SUFFIX).read_bytes()

    @property
    def mark(self) -> Path:
        """For those who fetch the zip, and for a release whose wheels are all shared."""
        return self.path.with_suffix(MARK_SUFFIX)

    @property
    def reason(self) -> str | None:
        return reason_in(self.mark)

    @property
    def distributions(self) -> set[Distribution]:
        return set(map(distribution_of, self.wheels))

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


def reason_in(mark: Path) -> str | None:
    """None if there is no such mark."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(mark.read_bytes())["reason"])
    return "" if mark.exists() else None


def withdrawn_by(published: Iterable[Published]) -> dict[Distribution, str]:
    """The reason for each distribution that only zips with a mark file ship."""
    reasons = grouped((distribution, one.reason) for one in published for distribution in one.distributions)
    return {distribution: given[0] or "" for distribution, given in reasons.items() if None not in given}


def earlier_zips(request: PublishRequest) -> list[Earlier]:
    root = root_of(request.location)
    published = list(published_in(root))
    _require_no_lost_release(root, request.publication, published)
    return [Earlier(one.path.name, one.version, one.fetch, one.is_yanked, one.sbom) for one in published]


def _require_no_lost_release(root: Path, publication: Publication, published: Sequence[Published]) -> None:
    """The index still shows what users have when both a zip and its SBOM are gone."""
    shipped = {wheel.name for wheel in publication.wheels}.union(*(one.wheels for one in published))
    for wheel in publication.wheels:
        name = WheelName.of(wheel.name)
        link = superseded_link(read_links(root / "simple" / name.project), name, publication)
        if link and link.filename not in shipped:
            has_release_version = name.parsed_version == Version(publication.version)
            message = f"{display_path(root)} lists {link.filename}, but has no readable zip that ships it"
            raise UnreadableError(message, link.version if has_release_version else None)


def published_in(root: Path) -> Iterator[Published]:
    """Other zips may lie there too. The SBOM beside one of ours stands for it if it is damaged or gone."""
    stems = {path.stem for path in root.glob("[!.]*.zip")}
    stems |= {path.name.removesuffix(SBOM_SUFFIX) for path in root.glob(f"[!.]*{SBOM_SUFFIX}")}
    for stem in sorted(stems):
        path = root / f"{stem}.zip"
        if one := _from_zip(path) or _from_sbom(path):
            yield one


def _from_zip(path: Path) -> Published | None:
    with suppress(InputError, InvalidVersion):
        if info := read_release_info(path):
            wheels = frozenset(wheel.file.rpartition("/")[2] for wheel in info.wheels)
            product = frozenset(product_of(listed_wheels(sbom_in(path), path.name)))
            return Published(path, Version(info.version), wheels, product, is_readable=True)
    return None


def _from_sbom(path: Path) -> Published | None:
    with suppress(InputError, FileNotFoundError):
        sbom = path.with_suffix(SBOM_SUFFIX).read_bytes()
        listed = listed_wheels(sbom, path.name)
        wheels, product = frozenset(str(wheel.name) for wheel in listed), frozenset(product_of(listed))
        return Published(path, release_version(sbom, path.name), wheels, product, is_readable=False)
    return None


def distribution_of(filename: str) -> Distribution:
    name = WheelName.of(filename)
    return name.project, name.parsed_version
