"""Takes the build machine's folders out of run paths.

They tell who built the file and where, and whoever can make such a folder on a user's machine
chooses the code that is loaded there.
"""

import re
from collections.abc import Container

from packager.assemble.wheels.elf_edit import ElfEdit
from packager.audit.run_paths import starts_at_origin
from packager.audit.system import is_system_library
from packager.formats.elf import ElfFacts

_INSTALLED_SOFTWARE = re.compile(r"/(opt|lib(32|64)?|usr(?!/(local/)?(src|home)/))(/|$)")


def is_installed_software(folder: str) -> bool:
    return bool(_INSTALLED_SOFTWARE.match(folder))


def without_build_folders(elf: ElfFacts, shipped: Container[str]) -> ElfEdit | None:
    """For a file that needs no other edit. `shipped` has the libraries' names in lower case.

    One that imports a library of the user's machine, or can open one by name, keeps the folders where
    such software is installed.
    """
    imports_one = any(name.lower() not in shipped and not is_system_library(name) for name in elf.needed)
    needs_machine = imports_one or elf.opens_libraries
    kept = tuple(
        entry
        for entry in elf.run_path
        if starts_at_origin(entry) or (needs_machine and is_installed_software(entry))
    )
    return ElfEdit(None, (), kept) if kept != elf.run_path else None
