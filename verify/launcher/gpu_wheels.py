"""Which of a release's wheels a machine needs, where each GPU has its own."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, Collection

from .child import shown_command
from .facts import Release, Wheel, canonical_name
from .gpu import gpu_title, identify_gpus
from .installation import REINSTALL
from .problems import EXIT_BAD_INPUT, Finding, LauncherError
from .survey import survey_gpus
from .vendor import GPU_VENDORS

EVERY_TARGET = "all"


def gpu_wheels(release: Release) -> list[Wheel]:
    return [wheel for wheel in release.wheels if wheel.archs]


def visible_gpus(release: Release, timeout: float) -> list[dict[str, Any]]:
    """As the vendors' probes see them, which needs none of the wheels."""
    surveys = [survey_gpus(vendor, release, [], min(timeout, 60)) for vendor in GPU_VENDORS]
    return list(identify_gpus(release, surveys, os.environ)["devices"])


def wheels_for_gpus(release: Release, gpus: list[dict[str, Any]]) -> list[Wheel]:
    """All of them unless the GPUs are known, since any may turn out to be the right one."""
    archs = {gpu["arch"] for gpu in gpus}
    serving = [wheel for wheel in gpu_wheels(release) if archs.intersection(wheel.archs)]
    return serving if serving or (archs and None not in archs) else gpu_wheels(release)


def _target_archs(release: Release) -> dict[str, list[str]]:
    """By each word that --target takes."""
    named = {target.name: target.archs or target.candidates for target in release.targets}
    archs = sorted({arch for some in (*named.values(), *(w.archs for w in release.wheels)) for arch in some})
    return {**named, **{arch: [arch] for arch in archs}, EVERY_TARGET: archs}


def wheels_for_targets(release: Release, words: list[str]) -> list[Wheel]:
    known = _target_archs(release)
    if unknown := [word for word in words if word.lower() not in known]:
        message = f"{unknown[0]} is no target of this release"
        raise LauncherError(EXIT_BAD_INPUT, "input-invalid", message, f"choose from {', '.join(known)}")
    archs = {arch for word in words for arch in known[word.lower()]}
    return [wheel for wheel in gpu_wheels(release) if archs.intersection(wheel.archs)]


def check_gpu_wheels(
    release: Release, installed: Collection[str], archive: Path, timeout: float
) -> list[Finding]:
    """Whether the first GPU that the release serves has its wheels. `installed` are canonical names."""
    absent = [wheel for wheel in gpu_wheels(release) if canonical_name(wheel.name) not in installed]
    if not absent:
        return []
    gpus = visible_gpus(release, timeout)
    known = _target_archs(release)[EVERY_TARGET]
    served = [gpu for gpu in gpus if gpu["arch"] in known]
    if served:
        missing = [wheel for wheel in absent if served[0]["arch"] in wheel.archs]
        message = f"a wheel that {gpu_title(served[0])} needs is not installed"
    else:
        missing = wheels_for_gpus(release, gpus) if absent == gpu_wheels(release) else []
        message = "no GPU's wheel is installed, and this machine's GPU is unknown"
    target = served[0]["arch"] if served else EVERY_TARGET
    if not all((archive / wheel.file).is_file() for wheel in missing):
        wanted = dict.fromkeys(_requirement_for(release, wheel, target) for wheel in missing)
        hint = _index_advice(release, list(wanted))
    elif release.pins or release.indexes:  # pip alone knows neither the pins nor which index comes first.
        hint = f"{REINSTALL}, and with --target {target}"
    else:
        files = [str(archive / wheel.file) for wheel in missing]
        hint = f"run: {shown_command([sys.executable, '-m', 'pip', 'install', *files])}"
    return [Finding("wheel-missing", "error", message, hint, canonical_name(w.name)) for w in missing]


def _requirement_for(release: Release, wheel: Wheel, extra: str) -> str:
    main = next((w for w in release.wheels if canonical_name(w.name) == wheel.extra_of), None)
    return f"{main.name}[{extra}]=={main.version}" if main else f"{wheel.name}=={wheel.version}"


def release_advice(release: Release, gpus: list[dict[str, Any]]) -> str:
    """How to install all that these GPUs need from an index."""
    chosen = wheels_for_gpus(release, gpus)
    pins = [f"{w.name}=={w.version}" for w in release.wheels if not w.archs or w in chosen]
    return _index_advice(release, [*pins, *release.helpers])


def _index_advice(release: Release, wanted: list[str]) -> str:
    """With uv, which takes a project from the first index that has it. Anyone may own these names on PyPI."""
    indexes = [word for url in ("INDEX", *release.indexes) for word in ("--index", url)]
    command = shown_command(["uv", "pip", "install", "--python", sys.executable, *indexes, *wanted])
    return f"install uv and, with the URL that this release came from as INDEX, run: {command}"
