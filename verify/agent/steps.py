"""Importing each extension module, and the suite's own steps: imports and commands."""

from __future__ import annotations

import os
import re
import shutil
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import IO, Any, Iterator

from launcher.child import last_line
from launcher.facts import name_matches

from .session import Session, Step, StepError, check_exit

# It says what it is about to import, since a crash says nothing.
_IMPORTER = (
    "import importlib, sys\nfor name in sys.argv[1:]: print(name, flush=True); importlib.import_module(name)"
)
_INSTALLED_WITH_MODULES = re.compile(r"^[^/]+\.data/(pure|plat)lib/")
_TOP_LEVEL = re.compile(r"([^\W\d]\w*)(?:/__init__\.py|\.py)")
_EXTENSIONS_STEP = "extension modules"
_OPTIONAL_HINT = "if the package works without it, name its file in `optional` under the recipe's [external]"


def run_steps(session: Session, installed: list[str]) -> None:
    """`installed` are the wheels' file names. Another GPU's are not among them."""
    job = session.job
    wheels = [job.unpacked / w.file for w in job.release.wheels if os.path.basename(w.file) in installed]
    extensions = [module for wheel in wheels for module in _extension_modules(wheel, job.release.optional)]
    if extensions:
        with session.step("import", job.limit("check"), name=_EXTENSIONS_STEP) as step:
            # Each by itself, since one that loads only after another would fail a user who imports it first.
            for module in extensions:
                _import_modules(session, step, [module], {}, _OPTIONAL_HINT)
            _note_imported(step, extensions)
    for wanted in job.suite["steps"]:
        with session.step(wanted["kind"], job.limit("check"), name=wanted["label"]) as step:
            if wanted["kind"] == "import":
                modules = _modules_meant(wanted["imports"], wheels, extensions)
                _import_modules(session, step, modules, wanted["env"])
                _note_imported(step, modules)
            else:
                _run_command(session, step, wanted)


def _extension_modules(wheel: Path, optional: list[str]) -> Iterator[str]:
    """Those that this Python would find. A library may be named like one, and have no start function."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            *folders, filename = _INSTALLED_WITH_MODULES.sub("", member).split("/")
            stem, dot, ending = filename.partition(".")
            parts = folders if stem == "__init__" else [*folders, stem]
            if not parts or dot + ending not in EXTENSION_SUFFIXES or not all(map(str.isidentifier, parts)):
                continue
            if any(name_matches(filename, pattern) for pattern in optional):
                continue
            with archive.open(member) as stream:
                if ending not in ("so", "pyd") or _has_start_function(stream, parts[-1]):
                    yield ".".join(parts)


def _has_start_function(stream: IO[bytes], module: str) -> bool:
    names = [f"{prefix}{module}\0".encode() for prefix in ("PyInit_", "PyModExport_")]
    window = b""
    while chunk := stream.read(1 << 20):
        window = window[-len(names[1]) :] + chunk
        if any(name in window for name in names):
            return True
    return False


def _modules_meant(names: list[str], wheels: list[Path], extensions: list[str]) -> list[str]:
    everything: list[str] = []
    for wheel in wheels if "*" in names else ():
        with zipfile.ZipFile(wheel) as archive:
            paths = [_INSTALLED_WITH_MODULES.sub("", member) for member in archive.namelist()]
        everything += [match[1] for match in map(_TOP_LEVEL.fullmatch, paths) if match]
    everything += [module.partition(".")[0] for module in extensions]
    modules = list(dict.fromkeys(m for name in names for m in (everything if name == "*" else [name])))
    if not modules:
        hint = "give the suite a step with `imports` or `command`"
        raise StepError("import-none", "the wheels have no top-level module to import", hint, "not run")
    return modules


def _import_modules(
    session: Session, step: Step, modules: list[str], variables: dict[str, str], hint: str = ""
) -> None:
    command = [session.job.python, "-I", "-c", _IMPORTER, *modules]
    status, stdout, stderr = session.run(step, command, variables)
    reached = [line for line in stdout.splitlines() if line in modules]
    last = f"`import {(reached or modules)[-1]}`"
    check_exit(last, status, stdout, stderr, code="import-failed", hint=hint)
    if reached[-1:] != modules[-1:]:
        raise StepError("import-failed", f"{last} ended the process")


def _note_imported(step: Step, modules: list[str]) -> None:
    step.observed = {"modules": modules}
    step.summary = f"imported {', '.join(modules[:10])}" + (
        f" and {len(modules) - 10} more" if modules[10:] else ""
    )


def _run_command(session: Session, step: Step, wanted: dict[str, Any]) -> None:
    job = session.job
    places = {"{python}": str(job.python), "{release}": str(job.unpacked)}
    program, *arguments = (
        re.sub(r"\{python\}|\{release\}", lambda m: places[m[0]], w) for w in wanted["command"]
    )
    search = os.pathsep.join([str(job.python.parent), os.environ.get("PATH", "")])
    found = shutil.which(
        str(job.unpacked / program) if re.search(r"[/\\]", program) else program, path=search
    )
    if not found:
        hint = "give a path inside the zip, or the name of a script that a wheel installs"
        raise StepError("command-failed", f"there is no program {wanted['command'][0]}", hint)
    try:
        status, stdout, stderr = session.run(step, [found, *arguments], wanted["env"], job.unpacked)
    except OSError as error:
        raise StepError("command-failed", f"{wanted['command'][0]} does not start: {error}") from error
    if status != wanted["status"]:
        check_exit(wanted["command"][0], status, stdout, stderr, code="command-failed")
        raise StepError(
            "command-failed", f"{wanted['command'][0]} exited with 0, not with {wanted['status']}"
        )
    if wanted["output"] and not re.search(wanted["output"], f"{stdout}\n{stderr}", re.MULTILINE):
        said = last_line(f"{stdout}\n{stderr}") or "nothing"
        message = f"{wanted['command'][0]} did not print `{wanted['output']}`; it ended with: {said}"
        raise StepError("command-failed", message)
    step.summary = f"exited with {status}" + (
        f" and printed `{wanted['output']}`" if wanted["output"] else ""
    )
