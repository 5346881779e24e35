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


def without_build_folders(elf: ElfFacts, shipped: Container[str]) -> ElfEdit | None:
    """For a file that needs no other edit. `shipped` has the libraries' names in lower case.

    One that needs a library of the user's machine keeps the folders where such software is installed.
    """
    needs_machine = any(name.lower() not in shipped and not is_system_library(name) for name in elf.needed)
    kept = tuple(
        entry
        for entry in elf.run_path
        if starts_at_origin(entry) or (needs_machine and _INSTALLED_SOFTWARE.match(entry))
    )
    return ElfEdit(None, (), kept) if kept != elf.run_path else None
