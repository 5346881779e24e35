"""Going on in the environment that --install made, so that nobody has to activate it."""

from __future__ import annotations

import os
import sys

from .child import THIS_SCRIPT, launcher_command, run_on_console, signed_status
from .facts import Release, canonical_name
from .installation import find_installed, installed_packages
from .problems import EXIT_BAD_ENVIRONMENT, LauncherError
from .venvs import Venv, remembered_venv

STAY_FLAG = "--internal-stay"


def venv_to_use(release: Release, *, must_be_sound: bool) -> Venv | None:
    """None if this Python is the one to use."""
    venv = remembered_venv()
    if venv is None or venv.is_at(sys.prefix):
        return None
    fault = _venv_fault(venv, release, must_be_sound)
    is_chosen = sys.prefix != sys.base_prefix or os.environ.get("CONDA_PREFIX") == sys.prefix
    if (is_chosen or fault) and _has_release(release):
        return None
    if fault:
        message, hint = f"the environment in {venv.folder} {fault}", f"run: {launcher_command('--install')}"
        raise LauncherError(EXIT_BAD_ENVIRONMENT, "environment-broken", message, hint)
    return venv


def _venv_fault(venv: Venv, release: Release, must_be_sound: bool) -> str | None:
    state = venv.state()
    if not os.path.isdir(venv.folder):
        return "is gone"
    if not (os.path.isfile(venv.python) and os.path.isdir(venv.settings().get("home", ""))):
        return "has lost its Python"
    if must_be_sound and not state.is_complete:
        return "is only half made"
    released = {wheel.sha256 for wheel in release.wheels} | {pin.sha256 for pin in release.pins}
    if must_be_sound and not set(state.wheels.values()) <= released:
        return f"holds {'another build' if state.version == release.version else state.version}"
    return None


def _has_release(release: Release) -> bool:
    """ONNX Runtime's wheel alone says nothing: many environments have it."""
    versions = {canonical_name(wheel.name): wheel.version for wheel in release.wheels}
    ours = {found.name: found for found in find_installed() if versions.get(found.name) == found.version}
    return release.provider.package in installed_packages(ours)


def activated(venv: Venv) -> dict[str, str]:
    """This process's variables, as the environment's activation script would leave them."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    search = os.pathsep.join([str(venv.python.parent), *filter(None, [variables.get("PATH")])])
    return {**variables, "VIRTUAL_ENV": str(venv.folder), "PATH": search}


def hand_over(venv: Venv, arguments: list[str]) -> int:
    command = [str(venv.python), str(THIS_SCRIPT), STAY_FLAG, *arguments]
    if sys.platform != "win32":
        os.execve(command[0], command, activated(venv))
    # Windows' exec would give the prompt back at once, and lose the exit status.
    return signed_status(run_on_console(command, activated(venv)))
