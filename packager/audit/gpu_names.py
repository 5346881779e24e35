"""Architectures and Tensile's files, as ROCm's file names spell them."""

import re

_ARCH = re.compile(
    r"gfx(?:\d{1,2}(?:[-_]\d)?[-_]generic|\d{1,2}[0-9a-f]{2}(?![0-9a-z]))(?P<features>(?:[-_](?:xnack|sramecc)[-+]?)*)",
    re.IGNORECASE,
)
_TENSILE_FILE = re.compile(
    r"tensile(lite)?library.*\.(dat|zlib|yaml|co|hsaco)|kernels\.so-\d+.*\.hsaco", re.IGNORECASE
)


def archs_named(text: str) -> list[str]:
    return [
        match[0].removesuffix(match["features"]).lower().replace("_", "-") for match in _ARCH.finditer(text)
    ]


def without_arch(text: str) -> str:
    """`kernels_gfx1151.dll` becomes `kernels_{arch}.dll`."""
    return _ARCH.sub("{arch}", text)


def is_tensile_file(name: str) -> bool:
    return bool(_TENSILE_FILE.fullmatch(name))


def data_folder(path: str) -> str:
    """The folder of a file, above any that is named for an architecture."""
    folder = path.rpartition("/")[0]
    parent, _, last = folder.rpartition("/")
    return parent if _ARCH.fullmatch(last) else folder
