"""The files that describe a publication. They agree with each other, so they are kept or renewed together."""

from collections.abc import Collection, Iterable
from pathlib import PurePath

from packager.evidence.signing import SIGNATURE_SUFFIX
from packager.publish.publication import Asset, Publication


def checksums_name(name: str) -> str:
    return f"{name}.SHA256SUMS"


def report_name(name: str) -> str:
    return f"{name}.report.html"


def evidence_prefix(name: str) -> str:
    return f"{name}.evidence."


class Record:
    """What to do about those files at a destination that has the names in `present`."""

    def __init__(self, publication: Publication, present: Collection[str]) -> None:
        self._publication, self._present = publication, present
        self._absent_zips = {archive.name for archive in publication.archives if archive.name not in present}
        is_signed = checksums_name(publication.name) + SIGNATURE_SUFFIX in present
        # Without its zips a record describes other bytes. An unsigned one is not ours to vouch for.
        self.is_renewed = bool(self._absent_zips) or (publication.is_signed and not is_signed)
        # The report goes last, so a publication that lacks it was interrupted.
        self._is_open = not is_signed and report_name(publication.name) not in present

    def must_match(self, asset: Asset) -> bool:
        """Signed checksums list more than a zip's plain ones, whose name they have."""
        return asset.is_fixed and asset.name + SIGNATURE_SUFFIX not in self._present

    def replaces(self, asset: Asset) -> bool:
        if asset.is_fixed:
            return not self.must_match(asset) and f"{PurePath(asset.name).stem}.zip" in self._absent_zips
        return self.is_renewed

    def wanted(self, assets: Iterable[Asset]) -> list[Asset]:
        """Those that are there, or are to be. A record that stands gains no later evidence."""
        if self.is_renewed or self._is_open:
            return list(assets)
        return [asset for asset in assets if asset.is_fixed or asset.name in self._present]

    def outdated(self, assets: Iterable[Asset]) -> list[str]:
        """What the old record had, and the new one has not."""
        assets = list(assets)
        signatures = {asset.name + SIGNATURE_SUFFIX for asset in assets if self.replaces(asset)}
        prefix = evidence_prefix(self._publication.name)
        stale = (n for n in self._present if n in signatures or (self.is_renewed and n.startswith(prefix)))
        return sorted(set(stale) - {asset.name for asset in assets})
