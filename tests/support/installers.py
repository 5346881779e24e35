"""The other tools that have to accept our wheels."""

import subprocess
import sys

PIP = ("pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile", "--only-binary=:all:")
UV = ("uv", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-cache", "--python", sys.executable)


def run_module(*args, python=sys.executable, **options):
    done = subprocess.run([python, "-m", *map(str, args)], capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_for_windows(installer, wheels, folder):
    platform = "--platform=win_amd64" if installer[0] == "pip" else "--python-platform=windows"
    run_module(*installer, platform, "--python-version=3.14", "--target", folder, *wheels)
    return folder
