"""Finds out what kind of code a zip holds, from its bytes. That decides which runs it needs."""

import re
import tempfile
from pathlib import Path

from packager.audit.archive import read_wheel
from packager.audit.gather import Gatherer
from packager.audit.image import InstallImage
from packager.audit.python_imports import is_extension_module
from packager.audit.system import unmangled
from packager.evidence.model import Code
from packager.formats.facts import FileFacts
from packager.gpus import in_order, vendors
from packager.recipe.info import ReleaseInfo

# Desktop toolkits link it too, and compute nothing with it.
_DISPLAY_LIBRARY = "libdrm"


def code_in(archive: Path, info: ReleaseInfo) -> Code:
    policy = info.policy
    if policy.provider:  # It says all, and such a release is large.
        return Code(is_native=True, has_extensions=bool(info.wheels), uses_gpu=True)
    with tempfile.TemporaryDirectory(prefix="packager-") as scratch:
        gatherer = Gatherer(Path(scratch))
        gatherer.add(archive)
        wheels = [read_wheel(path, filename=name) for name, path in gatherer.wheels.items()]
    image = InstallImage.of(wheels, gatherer.loose.values())
    files = [facts for _, facts in (*image.inspected, *(image.loose.inspected if image.loose else ()))]
    archs = in_order(arch for facts in files for arch in _architectures(facts))
    is_declared = bool(policy.targets or policy.compiles_kernels or policy.supplied)
    return Code(
        is_native=any(facts.pe or facts.elf or facts.unread for facts in files),
        has_extensions=any(is_extension_module(file) for file, _ in image.inspected),
        uses_gpu=is_declared or bool(archs) or any(map(_calls_gpu, files)),
        archs=() if policy.compiles_kernels else archs,
    )


def _architectures(facts: FileFacts) -> list[str]:
    embedded = [arch for unit in (facts.gpu.bundles if facts.gpu else ()) for arch in unit.archs]
    packed = [arch for _, archs in facts.pack_contents for arch in archs]
    return embedded + packed


def _calls_gpu(facts: FileFacts) -> bool:
    """Whether it links a vendor's driver or runtime, as a wheel that only calls cuBLAS does."""
    patterns = [vendor.driver_pattern for vendor in vendors() if vendor.driver_pattern]
    patterns += [vendor.runtime.libraries for vendor in vendors() if vendor.runtime]
    libraries = [unmangled(name) for name in facts.needed if not name.startswith(_DISPLAY_LIBRARY)]
    return any(re.fullmatch(pattern, name, re.IGNORECASE) for pattern in patterns for name in libraries)
