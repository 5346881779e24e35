"""Pins and fetches what a release needs from the package index."""

import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from packaging.tags import platform_tags
from packaging.utils import canonicalize_name
from packaging.version import Version

from packager.errors import InputError
from packager.files import sha256_of
from packager.lock.file import LockedPackage
from packager.progress import Progress
from packager.recipe.info import Pin, ReleaseInfo
from packager.recipe.release import Release
from packager.sources.dependencies import fetch_dependencies
from packager.sources.pypi import fetch_wheel
from packager.sources.resolvers import WheelMetadata, ask_pip_tools, ask_uv
from packager.wheelfile.metadata import read_headers, wheel_metadata
from packager.wheelfile.names import WheelName, required_name, wheel_name


def requirements_of(wheels: Iterable[WheelMetadata], release: Release) -> tuple[str, ...]:
    """All that the pins depend on. The release's own wheels satisfy their names, whatever their versions."""
    required = {
        WheelName.of(w.filename).name: read_headers(w.metadata).get("requires-dist", ()) for w in wheels
    }
    own, texts = set(map(wheel_name, required)), chain(release.helpers, *required.values())
    return tuple(sorted({" ".join(text.split()) for text in texts if required_name(text) not in own}))


def fetch_needed(
    wheels: Sequence[WheelMetadata],
    release: Release,
    progress: Progress,
    kept: Iterable[LockedPackage] = (),
    *,
    keeps_bytes: bool = True,
    is_locking: bool = False,
) -> list[Path]:
    """What the wheels and the helpers need today. `kept` stay wherever the requirements allow it."""
    for text in requirements_of(wheels, release):
        wanted, _, marker = text.partition(";")
        if "@" in wanted and "extra" not in marker:
            message = f"the requirement for {required_name(text)} is a URL, which cannot be pinned"
            raise InputError(message, "require a version on an index, or adopt that wheel")
    # pip judges markers for the host, and gives no index priority over another.
    suits_pip = is_locking and _host_is_target(release) and not release.indexes
    if suits_pip:
        progress.say("Locking with pip-tools, since this machine is one of the release's")
    return fetch_dependencies(
        wheels,
        release.helpers,
        release.python,
        release.platform,
        progress,
        indexes=release.indexes,
        refresh=True,
        kept={_exact_pin(package): package.sha256 if keeps_bytes else None for package in kept},
        resolver=ask_pip_tools if suits_pip else ask_uv,
    )


def pin_packages(paths: Sequence[Path]) -> tuple[LockedPackage, ...]:
    names = {wheel_name(WheelName.of(path.name).name) for path in paths}
    packages = []
    for path in paths:
        parts = WheelName.of(path.name)
        required = read_headers(wheel_metadata(path)).get("requires-dist", ())
        package = LockedPackage(
            name=parts.project,
            version=parts.version,
            file=path.name,
            sha256=sha256_of(path),
            requires=tuple(text for text in required if required_name(text) in names and "@" not in text),
        )
        packages.append(package)
    return tuple(packages)


def fetch_package(package: LockedPackage | Pin, release: Release | ReleaseInfo, progress: Progress) -> Path:
    target = (release.python, release.platform)
    return fetch_wheel(_exact_pin(package), *target, progress, indexes=release.indexes, sha256=package.sha256)


def _exact_pin(package: LockedPackage | Pin) -> str:
    """`==1.0` would also admit 1.0+1."""
    return f"{canonicalize_name(package.name)}==={Version(package.version)}"


def _host_is_target(release: Release) -> bool:
    return release.python == "{}.{}".format(*sys.version_info) and release.platform in platform_tags()
