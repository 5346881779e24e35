"""Finds the `recipes` and `verify` folders that ship with the tool."""

from pathlib import Path
from typing import Literal


def bundled_folder(name: Literal["recipes", "verify"]) -> Path:
    package = Path(__file__).resolve().parent
    installed = package / "_bundled" / name
    # In a checkout they lie beside the package.
    return installed if installed.is_dir() else package.parent / name
