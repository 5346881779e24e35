"""The suite's own steps: importing modules, and running commands."""

from __future__ import annotations

import os
import re
import shutil
from typing import Any

from launcher.child import last_line

from .loading import Contents, briefly, import_modules, load_native_code
from .session import Session, Step, StepError, check_exit


def run_steps(session: Session, installed: list[str]) -> None:
    """`installed` are the wheels' file names. Another GPU's are not among them."""
    job = session.job
    files = [wheel.file for wheel in job.release.wheels if os.path.basename(wheel.file) in installed]
    wheels = [Contents.of(job.unpacked / file) for file in files]
    has_native_code = load_native_code(session, wheels)
    for wanted in job.suite["steps"]:
        with session.step(wanted["kind"], job.limit("check"), name=wanted["label"]) as step:
            if wanted["kind"] == "import":
                _run_imports(session, step, wanted, wheels, has_native_code)
            else:
                _run_command(session, step, wanted)


def _run_imports(
    session: Session, step: Step, wanted: dict[str, Any], wheels: list[Contents], has_native_code: bool
) -> None:
    modules: list[str] = []
    for name in wanted["imports"]:
        modules += [m for wheel in wheels for m in wheel.top_level_modules()] if name == "*" else [name]
    modules = list(dict.fromkeys(modules))
    if modules:
        import_modules(session, step, modules, wanted["env"])
    elif not has_native_code:
        hint = "give the suite a step with `imports` or `command`"
        raise StepError("import-none", "the wheels have no top-level module to import", hint, "not run")
    step.observed = {"modules": modules}
    step.summary = f"imported {briefly(modules)}" if modules else "the wheels have only native code"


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
