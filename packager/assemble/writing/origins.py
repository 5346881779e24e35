"""What a build was made from, as its manifest records it for `publish`'s provenance.

It stays out of the zip, whose bytes, and so whose evidence, must outlast a new commit or comment.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from packager import __version__
from packager.assemble.inputs import Inputs, Planned
from packager.assemble.plan import AdoptedWheel, PlannedFile
from packager.assemble.wheels.sbom import public_location
from packager.errors import MachineError
from packager.files import sha256_of
from packager.grouping import grouped
from packager.lock.file import Lock
from packager.process import run_tool
from packager.recipe.locate import is_bundled
from packager.recipe.private_values import recorded_values
from packager.recipe.strict import Strict


class Material(Strict):
    name: str
    sha256: str | None = None
    """Of the whole file or folder."""
    shipped: str | None = None
    """Of a source: the hash of a listing, like sha256sum's, of the files that were taken from it."""
    uri: str | None = None


class Origins(Strict):
    packager: str
    recipe: Material
    includes: tuple[Material, ...] = ()
    lock: Material | None = None
    commit: str | None = None
    is_modified: bool = False
    """Whether the commit's files had been changed, or the recipe was not among them."""
    sources: tuple[Material, ...] = ()
    options: dict[str, object] = Field(default_factory=dict)


def origins_of(inputs: Inputs, planned: Planned, lock: tuple[Path, Lock] | None, *, fast: bool) -> Origins:
    *includes, recipe = map(_file, planned.release.files)
    commit, is_modified = _git_state(None if is_bundled(inputs.recipe) else inputs.recipe)
    options = {
        "set": recorded_values(inputs.values),
        "target": list(inputs.targets),
        "python": [one.release.python for one in planned.each],
        "sample": inputs.sample,
        "fast": fast,
    }
    return Origins(
        packager=__version__,
        recipe=recipe,
        includes=tuple(includes),
        lock=_file(lock[0]) if lock else None,
        commit=commit,
        is_modified=is_modified,
        sources=tuple(
            dict.fromkeys(m for one in planned.each for m in _sources(one, lock[1] if lock else None))
        ),
        options={name: value for name, value in options.items() if value},
    )


def _file(path: Path) -> Material:
    return Material(name=path.name, sha256=sha256_of(path))


def _sources(planned: Planned, lock: Lock | None) -> Iterator[Material]:
    """Without a lock or a pin, hashing a whole source would read files that the build has no use for."""
    release, plan = planned.release, planned.plan
    pins = lock.for_python(release.python).sources if lock else {}
    files: list[PlannedFile] = [*plan.files]
    for wheel in plan.wheels:
        files += [wheel.file] if isinstance(wheel, AdoptedWheel) else wheel.files
    for name, taken in sorted(grouped((f.origin.tree.name, f) for f in files if f.origin).items()):
        listing = hashlib.sha256()
        for path, sha256 in sorted({(f.origin.path, f.scan.sha256) for f in taken if f.origin}):
            listing.update(f"{sha256}  {path}\n".encode(errors="surrogateescape"))
        source = release.sources[name]
        whole = pins.get(name) or source.sha256
        yield Material(name=name, sha256=whole, shipped=listing.hexdigest(), uri=public_location(source))


def _git_state(recipe: Path | None) -> tuple[str | None, bool]:
    """Of the recipe's repository. One that comes with the tool leaves it to the working folder."""
    folder = recipe.parent if recipe else None

    def git(*words: str) -> str:
        return run_tool(["git", "--no-optional-locks", *words], doing="ask git", cwd=folder).stdout

    with suppress(MachineError):  # No git, or no repository.
        status = git("status", "--porcelain=v2", "--branch", "--untracked-files=no")
        if commit := re.search(r"^# branch\.oid ([0-9a-f]+)$", status, re.MULTILINE):
            is_changed = any(not line.startswith("#") for line in status.splitlines())
            return commit[1], is_changed or bool(recipe and not git("ls-files", "--", recipe.name))
    return None, False
