"""What is particular to ROCm's libraries: their data, kpack archives and the HIP runtime's parts."""

import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase
from glob import escape

from packager.audit.coverage import Component
from packager.audit.file_search import mentions
from packager.audit.gpu_files import listed_archs, places, shown
from packager.audit.image import InstalledFile, InstallImage
from packager.audit.system import matches_any
from packager.audit.wording import listed
from packager.findings import Finding
from packager.formats.gpu import PackReference
from packager.gpus import in_order, serves
from packager.recipe.info import Policy
from packager.vendors.amd.kpack import ARCH_PLACEHOLDER
from packager.vendors.amd.tensile_rules import check_tensile, own_targets

_CODE = "gpu-data-missing"


def check_data(image: InstallImage, policy: Policy) -> Iterator[Finding | Component]:
    yield from check_tensile(image, policy)
    yield from check_kpack(image, policy)


def check_kpack(image: InstallImage, policy: Policy) -> Iterator[Finding | Component]:
    archives = {file: facts for file, facts in image.inspected if facts.kind == "kpack"}
    for file, facts in image.inspected:
        if not (facts.gpu and (reference := facts.gpu.pack)):
            continue
        if not reference.paths:
            if not archives:
                message = f"{file.name} keeps its GPU code in a .kpack archive, and none is shipped"
                yield file.finding(_CODE, "error", message, "ship the SDK's .kpack folder")
            continue
        patterns = _kpack_patterns(file, reference)
        present = {
            archive: found
            for archive, found in archives.items()
            if any(fnmatchcase(archive.path.lower(), pattern) for pattern in patterns)
        }
        key = reference.key.partition("#")[0]
        archs = {arch for found in present.values() for arch in dict(found.pack_contents).get(key, ())}
        if not present and _has_only_variables(file):
            message = f"{file.name} keeps its GPU variables in a .kpack archive that is not shipped"
            hint = "it has no kernels there, so ship the SDK's .kpack folder only if a feature of it fails"
            yield file.finding(_CODE, "warning", message, hint)
            continue
        yield Component(
            f"{file.name} (kpack)", file.wheel.owner, in_order(archs), places=places([file, *present])
        )
        missing = [arch for arch in own_targets(policy) if not serves(archs, arch)]
        if (missing or not archs) and not any(found.problem for found in present.values()):
            fault = (
                f"has its code for {listed_archs(missing, 30, 'or') or 'any GPU'}"
                if archs or missing
                else "is shipped"
            )
            yield file.finding(
                _CODE,
                "error",
                f"{file.name} keeps its GPU code in {listed(reference.paths, 3, 'or')}, "
                f"and no such file {fault}",
                f"ship each target's archive from the SDK's .kpack folder "
                f"as {shown(_joined(file, reference.paths[0]))}",
            )


def _has_only_variables(library: InstalledFile) -> bool:
    """As rocFFT does, which compiles its kernels at run time and needs the rest only for callbacks."""
    member = library.member
    return mentions(member, "__hipRegisterVar") and not mentions(member, "__hipRegisterFunction")


def _kpack_patterns(library: InstalledFile, reference: PackReference) -> list[str]:
    return [escape(_joined(library, path)).replace(ARCH_PLACEHOLDER, "*").lower() for path in reference.paths]


def _joined(library: InstalledFile, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(library.path), path.replace("\\", "/")))


def check_runtime(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    if any(matches_any(name, ["amd_comgr*.dll", "libamd_comgr*.so*"]) for name in image.binaries):
        return
    for name, files in image.binaries.items():
        for file in files if matches_any(name, ["amdhip64*.dll", "libamdhip64*.so*"]) else ():
            yield file.finding(
                "runtime-split",
                "warning",
                f"{file.name} is shipped without amd_comgr, so it will mix with the driver's",
                "ship amd_comgr from the same SDK beside it, or leave both to the driver",
            )
