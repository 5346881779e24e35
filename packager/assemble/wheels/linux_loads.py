"""Finds the files that open a copied library by its name, which no import table shows."""

from collections.abc import Collection, Iterator

from packager.assemble.choose.copies import mentioned
from packager.audit.image import InstalledFile, InstallImage
from packager.audit.python_paths import LARGEST_SOURCE, loader_calls
from packager.audit.run_paths import elf_of
from packager.files import read_chunks


def opens_libraries(file: InstalledFile) -> bool:
    elf = elf_of(file)
    return bool(elf and elf.opens_libraries)


def loads_by_name(
    image: InstallImage, copies: Collection[InstalledFile]
) -> Iterator[tuple[InstalledFile, InstalledFile]]:
    """Each binary or Python file that can open libraries, with each of `copies` that it names."""
    for file in image.files if copies else ():
        if file.name.endswith(".py"):
            calls = loader_calls(file.member.read(LARGEST_SOURCE), file.path)
            yield from ((file, copy) for copy in copies if copy.name.lower() in calls.libraries | calls.words)
        elif (elf := elf_of(file)) and opens_libraries(file):
            # These are in its string table whatever it opens.
            own = {name.rpartition("/")[2] for name in (*elf.needed, elf.soname or "", file.name)}
            if others := {copy.name for copy in copies} - own:
                with file.member.open() as stream:
                    names = set(mentioned(read_chunks(stream, file.member.size), others))
                yield from ((file, copy) for copy in copies if copy.name in names)
