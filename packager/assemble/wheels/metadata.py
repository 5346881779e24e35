"""Has hatchling make a wheel's metadata, licence files and __init__.py. It never sees the payload."""

import re
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import msgpack

from packager.assemble.plan import PlannedFile, generated
from packager.assemble.wheels.hook_runner import HookRunner
from packager.cache.entries import Entries, key_of
from packager.errors import InputError
from packager.process import last_words
from packager.sources.content import read_content

# No source's name starts with an underscore, so the licences cannot land in this folder.
_PYTHON_FOLDER = "_python"
_REWRITTEN = re.compile(r"[^/]+\.dist-info/(WHEEL|RECORD)")


def run_hatchling(
    project: Mapping[str, object],
    modules: Sequence[PlannedFile],
    licenses: Sequence[PlannedFile],
    hooks: HookRunner | None = None,
) -> list[PlannedFile]:
    """The files of the pure wheel for this `[project]` table, less the WHEEL and RECORD that will change."""
    inputs = {f"{_PYTHON_FOLDER}/{file.path}": file for file in modules} | {
        file.path: file for file in licenses
    }
    selection = {
        "only-include": [_PYTHON_FOLDER],
        "sources": [_PYTHON_FOLDER],
        "bypass-selection": not modules,
    }
    pyproject = {
        "build-system": {"requires": ["hatchling"], "build-backend": "hatchling.build"},
        "project": {**project, "license-files": [file.path for file in licenses]},
        "tool": {
            "hatch": {
                "metadata": {"allow-direct-references": True},
                "build": {"ignore-vcs": True, "targets": {"wheel": selection}},
            }
        },
    }
    key = key_of(
        "members", version("hatchling"), pyproject, {path: file.scan.sha256 for path, file in inputs.items()}
    )
    entries = Entries("metadata")
    if cached := entries.read(key):
        members = msgpack.unpackb(cached)
    else:
        with nullcontext(hooks) if hooks else HookRunner() as runner:
            members = _build(str(project["name"]), pyproject, inputs, runner)
        entries.write(key, [msgpack.packb(members)])

    given = {file.path: file for file in (*modules, *licenses)}
    files = []
    for name, data in members.items():
        file = generated(name, data, "wheel metadata")
        if original := given.get(name.rpartition(".dist-info/licenses/")[2]):
            file = replace(file, origin=original.origin, reason=original.reason)
        files.append(file)
    return files


def _build(
    name: str, pyproject: Mapping[str, object], inputs: Mapping[str, PlannedFile], hooks: HookRunner
) -> dict[str, bytes]:
    import tomlkit
    from build import BuildBackendException, ProjectBuilder
    from wheel.wheelfile import WheelFile

    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        if (result := hooks.run(cmd, cwd or ".", extra_environ or {})).returncode:
            raise InputError(f"hatchling rejects the metadata of {name}: {last_words(result, 1)}")

    with tempfile.TemporaryDirectory(prefix="packager-") as temporary:
        folder = Path(temporary, "project")
        for path, data in [("pyproject.toml", tomlkit.dumps(pyproject).encode()), *_contents(inputs)]:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
        try:
            built = ProjectBuilder(folder, sys.executable, runner).build("wheel", temporary)
        except BuildBackendException as error:
            raise error.exception from None
        with WheelFile(built) as wheel:
            return {
                member: wheel.read(member) for member in wheel.namelist() if not _REWRITTEN.fullmatch(member)
            }


def _contents(inputs: Mapping[str, PlannedFile]) -> Iterable[tuple[str, bytes]]:
    return ((path, read_content(file.content)) for path, file in inputs.items())
