"""Changes the names and the run path in one ELF file, and checks the result with our own reader.

docs/elf-editing.md compares the editors.
"""

import mmap
import sys
from dataclasses import dataclass, fields, replace
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from packager.errors import MachineError
from packager.formats.elf import ElfFacts, ElfFile, Version
from packager.formats.facts import FileFacts
from packager.formats.view import View
from packager.process import last_words, run_tool

# There is no patchelf for Windows.
EDITOR = "repairwheel" if sys.platform == "win32" else "patchelf"

_PT_LOAD, _PT_PHDR = 1, 6


class EditError(Exception):
    """The text completes `a binary cannot be edited: ...`."""


@dataclass(frozen=True)
class ElfEdit:
    soname: str | None
    """None leaves it as it is."""
    needed: tuple[tuple[str, str], ...]
    """Old and new."""
    run_path: tuple[str, ...]
    """Written as DT_RPATH, which LD_LIBRARY_PATH does not override."""


def editor_version() -> str:
    try:
        return f"{EDITOR} {version(EDITOR)}"
    except PackageNotFoundError as error:
        message = f"Linux binaries are edited with {EDITOR}, which is not installed with packager"
        raise MachineError(message, f"pip install {EDITOR}") from error


def edit_elf(path: Path, elf: ElfFacts, edit: ElfEdit) -> None:
    """In place. Raises EditError."""
    started = elf.is_program and _starts_on_old_kernels(path)
    edit = _blank_old_folders(path, edit)
    if EDITOR == "patchelf":
        _with_patchelf(path, elf, edit)
    else:
        _with_repairwheel(path, edit)
    if started and not _starts_on_old_kernels(path):
        raise EditError(f"{EDITOR} would make a program that crashes on older kernels, such as RHEL 8's")


def _blank_old_folders(path: Path, edit: ElfEdit) -> ElfEdit:
    """The editors leave the old strings in the file. Returns the edit for the blanked one."""
    with path.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as data:
        for offset, length in list(ElfFile(View(data)).folder_spans(dict(edit.needed))):
            data[offset : offset + length] = b"/" * length

    def blanked(library: str) -> str:
        folder, slash, name = library.rpartition("/")
        return "/" * len(f"{folder}{slash}".encode()) + name

    return replace(edit, needed=tuple((blanked(old), new) for old, new in edit.needed))


def _starts_on_old_kernels(path: Path) -> bool:
    """They take the program headers to lie as far from the first segment in memory as in the file."""
    try:
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            segments = ElfFile(View(data)).segments
    except ValueError as error:
        raise EditError("the result is unreadable") from error
    shifts = {segment.kind: segment.address - segment.offset for segment in reversed(segments)}
    return _PT_PHDR not in shifts or shifts[_PT_PHDR] == shifts.get(_PT_LOAD)


def _with_patchelf(path: Path, elf: ElfFacts, edit: ElfEdit) -> None:
    # The one on PATH may be an older one, whose results do not survive `strip`.
    program = next(str(f.locate()) for f in distribution("patchelf").files or () if f.name == "patchelf")
    options = [word for pair in edit.needed for word in ("--replace-needed", *pair)]
    options += ["--set-soname", edit.soname] if edit.soname else []
    options += ["--force-rpath", "--set-rpath", ":".join(edit.run_path)] if edit.run_path else []
    # Setting a run path writes over the old string, whose end a symbol's name may share.
    removal = ["--remove-rpath"] if elf.run_path or not elf.passes_run_path else []
    for step in filter(None, (removal, options)):
        result = run_tool([program, *step, path], doing="run patchelf", check=False)
        if result.returncode:
            raise EditError(last_words(result, 1))


def _with_repairwheel(path: Path, edit: ElfEdit) -> None:
    from repairwheel.linux import elffile

    try:
        with path.open("r+b") as stream:
            elffile.ElfFile(stream).rewrite(
                new_soname=edit.soname.encode() if edit.soname else None,
                new_rpath=":".join(edit.run_path).encode(),
                needed_replacements={old.encode(): new.encode() for old, new in edit.needed},
            )
    except (ValueError, LookupError, AssertionError) as error:
        raise EditError(f"repairwheel: {error}") from error


def check_edit(before: FileFacts, after: FileFacts | None, edit: ElfEdit) -> None:
    """Raises EditError unless the edit was made, and all else that the loader or a GPU reads is as it was."""
    assert before.elf
    if not after or not after.elf:
        raise EditError("the result is unreadable")
    names = dict(edit.needed)

    def renamed(needed: Version) -> Version:
        return replace(needed, library=names.get(needed.library, needed.library))

    old, new = before.elf, after.elf
    wanted = replace(
        old,
        # A SONAME makes a library of a file that could also be run.
        is_program=new.is_program,
        soname=edit.soname or old.soname,
        needed=tuple(dict.fromkeys(names.get(name, name) for name in old.needed)),
        needed_versions=tuple(map(renamed, old.needed_versions)),
        run_path=edit.run_path,
        passes_run_path=True,
        # The audit judges that against the pages which the machine may have.
        demands=replace(old.demands, largest_page=new.demands.largest_page),
    )
    wrong = [field.name for field in fields(new) if getattr(wanted, field.name) != getattr(new, field.name)]
    if wrong := wrong + ["GPU code"] * (before.gpu != after.gpu):
        words = ", ".join(wrong).replace("_", " ").replace("demands", "headers")
        raise EditError(f"{EDITOR}'s result is not as intended in its {words}")
