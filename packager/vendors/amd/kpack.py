"""ROCm's kpack: a library names archives, and each holds the GPU code of many libraries."""

from typing import Any

from packager.formats.gpu import PackReference
from packager.formats.view import FormatError, View
from packager.vendors.amd.target_ids import merged

ARCH_PLACEHOLDER = "@GFXARCH@"

_LARGEST_TABLE = 32 << 20
_LARGEST_REFERENCE = 1 << 16


def read_reference(view: View, offset: int, size: int) -> PackReference:
    what = "its kpack reference"
    match _first_value(view.read(offset, min(size, _LARGEST_REFERENCE), what), what):
        case {"kernel_name": str(key), "kpack_search_paths": list(paths)} if paths:
            return PackReference(key, tuple(map(str, paths)))
    raise FormatError(f"{what} names no archive")


def read_contents(view: View) -> dict[str, tuple[str, ...]]:
    """The architectures that an archive has for each library's key."""
    what = "its table of contents"
    magic, start = view.unpack("<4s4xQ", 0, "its header")
    if magic != b"KPAK":
        raise FormatError("it is not a kpack archive")
    table = _first_value(view.read(start, min(view.size - start, _LARGEST_TABLE), what), what)
    entries = table.get("toc") if isinstance(table, dict) else None
    if not isinstance(entries, dict) or not all(isinstance(code, dict) for code in entries.values()):
        raise FormatError(f"{what} is damaged")
    contents: dict[str, set[str]] = {}
    for key, code in entries.items():
        # A library's bundles are filed as `key#0`, `key#1` and so on.
        archs = contents.setdefault(str(key).partition("#")[0], set())
        archs.update(map(str, code))
    return {key: merged(frozenset(archs)) for key, archs in contents.items()}


def _first_value(data: bytes, what: str) -> Any:
    import msgpack

    unpacker = msgpack.Unpacker(max_buffer_size=len(data) + 1)
    unpacker.feed(data)
    try:
        return unpacker.unpack()
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise FormatError(f"{what} is damaged") from error
