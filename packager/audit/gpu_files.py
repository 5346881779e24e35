"""The GPU code in an image, file by file."""

from collections.abc import Iterable
from dataclasses import dataclass

from packager.audit.image import SITE_PACKAGES, InstalledFile, InstallImage
from packager.audit.wording import listed
from packager.formats.gpu import Bundles
from packager.gpus import in_order, serves, serves_all_of, vendor_of, vendors
from packager.recipe.info import Policy


@dataclass(frozen=True, slots=True)
class GpuCode:
    file: InstalledFile
    bundles: tuple[Bundles, ...]

    @property
    def held(self) -> set[str]:
        return {code for bundles in self.bundles for code in bundles.archs}

    @property
    def is_picked(self) -> bool:
        return all(bundles.is_picked for bundles in self.bundles)

    @property
    def archs(self) -> set[str]:
        """What every one of its bundles can serve; of those that are picked one by one, any."""
        return {
            code
            for code in self.held
            if all(b.is_picked or serves_all_of(b.archs, code) for b in self.bundles_for(code))
        }

    def bundles_for(self, arch: str) -> list[Bundles]:
        """All but other vendors', which that GPU never loads. An empty one goes with the others."""
        own = (vendor_of(arch), None)
        bundles = [b for b in self.bundles if not b.archs or any(vendor_of(a) in own for a in b.archs)]
        return bundles if any(b.archs for b in bundles) or not self.held else []

    def bundles_without(self, arch: str) -> int:
        """Of those that must all have code for it."""
        return sum(b.count for b in self.bundles_for(arch) if not b.is_picked and not serves(b.archs, arch))


def gpu_code_of(file: InstalledFile) -> GpuCode | None:
    gpu = file.member.facts.gpu if file.member.facts else None
    return GpuCode(file, gpu.bundles) if gpu and gpu.bundles else None


def served_by_all(groups: Iterable[Iterable[str]]) -> set[str]:
    distinct = {frozenset(group) for group in groups}
    return {code for code in frozenset().union(*distinct) if all(serves_all_of(g, code) for g in distinct)}


def listed_archs(codes: Iterable[str], most: int = 24, last: str = "and") -> str:
    """For a message. A long list loses its oldest, never the newest."""
    ordered = in_order(codes)
    if len(ordered) > most:
        ordered = (f"{len(ordered) - most + 1:,} older ones", *ordered[1 - most :])
    return listed(ordered, most, last)


def target_archs(policy: Policy) -> list[str]:
    return list(dict.fromkeys(arch for target in policy.targets for arch in target.archs))


def data_folders(image: InstallImage) -> dict[str, list[InstalledFile]]:
    """The files in each folder of kernel data, by its path in lower case."""
    return {path: files for vendor in vendors() for path, files in (vendor.data_folders(image) or {}).items()}


def places(files: Iterable[InstalledFile]) -> frozenset[tuple[str | None, str]]:
    """For `Component.places`."""
    return frozenset((file.wheel.owner, file.member.name) for file in files)


def shown(path: str) -> str:
    return path.removeprefix(f"{SITE_PACKAGES}/")
