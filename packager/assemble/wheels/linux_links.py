"""Leads the binaries of Linux wheels to their libraries, and away from the build machine's folders."""

import posixpath
from collections.abc import Container
from contextlib import nullcontext
from dataclasses import astuple, replace
from pathlib import Path
from threading import Lock

from packager.assemble.plan import PlannedFile
from packager.assemble.scan import Scanner
from packager.assemble.wheels.build_folders import without_build_folders
from packager.assemble.wheels.elf_edit import EditError, ElfEdit, check_edit, edit_elf, editor_version
from packager.assemble.wheels.linking import Linked, Linking, Place
from packager.assemble.wheels.linux_routes import Routes, place_of
from packager.assemble.wheels.linux_scripts import with_starters
from packager.assemble.workers import Workers
from packager.audit.image import InstalledFile
from packager.cache import cached_folder
from packager.cache.entries import key_of
from packager.files import write_chunks
from packager.findings import Finding
from packager.sources.content import DiskFile

# patchelf holds a file in memory twice.
_LARGE_BYTES = 128 << 20
_ONE_LARGE_FILE = Lock()
# Raise it when the same edit gives other bytes, since the cache keeps the results.
_EDITS_VERSION = 2


def link_linux(linking: Linking, scanner: Scanner, workers: Workers, scratch: Path | None) -> Linked:
    """The edited files lie in `scratch`, or with None in the cache, where the next build finds them."""
    routes = Routes(linking)
    if notes := [_moved_note(file) for file in routes.stranded_scripts]:
        programs = set(map(place_of, routes.stranded_scripts))
        linking = replace(linking, wheels=tuple(with_starters(wheel, programs) for wheel in linking.wheels))
        routes = Routes(linking)
    files = {(wheel.filename, file.path): file for wheel in linking.wheels for file in wheel.files}
    renamed = {
        place_of(file): posixpath.join(posixpath.dirname(file.member.name), name)
        for file, name in routes.names.items()
    }

    def edited(file: InstalledFile) -> PlannedFile | Finding:
        place = place_of(file)
        moved = replace(files[place], path=renamed.get(place, file.member.name))
        try:
            return _edited(moved, routes.edits[file], scanner, scratch and scratch / key_of(*place)[:16])
        except EditError as error:
            return _uneditable(error, file.wheel.owner, file.member.name)

    findings, changed = dict.fromkeys((*notes, *routes.findings)), dict[Place, PlannedFile]()
    # The largest go first, so that none is left to run alone at the end.
    ordered = sorted(routes.edits, key=lambda file: -file.member.size)
    for file, result in zip(ordered, workers.map(edited, ordered), strict=True):
        if isinstance(result, Finding):
            findings[result] = None
            renamed.pop(place_of(file), None)
        else:
            changed[place_of(file)] = result
    wheels = (
        replace(wheel, files=tuple(changed.get((wheel.filename, file.path), file) for file in wheel.files))
        for wheel in linking.wheels
    )
    return Linked(tuple(wheels), renamed, tuple(findings))


def remove_build_folders(
    files: list[PlannedFile], wheel: str | None, shipped: Container[str], scanner: Scanner
) -> list[Finding]:
    """Replaces those of `files` whose run path names the build machine's folders."""
    findings = []
    for index, file in enumerate(files):
        elf = file.scan.facts.elf if file.scan.facts else None
        if elf and (edit := without_build_folders(elf, shipped)):
            try:
                edited = _edited(file, edit, scanner, None)
                files[index] = replace(edited, reason=f"{file.reason}; run path shortened")
            except EditError as error:
                findings.append(_uneditable(error, wheel, file.path))
    return findings


def _uneditable(error: EditError, wheel: str | None, path: str) -> Finding:
    hint = (
        "link it again, keeping its section headers, with a run path that starts at $ORIGIN; "
        "on Windows, try from Linux or macOS"
    )
    return Finding("binary-uneditable", "error", f"a binary cannot be edited: {error}", hint, wheel, path)


def _moved_note(program: InstalledFile) -> Finding:
    message = (
        f"a program needs libraries in site-packages, and is moved to {program.wheel.name}.scripts there"
    )
    return program.finding("program-moved", "note", message, "a script of the same name starts it")


def _edited(file: PlannedFile, edit: ElfEdit, scanner: Scanner, folder: Path | None) -> PlannedFile:
    facts, editor = file.scan.facts, editor_version()
    assert facts

    def fill(folder: Path) -> None:
        assert facts.elf
        write_chunks(folder / "edited", file.chunks())
        with _ONE_LARGE_FILE if file.scan.size > _LARGE_BYTES else nullcontext():
            edit_elf(folder / "edited", facts.elf, edit)

    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        fill(folder)
    else:
        key = key_of(editor, _EDITS_VERSION, file.scan.sha256, astuple(edit))
        folder = cached_folder("unpacked", key[:32], fill, checked=True)
    content = DiskFile(str(folder / "edited"), (folder / "edited").stat().st_size)
    scan = scanner.scan(file.path, content)
    check_edit(facts, scan.facts, edit)
    return replace(file, content=content, scan=scan, reason=f"{file.reason}; led to its libraries")
