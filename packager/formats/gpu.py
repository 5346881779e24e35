"""Where GPU code lies: in a host library's sections, or in a code-object file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from packager.formats.amdgpu import ELF_HEADER_SIZE, ELF_MAGIC, code_object_arch
from packager.formats.bundle import Bundles, read_bundles
from packager.formats.kpack import KpackReference, read_reference
from packager.formats.pe import Section
from packager.formats.view import FormatError, View, decode

_BUNDLE_SECTIONS = (".hip_fat", ".hip_fatbin")
_KPACK_SECTIONS = (".kpackrf", ".rocm_kpack_ref")
_ELF_NO_BITS = 8


@dataclass(frozen=True, slots=True)
class GpuFacts:
    bundles: tuple[Bundles, ...] = ()
    """A bare code object counts as one bundle."""
    kpack: KpackReference | None = None
    """Where the code was moved to."""
    problem: str | None = None


def gpu_code_in_pe(view: View, sections: Sequence[Section]) -> GpuFacts | None:
    return _read_sections(view, ((section.name, section.offset, section.size) for section in sections))


def gpu_code_in_elf(view: View) -> GpuFacts | None:
    try:
        sections = list(_elf_sections(view))
    except FormatError:
        return None  # The loader does not need the section table.
    return _read_sections(view, sections)


def read_code_file(view: View) -> GpuFacts:
    head = view.peek(0, ELF_HEADER_SIZE)
    if head.startswith(ELF_MAGIC):
        return GpuFacts((Bundles((code_object_arch(head, view.size),)),))
    if bundles := read_bundles(view, 0, view.size):
        return GpuFacts(bundles)
    raise FormatError("it holds only zeros")


def _read_sections(view: View, sections: Iterable[tuple[str, int, int]]) -> GpuFacts | None:
    places = {name: (offset, size) for name, offset, size in sections}
    try:
        # A split library keeps its bundle section, emptied.
        for name in places.keys() & _KPACK_SECTIONS:
            return GpuFacts(kpack=read_reference(view, *places[name]))
        for name in places.keys() & _BUNDLE_SECTIONS:
            offset, size = places[name]
            if bundles := read_bundles(view, offset, offset + size):
                return GpuFacts(bundles)
            raise FormatError(f"its {name} section holds no bundle")
    except FormatError as error:
        return GpuFacts(problem=str(error))
    return None


def _elf_sections(view: View) -> Iterator[tuple[str, int, int]]:
    what = "its section table"
    if view.peek(4, 2) != b"\2\1":  # HIP has only 64-bit little-endian hosts.
        return
    table, entry_size, entries, names_index = view.unpack("<40xQ10x3H", 0, what)
    (names,) = view.unpack("<24xQ", table + entry_size * names_index, what)
    for index in range(entries):
        name, kind, offset, size = view.unpack("<II16xQQ", table + entry_size * index, what)
        label = decode(view.read(names + name, min(32, view.size - names - name), what).partition(b"\0")[0])
        yield label, offset, 0 if kind == _ELF_NO_BITS else size
