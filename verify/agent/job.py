"""The job, as the controller wrote it beside this script."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher.child import python_in
from launcher.facts import Provider, Release, read_release

JOB_SCHEMA = 1
# The controller's own run_onnx.py: the archive's may be older, or someone else's with no doctor.
DOCTOR_NAME = "packager_doctor.py"


@dataclass(frozen=True)
class Input:
    path: Path
    sha256: str
    is_copy: bool
    """Whether it is this host's kept copy, which may be deleted, and not the user's own file."""


@dataclass(frozen=True)
class Job:
    folder: Path
    """Holds all that the job writes, and is deleted at the end."""
    archive: Input
    pip: Input
    dependencies: list[Input]
    release: Release
    launcher: str
    is_own_launcher: bool
    """Whether packager generated it. Someone else's may have nothing but --benchmark."""
    suite: dict[str, Any]
    target: str | None
    models: list[str]
    references: dict[str, str]
    image: str | None
    env: dict[str, str]
    gpu_variables: list[str]
    """Patterns for the variables that the vendors' runtimes need."""
    driver_libraries: list[str]
    """Regular expressions for the libraries that come with the vendors' drivers."""
    may_not_load: list[str]
    """Patterns for the files that the recipe calls optional, or whose missing libraries it waives."""
    silence_limit: float
    """The seconds without a sign from the controller after which the connection counts as lost."""

    @property
    def inputs(self) -> list[Input]:
        return [self.archive, self.pip, *self.dependencies]

    @property
    def unpacked(self) -> Path:
        return self.folder / "release"

    @property
    def own_launcher(self) -> Path:
        """The archive's, where it has the commands that packager's has."""
        return self.unpacked / (self.launcher if self.is_own_launcher else DOCTOR_NAME)

    @property
    def venv(self) -> Path:
        return self.folder / "a venv"  # Users' paths have spaces.

    @property
    def python(self) -> Path:
        return python_in(self.venv)

    @property
    def provider(self) -> Provider:
        return self.release.provider

    def is_from_machine(self, library: str) -> bool:
        is_drivers = any(re.fullmatch(pattern, library, re.IGNORECASE) for pattern in self.driver_libraries)
        return is_drivers or self.release.from_driver(library)

    def limit(self, name: str) -> float:
        return float(self.suite["time_limits"][name])


def read_job(folder: Path) -> Job:
    fields = json.loads((folder / "job.json").read_bytes())
    if fields.pop("schema") != JOB_SCHEMA:
        raise SystemExit("job.json was written for another version of this script")

    def located(file: dict[str, str]) -> Input:
        path = Path(os.path.normpath(folder / file["path"]))
        return Input(path, file["sha256"], is_copy=not os.path.isabs(file["path"]))

    fields.update(
        release=read_release(fields["release"]),
        archive=located(fields["archive"]),
        pip=located(fields["pip"]),
        dependencies=[located(file) for file in fields["dependencies"]],
    )
    return Job(folder=folder, **fields)
