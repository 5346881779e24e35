"""The GPU code in an image, file by file."""

from collections.abc import Iterable
from dataclasses import dataclass

from packager.audit.gpu_names import data_folder, is_tensile_file, without_arch
from packager.audit.image import SITE_PACKAGES, InstalledFile, InstallImage
from packager.formats.amdgpu import runs_on
from packager.formats.bundle import Bundles
from packager.recipe.info import Policy


@dataclass(frozen=True, slots=True)
class GpuCode:
    file: InstalledFile
    bundles: tuple[Bundles, ...]

    @property
    def archs(self) -> set[str]:
        """What every one of its bundles can serve."""
        return served_by_all(bundles.archs for bundles in self.bundles)

    def bundles_without(self, arch: str) -> int:
        return sum(bundles.count for bundles in self.bundles if not serves(bundles.archs, arch))


def gpu_code_of(file: InstalledFile) -> GpuCode | None:
    gpu = file.member.facts.gpu if file.member.facts else None
    return GpuCode(file, gpu.bundles) if gpu and gpu.bundles else None


def serves(codes: Iterable[str], arch: str) -> bool:
    return any(code == arch or arch in runs_on(code) for code in codes)


def served_by_all(groups: Iterable[Iterable[str]]) -> set[str]:
    distinct = {frozenset(group) for group in groups}
    return {code for code in frozenset().union(*distinct) if all(serves(group, code) for group in distinct)}


def target_archs(policy: Policy) -> list[str]:
    return list(dict.fromkeys(target.arch for target in policy.targets if target.arch))


def tensile_folders(image: InstallImage) -> dict[str, list[InstalledFile]]:
    """The files in each hipBLASLt or rocBLAS data folder, flat or by architecture. Keys are in lower case.

    Like libraries, folders whose paths differ only in the architecture count as one.
    """
    marks = (file for file in image.files if "tensile" in file.path.lower() or ".so-" in file.path)
    keys = {
        folder: without_arch(folder)
        for folder in {data_folder(file.path).lower() for file in marks if is_tensile_file(file.name)}
    }
    prefixes = tuple(keys)
    folders: dict[str, list[InstalledFile]] = {}
    for file in image.files if keys else ():
        if file.path.lower().startswith(prefixes) and (folder := data_folder(file.path).lower()) in keys:
            folders.setdefault(keys[folder], []).append(file)
    return folders


def shown(path: str) -> str:
    return path.removeprefix(f"{SITE_PACKAGES}/")
