"""Loads the release's native code, each piece in a process of its own. Every run does, whatever its suite."""

from __future__ import annotations

import json
import re
import time
import zipfile
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import IO, Any, Iterator

from launcher.facts import canonical_name, is_library_name, name_matches

from .session import Session, Step, StepError, check_exit

_STEP_NAME = "native code"
_INSTALLED_WITH_MODULES = re.compile(r"^[^/]+\.data/(pure|plat)lib/")
_MOST_SHOWN = 10
_MOST_OTHER_ORDERS = 5
_OPTIONAL_HINT = "if the package works without it, name its file in `optional` under the recipe's [external]"

# Its last line says how far it got, since an import may also end the process with status 0.
_IMPORTER = """import importlib, json, sys
begun, state = [], {"imported": []}
sys.addaudithook(lambda event, args: event == "import" and begun.append(args[0]))
try:
    for name in sys.argv[1:]:
        print(name, flush=True)
        importlib.import_module(name)
        state["imported"].append(name)
except ModuleNotFoundError as error:
    state["absent"] = error.name
    raise
finally:
    state["undone"] = [name for name in dict.fromkeys(begun) if name not in sys.modules]
    print("\\npackager-import", json.dumps(state), flush=True)
"""
# The loader may refuse a sound plugin, or another processor's DLL. The audit judges those.
_LIBRARY_LOADER = """import ctypes, importlib, os, sys, sysconfig
package, path = sys.argv[1:]
package and importlib.import_module(package)
try:
    ctypes.CDLL(os.path.join(sysconfig.get_path("platlib"), path))
except OSError as error:
    print("\\npackager-refused", error)
"""


