"""Takes a finished wheel from a source, to be shipped byte for byte."""

import json
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from packager.assemble.plan import AdoptedWheel, Origin, PlannedFile
from packager.assemble.scan import Scanner
from packager.audit.image import Member, Wheel
from packager.cache.entries import Entries, key_of
from packager.errors import InputError
from packager.findings import Finding
from packager.formats.facts import dump_facts, facts_key, load_facts
from packager.formats.zipread import list_zip
from packager.recipe.info import ReleaseInfo
from packager.recipe.release import Release, WheelRecipe
from packager.sources.content import Content, DiskFile, ZipMember
from packager.sources.resolve import Sources
from packager.sources.tree import cached_copy
from packager.wheelfile.names import WheelName, wheel_name
from packager.wheelfile.platforms import installs_on


def find_wheel(recipe: WheelRecipe, release: Release, sources: Sources) -> Origin | Finding:
    """The one wheel of that name anywhere in the source, or the finding that there is none."""
    source = recipe.table.adopt or ""
    tree = sources.tree_of_wheels(source)
    wheels = {path: path.rpartition("/")[2] for path in tree.files if path.endswith(".whl")}
    names = [recipe.name, *map(wheel_name, recipe.table.alternatives)]
    for name in names:
        found = [path for path, filename in wheels.items() if wheel_name(WheelName.of(filename).name) == name]
        if len(found) > 1:
            found = [path for path in found if suits_release(wheels[path], release)] or found
        if len(found) > 1:
            raise InputError(
                f"the source `{source}` has {len(found)} wheels of {name}: {', '.join(found)}",
                f"name one with --source {source}=FILE",
                path=str(recipe.place.at("adopt")),
            )
        if found:
            return Origin(tree, found[0], source)
    others = f"it has only {', '.join(sorted(wheels.values())[:6])}; " if wheels else ""
    message = f"the source `{source}` has no wheel of {' or '.join(names)}, which {recipe.place} adopts"
    return Finding("file-missing", "error", message, f"{others}pass --source {source}=FILE", recipe.name)


def adopt_wheel(origin: Origin, scanner: Scanner) -> AdoptedWheel:
    return _adopt(origin.path.rpartition("/")[2], origin.content, origin, scanner)


def adopt_dependency(path: Path) -> AdoptedWheel:
    return _adopt(path.name, DiskFile(str(path), path.stat().st_size), None, Scanner())


def _adopt(filename: str, content: Content, origin: Origin | None, scanner: Scanner) -> AdoptedWheel:
    scan = scanner.scan(filename, content)
    file = PlannedFile(f"wheels/{filename}", content, scan, origin, "adopted")
    path, entries = private_copy(file), Entries("facts")
    key = key_of("wheel", filename, scan.sha256, facts_key(filename))
    if listing := entries.read(key):
        return AdoptedWheel(file, Wheel(filename, scan.size, tuple(_members(listing, path))))

    from packager.audit.archive import read_wheel

    wheel = read_wheel(path)
    if not wheel.problems:
        rows = [
            (
                m.name,
                m.size,
                m.sha256,
                m.facts and dump_facts(m.facts).decode(),
                m.is_executable,
                m.credential,
            )
            for m in wheel.members
        ]
        entries.write(key, [json.dumps(rows).encode()])
    return AdoptedWheel(file, wheel)


def dependency_wheels(release: Release, sources: Sources, scanner: Scanner) -> tuple[Wheel, ...]:
    if not (source := release.dependency_wheels) or not release.sources[source].kind:
        return ()
    tree = sources.tree_of_wheels(source)
    paths = [
        path
        for path in tree.files
        if path.endswith(".whl") and suits_release(path.rpartition("/")[2], release)
    ]
    if not paths:
        raise InputError(
            f"the source `{source}` has no wheel for {release.platform}", f"pass --source {source}=PATH"
        )
    return tuple(adopt_wheel(Origin(tree, path, source), scanner).wheel for path in paths)


def private_copy(file: PlannedFile) -> Path:
    """A copy on disk with exactly the scanned bytes, even of a wheel that lies inside a zip."""
    return cached_copy(file.name, file.scan.sha256, file.chunks())


def _members(listing: bytes, path: Path) -> Iterator[Member]:
    @cache
    def contents() -> dict[str, ZipMember]:
        return {entry.name: ZipMember(path, entry) for entry in list_zip(path)}

    def open_member(name: str) -> BinaryIO:
        return contents()[name].open()

    for name, size, sha256, text, is_executable, credential in json.loads(listing):
        facts = load_facts(text.encode()) if text else None
        yield Member(
            name, size, sha256, facts, partial(open_member, name), is_executable, credential=credential
        )


def suits_release(filename: str, release: Release | ReleaseInfo) -> bool:
    return installs_on(filename, release.python, release.platform)
