"""Wheels for the target platform, fetched by the user's own pip so that its configuration applies."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from packager.cache import cached_folder
from packager.errors import InputError
from packager.process import run_tool
from packager.progress import SILENT, Progress
from packager.sources.network import require_network

_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_NEWEST_GLIBC_MINOR = 39


def parse_pin(pin: str) -> tuple[str, str]:
    """Split `name==version`, refusing anything that could mean another file tomorrow."""
    try:
        requirement = Requirement(pin)
        (specifier,) = requirement.specifier
    except (InvalidRequirement, ValueError):
        specifier = None
    if specifier is None or specifier.operator != "==" or "*" in specifier.version:
        raise InputError(f"`{pin}` does not pin one version", "write it as name==1.2.3")
    return canonicalize_name(requirement.name), specifier.version


def fetch_wheel(
    pin: str, python: str, platform: str, progress: Progress = SILENT, *, indexes: Sequence[str] = ()
) -> Path:
    """The cached wheel of `name==version` for a Python version such as `3.14` and a platform tag."""
    name, version = parse_pin(pin)

    def download(folder: Path) -> None:
        require_network(f"the wheel of {name} {version}")
        progress.say(f"Fetching {name} {version} for Python {python} on {platform}")
        run_tool(
            [
                *(sys.executable, "-m", "pip", "download", "--no-deps", "--no-input", "--dest", folder),
                *pip_target_options(python, platform),
                *(f"--extra-index-url={url}" for url in indexes),
                f"{name}=={version}",
            ],
            doing=f"fetch {name} {version} for Python {python} on {platform}",
            hint="check the pin, the network and `pip config list`",
        )

    folder = cached_folder("pypi", f"{name}-{version}-{python}-{platform}", download, checked=True)
    return next(folder.glob("*.whl"))


def pip_target_options(python: str, platform: str) -> list[str]:
    """The options that make pip choose wheels for another machine."""
    platforms = [f"--platform={tag}" for tag in compatible_platforms(platform)]
    return ["--only-binary=:all:", "--implementation=cp", f"--python-version={python}", *platforms]


def compatible_platforms(platform: str) -> list[str]:
    # pip takes a manylinux tag literally, and would miss the wheels built for an older glibc.
    match = re.fullmatch(r"(?:manylinux_2_(\d+)|linux)_(.+)", platform)
    if not match:
        return [platform]
    tags = [] if match[1] else [platform]
    for minor in range(int(match[1] or _NEWEST_GLIBC_MINOR), 4, -1):
        tags.append(f"manylinux_2_{minor}_{match[2]}")
        if minor in _LEGACY_MANYLINUX:
            tags.append(f"{_LEGACY_MANYLINUX[minor]}_{match[2]}")
    return tags
