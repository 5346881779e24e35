"""Where GPU code lies: in a host library's sections, or in a code-object file."""

from collections.abc import Sequence
from dataclasses import dataclass

from packager.formats.amdgpu import ELF_HEADER_SIZE, ELF_MAGIC, code_object_arch
from packager.formats.bundle import Bundles, read_bundles
from packager.formats.elf import ElfSection
from packager.formats.kpack import KpackReference, read_reference
from packager.formats.pe import Section
from packager.formats.view import FormatError, View

_BUNDLE_SECTIONS = (".hip_fat", ".hip_fatbin")
_KPACK_SECTIONS = (".kpackrf", ".rocm_kpack_ref")


@dataclass(frozen=True, slots=True)
class GpuFacts:
    bundles: tuple[Bundles, ...] = ()
    """A bare code object counts as one bundle."""
    kpack: KpackReference | None = None
    """Where the code was moved to."""
    problem: str | None = None


def gpu_code_in(view: View, sections: Sequence[Section | ElfSection]) -> GpuFacts | None:
    places = {section.name: (section.offset, section.size) for section in sections}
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


def read_code_file(view: View) -> GpuFacts:
    head = view.peek(0, ELF_HEADER_SIZE)
    if head.startswith(ELF_MAGIC):
        return GpuFacts((Bundles((code_object_arch(head, view.size),)),))
    if bundles := read_bundles(view, 0, view.size):
        return GpuFacts(bundles)
    raise FormatError("it holds only zeros")
