"""Architectures and Tensile's files, as ROCm's file names spell them."""

import re

from packager.audit.system import unmangled

_ARCH = re.compile(
    r"gfx(?:\d{1,2}(?:[-_]\d)?[-_]generic|\d{1,2}[0-9a-f]{2}(?![0-9a-z]))(?P<features>(?:[-_](?:xnack|sramecc)[-+]?)*)",
    re.IGNORECASE,
)
# Also ROCm's names for a range, such as gfx115X and gfx11.
_ARCH_OR_RANGE = re.compile(rf"{_ARCH.pattern}|gfx\d{{1,3}}x{{0,2}}(?![0-9a-z])", re.IGNORECASE)
_TENSILE_FILE = re.compile(
    r"tensile(lite)?library.*\.(dat|zlib|yaml|co|hsaco)|kernels\.so-\d+.*\.hsaco", re.IGNORECASE
)


def archs_named(text: str) -> list[str]:
    return [
        match[0].removesuffix(match["features"]).lower().replace("_", "-") for match in _ARCH.finditer(text)
    ]


def without_arch(text: str) -> str:
    """`kernels_gfx1151.dll` becomes `kernels_{arch}.dll`."""
    return _ARCH_OR_RANGE.sub("{arch}", text)


def library_stem(name: str) -> str:
    """`hipblaslt` for `hipblaslt.dll`, `libhipblaslt.dll` and `libhipblaslt.so.1`."""
    return re.sub(r"^lib|\.(dll|so(\.\d+)*)$", "", unmangled(name.lower()))


def is_tensile_file(name: str) -> bool:
    return bool(_TENSILE_FILE.fullmatch(name))


def data_folder(path: str) -> str:
    """The folder of a file, above any that is named for an architecture."""
    folder = path.rpartition("/")[0]
    parent, _, last = folder.rpartition("/")
    return parent if _ARCH_OR_RANGE.fullmatch(last) else folder
