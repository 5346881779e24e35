"""The environment that --install makes: where it is, what it holds, and mending its Python."""

from __future__ import annotations

import itertools
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .child import THIS_SCRIPT, as_shown, last_line, python_in, run_child
from .facts import Release
from .problems import EXIT_BAD_ENVIRONMENT, EXIT_BAD_INPUT, Finding, LauncherError
from .pythons import Python, ask_python
from .text import saved_object, saved_text

DEFAULT_VENV = THIS_SCRIPT.parent / ".venv"
INSTALL_LOCK = ".install.lock"
_PLACE_FILE = THIS_SCRIPT.parent / ".venv-location.json"
_STATE_NAME = "release-state.json"
_VENV_PARTS = ("pyvenv.cfg", "bin", "Scripts", "lib", "Lib", "lib64", "include", "Include")
_VENV_SECONDS = 300


@dataclass(frozen=True)
class VenvState:
    """Kept in the environment. It is written before the first change, and again after the last."""

    version: str = ""
    python: str = ""
    place: str = ""
    wheels: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of the release's wheels and pins that it has, by name."""
    is_complete: bool = False


@dataclass(frozen=True)
class Venv:
    folder: Path

    @property
    def python(self) -> Path:
        return python_in(self.folder)

    @property
    def is_ours(self) -> bool:
        return os.path.isfile(self.folder / _STATE_NAME)

    def is_at(self, path: str | Path) -> bool:
        return os.path.normcase(os.path.realpath(path)) == os.path.normcase(os.path.realpath(self.folder))

    def state(self) -> VenvState:
        values = saved_object(self.folder / _STATE_NAME)
        return VenvState(
            **{k: values[k] for k, v in asdict(VenvState()).items() if type(values.get(k)) is type(v)}
        )

    def save(self, state: VenvState) -> None:
        (self.folder / _STATE_NAME).write_bytes(json.dumps(asdict(state), indent=2).encode())

    def settings(self) -> dict[str, str]:
        try:
            text = saved_text((self.folder / "pyvenv.cfg").read_bytes())
        except (OSError, ValueError):
            return {}
        return dict(re.findall(r"^(\S+) *= *(.*?)\s*$", text, re.MULTILINE))


def remembered_venv() -> Venv | None:
    """The one that --install last made for the release in this folder."""
    if isinstance(place := saved_object(_PLACE_FILE).get("path"), str):
        return Venv(THIS_SCRIPT.parent / place)
    return Venv(DEFAULT_VENV) if Venv(DEFAULT_VENV).is_ours else None


def remember_venv(venv: Venv) -> list[Finding]:
    """By a relative path where it lies in this folder, so that the two can move together."""
    home, folder = THIS_SCRIPT.parent, venv.folder.resolve()
    try:
        if not venv.is_at(DEFAULT_VENV):
            place = folder.relative_to(home) if home in folder.parents else folder
            _PLACE_FILE.write_bytes(json.dumps({"path": str(place)}).encode())
        elif _PLACE_FILE.exists():
            _PLACE_FILE.unlink()
    except OSError as error:
        message = f"this script cannot note where its environment is: {error.strerror}"
        hint = f"start it with {venv.python} from now on"
        return [Finding("environment-unnoted", "warning", message, hint, path=str(_PLACE_FILE))]
    return []


def check_venv_folder(venv: Venv) -> None:
    """Refuse a place where an environment would be mixed with the user's own files."""
    folder, problem = venv.folder, ""
    if os.pathsep in str(folder):
        problem = f"has a `{os.pathsep}` in its path, which Python's venv refuses"
    elif os.path.lexists(folder) and not folder.is_dir():
        problem = "is not a folder"
    elif folder.is_dir() and not (venv.is_ours or (folder / "pyvenv.cfg").is_file()):
        # `python -m venv` makes these before pyvenv.cfg, but so does any prefix such as /usr/local.
        harmless = (INSTALL_LOCK, *((*_VENV_PARTS, ".gitignore") if venv.is_at(DEFAULT_VENV) else ()))
        if others := sorted(path.name for path in folder.iterdir() if path.name not in harmless):
            problem = f"is no virtual environment, and holds other files such as {others[0]}"
    if problem:
        hint = "give --install a new or an empty folder"
        raise LauncherError(EXIT_BAD_INPUT, "input-invalid", f"{folder} {problem}", hint)


def venv_python(venv: Venv) -> Python | None:
    """None unless it starts, and knows that it is in this environment."""
    python = ask_python(venv.python) if os.path.isfile(venv.python) else None
    return python if python and venv.is_at(python.prefix) else None


def is_for_release(venv: Venv, release: Release) -> bool:
    """Whether its packages suit the release's Python, as far as one can tell without starting it."""
    settings = venv.settings()
    version = settings.get("version") or settings.get("version_info") or venv.state().python or release.python
    return f"{version}.".startswith(f"{release.python}.")


def make_venv(venv: Venv, base: Python, *, relink: bool) -> None:
    """Over whatever is there, whose packages stay. venv itself would keep a dead link to Python."""
    for program in venv.python.parent.glob("python*") if relink else ():
        if re.fullmatch(r"python[\d.]*w?(\.exe)?", program.name):
            program.unlink()
    command = [base.executable, "-I", "-X", "utf8", "-m", "venv", "--without-pip", str(venv.folder)]
    status, output = run_child(command, os.environ, _VENV_SECONDS)
    if status != 0:
        message = f"`python -m venv` failed: {last_line(as_shown(output)) or 'it gave no reason'}"
        hint = "give --install another folder, or name another Python with --python"
        raise LauncherError(EXIT_BAD_ENVIRONMENT, "install-failed", message, hint)


def set_aside(venv: Venv, reason: str) -> list[Finding]:
    """Its packages are of no use as they are, but the user may have added to them."""
    names = (f"previous-{number}" for number in itertools.count(1))
    kept = next(venv.folder / name for name in names if not os.path.lexists(venv.folder / name))
    parts = [path for path in venv.folder.iterdir() if path.name in _VENV_PARTS]
    if not parts:
        return []
    kept.mkdir()
    for path in parts:
        path.rename(kept / path.name)
    message = f"the environment {reason}, so it was made anew and its old files were set aside"
    return [Finding("environment-replaced", "note", message, "delete them when you wish", path=str(kept))]
