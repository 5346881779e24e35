"""Files shaped like hipBLASLt's `library` folder: MessagePack indexes, and true GPU code."""

import zlib
from collections.abc import Iterator, Mapping

from packager.sample import MARKER, toolchain
from packager.sample.libraries import FAMILY

# An SDK also serves GPUs that a release does not target.
ARCHITECTURES = ("gfx1100", *FAMILY, "gfx1201")
_PROBLEM = "Type_HH_HPA_Contraction_l_Ailk_Bljk_Cijk_Dijk"


def data_files(*, flat: bool) -> Iterator[tuple[str, bytes]]:
    """Each file's path below `hipblaslt/library`, with its content."""
    yield "hipblasltExtOpLibrary.dat", _message_pack({arch: f"extop_{arch}.co" for arch in ARCHITECTURES})
    yield "hipblasltTransform.hsaco", toolchain.offload_bundle(ARCHITECTURES)
    for arch in ARCHITECTURES:
        for name, content in _files_for(arch):
            yield name if flat else f"{arch}/{name}", content


def _files_for(arch: str) -> Iterator[tuple[str, bytes]]:
    solution = f"TensileLibrary_{_PROBLEM}_{arch}"
    yield f"TensileLibrary_lazy_{arch}.dat", _message_pack({"processor": arch, "library": solution})
    yield f"TensileLiteLibrary_lazy_{arch}_Mapping.dat", _message_pack({"0": solution})
    # Stored, not deflated: zlib and zlib-ng would give different bytes.
    yield f"{solution}.dat.zlib", zlib.compress(_message_pack({"kernel": "sample_kernel"}), level=0)
    yield f"{solution}.co", toolchain.offload_bundle([arch], compressed=True)
    yield f"Kernels.so-000-{arch}.hsaco", toolchain.code_object(arch)
    yield f"extop_{arch}.co", toolchain.code_object(arch)


def _message_pack(entries: Mapping[str, str]) -> bytes:
    """A map of under 16 entries (0x80 + count), whose strings are each under 256 bytes (0xd9, length)."""
    marked = {"origin": MARKER, **entries}
    words = (word.encode() for pair in marked.items() for word in pair)
    return bytes([0x80 + len(marked)]) + b"".join(bytes([0xD9, len(word)]) + word for word in words)
