"""--benchmark: running a script in the prepared environment."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from .environment import prepare_environment
from .facts import Release
from .problems import EXIT_BAD_INPUT, LauncherError


def run_benchmark(release: Release, script: Path, arguments: list[str]) -> None:
    """Run it in this process, so that it inherits the loaded DLLs and owns Ctrl-C and the exit status."""
    if not script.is_file():
        raise LauncherError(EXIT_BAD_INPUT, "input-invalid", f"there is no script at {script}")
    prepare_environment(release)
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    runpy.run_path(str(script), run_name="__main__")
