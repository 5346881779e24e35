"""Finds what may be device code among a library's ordinary data, in flat memory."""

import re
from collections.abc import Iterator, Sequence

from stringzilla import find

from packager.formats.elf import ElfSection
from packager.formats.pe import Section
from packager.formats.view import SEARCH_BYTES, FormatError, View
from packager.grouping import grouped

_ALIKE_BYTES = 7
_MOST_HITS = 500_000
_PROGBITS = 1
# Host code, its tables, and the sections that the vendors' readers walk.
_NOT_DATA = re.compile(
    r"\.(l?text|z?debug|eh_frame|gcc_except|plt|got|[px]data|reloc|hip_fat|nv_fatb)|__nv_rel"
)


def find_in_data(
    view: View, sections: Sequence[Section | ElfSection], magics: Sequence[bytes]
) -> Iterator[tuple[int, int]]:
    """Each offset where one of `magics` starts, in order, and where its section ends."""
    overlap, hits, end = max(map(len, magics)) - 1, 0, 0
    # Each search is a pass over the data, so magics that begin alike share one.
    by_start = grouped((magic[:_ALIKE_BYTES], magic) for magic in magics)
    wanted, stems = tuple(magics), [stem if alike[1:] else alike[0] for stem, alike in by_start.items()]
    for section in sorted(filter(_is_data, sections), key=lambda section: section.offset):
        first = max(section.offset, end)
        end = max(end, min(section.offset + section.size, view.size))
        for start in range(first, end, SEARCH_BYTES):
            chunk = view.peek(start, min(SEARCH_BYTES + overlap, end - start))
            found = sorted(offset for stem in stems for offset in _offsets(chunk, stem))
            if (hits := hits + len(found)) > _MOST_HITS:
                raise FormatError(f"its data holds more than {_MOST_HITS:,} pieces of GPU code")
            yield from ((start + offset, end) for offset in found if chunk.startswith(wanted, offset))


def _is_data(section: Section | ElfSection) -> bool:
    is_stored = not isinstance(section, ElfSection) or section.kind == _PROGBITS
    return is_stored and not _NOT_DATA.match(section.name)


def _offsets(chunk: bytes, magic: bytes) -> Iterator[int]:
    offset = -1
    while 0 <= (offset := find(chunk, magic, offset + 1)) < SEARCH_BYTES:
        yield offset