@dataclass(frozen=True)
class Contents:
    """What one wheel installs among the modules."""

    path: Path
    members: dict[str, str]
    """The name in the wheel, by the path below site-packages."""

    @classmethod
    def of(cls, wheel: Path) -> Contents:
        with zipfile.ZipFile(wheel) as archive:
            members = {_INSTALLED_WITH_MODULES.sub("", name): name for name in archive.namelist()}
        return cls(wheel, {path: name for path, name in members.items() if ".data/" not in path})

    def extensions(self) -> Iterator[tuple[str, str]]:
        """Each module's path and name. A library may be named like one, and have no start function."""
        with zipfile.ZipFile(self.path) as archive:
            for path, member in self.members.items():
                *folders, filename = path.split("/")
                stem, dot, ending = filename.partition(".")
                parts = folders if stem == "__init__" else [*folders, stem]
                if parts and dot + ending in EXTENSION_SUFFIXES and all(map(str.isidentifier, parts)):
                    with archive.open(member) as stream:
                        if _has_start_function(stream, parts[-1]):
                            yield path, ".".join(parts)

    def package_of(self, path: str) -> str:
        """The outermost package that holds this path, below any namespace. Empty if there is none."""
        folders = path.split("/")[:-1]
        for depth in range(1, len(folders) + 1):
            if "/".join([*folders[:depth], "__init__.py"]) in self.members:
                return ".".join(folders[:depth]) if all(map(str.isidentifier, folders[:depth])) else ""
        return ""

    def top_level_modules(self) -> list[str]:
        packages = [self.package_of(path) for path in self.members if path.endswith("/__init__.py")]
        modules = [path[:-3] for path in self.members if path.endswith(".py") and path[:-3].isidentifier()]
        return [
            *filter(None, packages),
            *modules,
            *(name for _, name in self.extensions() if "." not in name),
        ]

    def may_require(self, module: str) -> bool:
        """Whether its METADATA names this project, as it does for an extra or another system."""
        members = [name for name in self.members if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        with zipfile.ZipFile(self.path) as archive:
            metadata = archive.read(members[0]).decode(errors="replace")
        required = re.findall(r"(?m)^Requires-Dist: *([\w.-]+)[^;\n]*;", metadata)
        # A project's modules may have longer names, as cffi's _cffi_backend has.
        return any(f"_{canonical_name(name)}_" in f"_{canonical_name(module)}_" for name in required)


def _has_start_function(stream: IO[bytes], module: str) -> bool:
    names = [f"{prefix}{module}\0".encode() for prefix in ("PyInit_", "PyModExport_")]
    window = b""
    while chunk := stream.read(1 << 20):
        window = window[-len(names[1]) :] + chunk
        if any(name in window for name in names):
            return True
    return not module.isascii()  # Its function has an encoded name.


class ImportFailure(StepError):
    """`absent` is the module that was not found, if any. `undone` are those whose import had begun."""

    def __init__(self, error: StepError, state: dict[str, Any]) -> None:
        super().__init__(error.code, str(error), error.hint)
        self.absent: str = state.get("absent") or ""
        self.undone: list[str] = state.get("undone", [])


def import_modules(session: Session, step: Step, modules: list[str], variables: dict[str, str]) -> None:
    """In one process, in this order."""
    status, stdout, stderr = session.run(
        step, [session.job.python, "-I", "-c", _IMPORTER, *modules], variables
    )
    reports = re.findall(r"(?m)^packager-import (\{.*\})$", stdout)
    state = json.loads(reports[-1]) if reports else {}
    reached = [line for line in stdout.splitlines() if line in modules]
    last = f"`import {(reached or modules)[-1]}`"
    try:
        check_exit(last, status, "", stderr, code="import-failed")
        if state.get("imported") != modules:
            raise StepError("import-failed", f"{last} ended the process")
    except StepError as error:
        raise ImportFailure(error, state) from None


def briefly(names: list[str], separator: str = ", ") -> str:
    more = f"{separator}and {len(names) - _MOST_SHOWN} more" if names[_MOST_SHOWN:] else ""
    return separator.join(names[:_MOST_SHOWN]) + more


def load_native_code(session: Session, wheels: list[Contents]) -> bool:
    """Returns whether there is any. A wheel with no extension module has its libraries loaded instead."""
    job, pieces = session.job, []
    for wheel in wheels:
        extensions = dict(wheel.extensions())
        # The doctor has loaded a provider's libraries, in the order that they need.
        libraries = [] if extensions or job.provider.name else filter(is_library_name, wheel.members)
        for path in (*extensions, *libraries):
            names = (wheel.members[path], path.rpartition("/")[2])
            if not any(name_matches(name, pattern) for name in names for pattern in job.may_not_load):
                pieces.append((wheel, path, extensions.get(path)))
    if pieces:
        with session.step("import", job.limit("check"), name=_STEP_NAME) as step:
            _load_each(session, step, pieces)
    return bool(pieces)


def _load_each(session: Session, step: Step, pieces: list[tuple[Contents, str, str | None]]) -> None:
    loaded, failures, cyclic = [], [], {}
    for wheel, path, module in pieces:
        _renew_time_limit(session, step)
        try:
            if module is None:
                loaded += _load_library(session, step, wheel, path)
            else:
                loaded += _import_extension(session, step, wheel, module)
        except StepError as error:
            if isinstance(error, ImportFailure) and module and "circular import" in str(error):
                cyclic[module] = error
            else:
                failures.append(session.blame(step, error))
    # Part of an import cycle loads only by way of another part.
    for module, failure in cyclic.items():
        package = module.partition(".")[0] + "."
        begun = [[name] for name in failure.undone if name.startswith(package) and name != module]
        orders = [[name for name in loaded if name.startswith(package)], *begun[:_MOST_OTHER_ORDERS]]
        if any(_imports(session, step, [*first, module]) for first in orders):
            loaded.append(module)
        else:
            failures.append(failure)
    step.observed = {"modules": loaded}
    step.summary = f"loaded {briefly(loaded) or 'nothing'}"
    if failures:
        # What is wrong with the release comes before what the host lacks.
        failures = [error for error in failures if error.status == "failed"] or failures
        first, said = failures[0], briefly(list(dict.fromkeys(map(str, failures))), "\n")
        raise StepError(first.code, said, first.hint or _OPTIONAL_HINT, first.status)


def _renew_time_limit(session: Session, step: Step) -> None:
    step.limit = time.monotonic() - step.started + session.job.limit("check")


def _import_extension(session: Session, step: Step, wheel: Contents, module: str) -> list[str]:
    """Returns its name, or nothing if it serves only a dependency that is optional."""
    try:
        import_modules(session, step, [module], {})
    except ImportFailure as failure:
        if failure.absent and wheel.may_require(failure.absent):
            return []
        raise
    return [module]


def _imports(session: Session, step: Step, modules: list[str]) -> bool:
    _renew_time_limit(session, step)
    try:
        import_modules(session, step, modules, {})
    except ImportFailure:
        return False
    return True


def _load_library(session: Session, step: Step, wheel: Contents, path: str) -> list[str]:
    """Returns its path, or nothing if it does not load by itself."""
    command = [session.job.python, "-I", "-c", _LIBRARY_LOADER, wheel.package_of(path), path]
    status, stdout, stderr = session.run(step, command)
    check_exit(f"loading {path}", status, stdout, stderr, code="import-failed")
    if refusal := re.search(r"(?m)^packager-refused (.*)", stdout):
        cause = session.blame(step, StepError("import-failed", f"{path} does not load: {refusal[1]}"))
        if cause.status != "failed":
            raise cause
    return [] if refusal else [path]
