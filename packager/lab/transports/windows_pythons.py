"""Finds a Python that starts over SSH on a Windows host.

Programs in WindowsApps are app execution aliases, which may start only while their user is signed in at the
desktop: Python from the Microsoft Store, the install manager's `py` and `python`, and Windows' placeholder.
"""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

from packager.lab.hosts import Host
from packager.lab.job import Job
from packager.lab.transports.transport import TransportError
from packager.lab.transports.windows_shell import WindowsShell, batch_line, last_words
from packager.progress import Progress
from packager.recipe.info import ReleaseInfo

_DESCRIBE = (
    "import sys, sysconfig; "
    "print('packager-python', sysconfig.get_python_version(), sysconfig.get_platform().replace('-', '_'))"
)
_DESCRIPTION = re.compile(r"packager-python (\S+) (\S+)")
_PROGRAM = re.compile(r"[A-Za-z]:\\[^\"\r\n]*\.(?:exe|bat|cmd)(?=\"?\s*$)", re.IGNORECASE | re.MULTILINE)
_ALIAS = re.compile(r"[/\\]WindowsApps[/\\]", re.IGNORECASE)


async def find_python(shell: WindowsShell, host: Host, job: Job, progress: Progress) -> Sequence[str]:
    """The host's `python` if it starts. Only the default gives way to another, of the release's version."""
    wanted, info = host.python or job.default_python(), job.info
    said = await _ask(shell, wanted)
    if _DESCRIPTION.search(said):
        return wanted
    answers = {}
    for program in await _installed_pythons(shell, info):
        answers[program] = await _ask(shell, [program])
        if (info.python, info.platform) in _DESCRIPTION.findall(answers[program]):
            if wanted == job.default_python():
                progress.say(f"{host.name}: `{' '.join(wanted)}` does not start, so using {program}")
                return [program]
            cause = await _cause(shell, wanted, said)
            raise TransportError(
                "python-missing", cause, f"leave out the host's `python`, or set it to {program}"
            )
    causes = [await _cause(shell, wanted, said)]
    if not _ALIAS.search(causes[0]):
        failed = (program for program, answer in answers.items() if not _DESCRIPTION.search(answer))
        causes += [_alias_cause(alias, answers[alias]) for alias in filter(_ALIAS.search, failed)][:1]
    hint = (
        f"install Python {info.python} for {info.platform} with the installer from python.org, or run "
        f"`py install {info.python}` once at the host's desktop; name a python.exe elsewhere with `python`"
    )
    raise TransportError("python-missing", "; ".join(causes), hint)


async def _ask(shell: WindowsShell, python: Sequence[str]) -> str:
    # On one stream, since sshd keeps no order between the two.
    return await shell.output_of([batch_line([*python, "-I", "-c", _DESCRIBE]) + " 2>&1"])


async def _installed_pythons(shell: WindowsShell, info: ReleaseInfo) -> list[str]:
    """From the registry (PEP 514), the installers' usual folders and PATH. Aliases come last."""
    suffix = {"win32": "-32", "win_arm64": "-arm64"}.get(info.platform, "")
    key = rf"Software\Python\PythonCore\{info.python}{suffix}\InstallPath"
    name = f"Python{info.python.replace('.', '')}{suffix}"
    folders = (
        rf"%LOCALAPPDATA%\Python\pythoncore-{info.python}{suffix or '-64'}",
        rf"%LOCALAPPDATA%\Programs\Python\{name}",
        rf"%ProgramFiles%\{name}",
    )
    lines = [
        *(rf"reg.exe query {root}\{key} /v ExecutablePath" for root in ("HKCU", "HKLM")),
        *(rf'if exist "{folder}\python.exe" echo "{folder}\python.exe"' for folder in folders),
        *(f"where.exe {program}" for program in (f"python{info.python}.exe", "python.exe")),
    ]
    found = dict.fromkeys(_PROGRAM.findall(await shell.output_of(lines)))
    return sorted(found, key=lambda program: bool(_ALIAS.search(program)))


async def _cause(shell: WindowsShell, python: Sequence[str], said: str) -> str:
    program = python[0]
    if PureWindowsPath(program).name == program:
        on_path = _PROGRAM.findall(await shell.output_of([batch_line(["where.exe", program])]))
        program = next(iter(on_path), program)
    if _ALIAS.search(program):
        return _alias_cause(program, said)
    if _ALIAS.search(said):  # A launcher or a venv names the Python that it could not start.
        cause = "leads to a Python from the Microsoft Store, which does not start over SSH"
    else:
        cause = "does not start"
    return f"`{' '.join(python)}` {cause} ({last_words(said)})"


def _alias_cause(alias: str, said: str) -> str:
    if "Microsoft Store" in said:
        return f"{alias} is no Python, but Windows' shortcut to the Microsoft Store"
    return (
        f"{alias} gives no Python ({last_words(said)}): it is an app execution alias, of the Microsoft Store "
        "or Python's install manager, and those may not start over SSH"
    )
