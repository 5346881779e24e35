"""Finds out what kind of code a zip holds, from its bytes. That decides which runs it needs."""

import re
import tempfile
from pathlib import Path

from packager.audit.archive import read_wheel
from packager.audit.gather import Gatherer
from packager.audit.gpu_verdict import unread_files
from packager.audit.image import InstallImage
from packager.audit.python_imports import is_extension_module
from packager.audit.system import unmangled
from packager.evidence.model import Code
from packager.formats.facts import FileFacts
from packager.gpus import Vendor, in_order, vendors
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
    installed = [*image.files, *(image.loose.files if image.loose else ())]
    files = [file.member.facts for file in installed if file.member.facts]
    archs = in_order(arch for facts in files for arch in _architectures(facts))
    called = tuple(vendor.name for vendor in vendors() if any(_calls(vendor, facts) for facts in files))
    is_portable = policy.compiles_kernels or any(unread_files(installed))
    return Code(
        is_native=any(facts.pe or facts.elf or facts.unread for facts in files),
        has_extensions=any(is_extension_module(file) for file, _ in image.inspected),
        uses_gpu=bool(policy.targets or policy.supplied or archs or called or is_portable),
        archs=() if is_portable else archs,
        vendors=called,
    )


def _architectures(facts: FileFacts) -> list[str]:
    embedded = [arch for unit in (facts.gpu.bundles if facts.gpu else ()) for arch in unit.archs]
    packed = [arch for _, archs in facts.pack_contents for arch in archs]
    return embedded + packed


def _calls(vendor: Vendor, facts: FileFacts) -> bool:
    """Whether it links the vendor's driver or runtime, as a wheel that only calls cuBLAS does."""
    patterns = [
        pattern for pattern in (vendor.driver_pattern, vendor.runtime and vendor.runtime.libraries) if pattern
    ]
    libraries = [unmangled(name) for name in facts.needed if not name.startswith(_DISPLAY_LIBRARY)]
    return any(re.fullmatch(pattern, name, re.IGNORECASE) for pattern in patterns for name in libraries)
