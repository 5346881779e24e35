"""Running pip on an environment from outside it, so that a damaged or absent pip in there does not matter."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from .child import THIS_SCRIPT, as_shown, describe_exit
from .facts import Pin, Release
from .indexes import PIP_FLAG
from .installation import file_digest
from .problems import EXIT_BAD_ENVIRONMENT, LauncherError, printable
from .pythons import Python, ask_python
from .venvs import Venv

# These would send the packages somewhere else.
_PIP_PLACES = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
_PIP_CHATTER = ("Requirement already", "Looking in", "Processing ", "Found existing", "Uninstalling ", " ")


@dataclass(frozen=True)
class Pip:
    program: Path
    """Its wheel, or a script that runs it."""
    venv: Venv
    release: Release
    places: Sequence[Path]
    """Folders of wheels, and single wheels."""
    is_offline: bool

    def install(self, files: Sequence[Path], requirements: Sequence[str]) -> None:
        # As URLs, since pip reads a `;` in a path as the start of a marker.
        arguments = [*self._installing(), *(file.as_uri() for file in files), *requirements]
        self._run(arguments, by_priority=bool(self.release.indexes) and not self.is_offline)

    def install_exactly(self, files: Sequence[Path], pins: Sequence[Pin]) -> None:
        """Those bytes and nothing else, so it does not matter which index offers them."""
        lines = [f"{file.as_uri()} --hash=sha256:{file_digest(file, 'sha256').hex()}" for file in files]
        lines += [f"{pin.name}==={pin.version} --hash=sha256:{pin.sha256}" for pin in pins]
        if not self.is_offline:
            lines += [f"--extra-index-url {url}" for url in self.release.indexes]
        with tempfile.TemporaryDirectory() as folder:
            pins_file = Path(folder, "pins.txt")
            pins_file.write_text("\n".join(lines), encoding="utf-8")
            options = ("--no-deps", "--require-hashes", "--only-binary=:all:")
            self._run([*self._installing(), f"--requirement={pins_file.as_uri()}", *options])

    def uninstall(self, names: Sequence[str]) -> None:
        self._run(["uninstall", "--yes", *names])

    def _installing(self) -> list[str]:
        words = ["install", "--progress-bar=off", "--no-user", "--no-compile", "--prefer-binary"]
        words += ["--no-warn-script-location", *(f"--find-links={place.as_uri()}" for place in self.places)]
        return [*words, "--no-index", "--no-cache-dir"] if self.is_offline else words

    def _run(self, arguments: list[str], *, by_priority: bool = False) -> None:
        """Online, the user's own configuration counts, since it may name a proxy or a mirror."""
        variables = {name: value for name, value in os.environ.items() if name not in _PIP_PLACES}
        if self.is_offline:
            variables["PIP_CONFIG_FILE"] = os.devnull
        program = self.program / "pip" if self.program.suffix == ".whl" else self.program
        command = [str(self.venv.python), "-I", "-X", "utf8"]
        command += [str(THIS_SCRIPT), PIP_FLAG] if by_priority else []
        command += [str(program), "--disable-pip-version-check"]
        command += ["--isolated"] if self.is_offline else []
        lines = []
        with subprocess.Popen(
            [*command, *arguments], env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as pip:
            try:
                for line in map(as_shown, pip.stdout or ()):
                    lines.append(line.rstrip())
                    if line.strip() and not line.startswith(_PIP_CHATTER):
                        print(f"  {printable(lines[-1])}", file=sys.stderr, flush=True)
            except BaseException:
                pip.kill()
                raise
        if pip.returncode:
            raise self._failure(lines, pip.returncode)

    def _failure(self, lines: list[str], status: int) -> LauncherError:
        errors = [line[7:] for line in lines if line.startswith("ERROR: ")] or [*filter(None, lines)][-1:]
        reason, hint = errors[0] if errors else describe_exit(status), "deal with that, and run this again"
        if "DO NOT MATCH THE HASHES" in reason:
            reason = "a dependency that it was offered is not the file that this release pins"
            hint = "check pip's indexes and --dependencies, or use the release's _offline zip"
        if lacking := re.search(r"No matching distribution found for (\S+)", "\n".join(errors)):
            reason, hint = f"it cannot get {lacking[1]}", "put its wheel in a folder for --dependencies"
            if not self.is_offline:
                hint = (
                    "check the network and pip's proxy or index; without a network, use the release's "
                    "_offline zip, or give a folder of wheels with --dependencies"
                )
        return LauncherError(EXIT_BAD_ENVIRONMENT, "install-failed", f"pip failed: {reason}", hint)


def given_pip(places: Sequence[Path]) -> Path | None:
    """It comes before any other, since someone has chosen it."""
    wheels = (wheel for place in places for wheel in (sorted(place.glob("*.whl")) or [place]))
    return next((wheel for wheel in wheels if wheel.match("pip-*.whl")), None)


def own_pip(release: Release, python: Python) -> Path:
    """That Python's, or else that of the one that runs this script."""
    if found := python.pip or (ask_python(sys.executable) or python).pip:
        return Path(found)
    message = f"{python.executable} has neither pip nor ensurepip"
    hint = (
        f"install the system's package that has it, such as python{release.python}-venv; "
        "or put pip's wheel in the wheels folder"
    )
    raise LauncherError(EXIT_BAD_ENVIRONMENT, "install-failed", message, hint)
