"""A job: the files that a host needs in order to verify one archive."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packager.assemble.scripts.launcher import launcher_facts, render_agent, render_launcher
from packager.audit.archive import DAMAGED_HINT
from packager.errors import CheckError, InputError
from packager.files import sha256_of, write_chunks
from packager.formats.view import FormatError
from packager.formats.zipread import list_zip, member_chunks
from packager.gpus import vendors
from packager.lab.dependencies import Supply, gather_dependencies
from packager.lab.hosts import Host
from packager.progress import Progress
from packager.recipe.info import DEFAULT_LAUNCHER, ReleaseInfo
from packager.recipe.suite import DEFAULT_SUITE, IMPORTS_SUITE, Suite, named_suite

AGENT_NAME = "agent.py"
HEARTBEAT_SECONDS = 10
_SILENCE_LIMIT_SECONDS = 120
_LOAD_CODES = ("dll-missing", "dll-unreachable", "symbol-missing")
_SCRIPTS = {"e2e": "benchmark_e2e.py", "vlm": "vlm_benchmark.py"}


@dataclass(frozen=True, slots=True)
class LargeFile:
    """A file that is worth keeping on a host between jobs."""

    path: Path
    sha256: str


@dataclass(frozen=True, slots=True)
class Job:
    info: ReleaseInfo
    suite: Suite
    archive: LargeFile
    pip: LargeFile
    dependencies: tuple[LargeFile, ...]
    has_provider: bool = True
    """Whether the archive has a provider, and a launcher to run models with."""

    @property
    def large_files(self) -> tuple[LargeFile, ...]:
        return (self.archive, self.pip, *self.dependencies)

    @property
    def is_for_windows(self) -> bool:
        return self.info.platform.startswith("win")

    def default_python(self) -> tuple[str, ...]:
        return ("py", f"-{self.info.python}") if self.is_for_windows else (f"python{self.info.python}",)

    def small_files(self, host: Host, locate: Callable[[LargeFile], str]) -> dict[str, bytes]:
        """What to put in a new folder on the host, which the agent deletes when it ends.

        `locate` gives each large file's path on the host. A relative one starts at that folder and must be
        `STORE/HASH/NAME`: the agent removes such a copy if it is damaged, and prunes old ones from STORE.
        """

        def described(file: LargeFile) -> dict[str, str]:
            return {"path": locate(file), "sha256": file.sha256}

        benchmarks = [
            {**benchmark.model_dump(mode="json"), "label": benchmark.label, "index": index}
            for index, benchmark in enumerate(self.suite.benchmarks)
        ]
        steps = [
            {**step.model_dump(mode="json"), "kind": step.kind, "label": step.label}
            for step in self.suite.steps
        ]
        resolved = {"benchmarks": benchmarks, "steps": steps, "pass_env": self.suite.pass_env}
        description = {
            "schema": 1,
            "archive": described(self.archive),
            "pip": described(self.pip),
            "dependencies": list(map(described, self.dependencies)),
            "release": launcher_facts(self.info, with_provider=self.has_provider),
            "driver_libraries": [vendor.driver_pattern for vendor in vendors() if vendor.driver_pattern],
            "may_not_load": _may_not_load(self.info),
            "launcher": self.info.launcher or DEFAULT_LAUNCHER,
            "is_own_launcher": bool(self.info.launcher),
            "suite": {**self.suite.model_dump(mode="json"), **resolved},
            "gpu_variables": [name for v in vendors() if v.runtime for name in v.runtime.variables],
            **host.model_dump(mode="json", include={"target", "models", "references", "image", "env"}),
            "silence_limit": _SILENCE_LIMIT_SECONDS,
        }
        return {
            AGENT_NAME: render_agent(self.info),
            "packager_doctor.py": render_launcher(self.info, with_provider=self.has_provider),
            "job.json": json.dumps(description).encode(),
        }


def _may_not_load(info: ReleaseInfo) -> list[str]:
    waived = [waiver.path for waiver in info.policy.waivers if waiver.code in _LOAD_CODES and waiver.path]
    return [*info.policy.optional, *(path.replace("\\", "/").replace("**/", "") for path in waived)]


def runs_models(archive: Path, info: ReleaseInfo) -> bool:
    has_launcher = (info.launcher or DEFAULT_LAUNCHER) in {entry.name for entry in list_zip(archive)}
    return bool(info.policy.provider and info.wheels and has_launcher)


def default_suite(archive: Path, info: ReleaseInfo) -> Suite:
    usual = DEFAULT_SUITE if runs_models(archive, info) else IMPORTS_SUITE
    return info.required_suite or named_suite(info.suite or usual)


def check_runnable(archive: Path, info: ReleaseInfo, suite: Suite) -> None:
    """Refuse an archive that holds nothing for the suite to run, before anything is set up for it."""
    launcher = info.launcher or DEFAULT_LAUNCHER
    scripts = dict.fromkeys((launcher, *(_SCRIPTS[benchmark.kind] for benchmark in suite.benchmarks)))
    present = {entry.name for entry in list_zip(archive)}
    if suite.benchmarks and info.policy.provider is None:
        lack = "its recipe has no [provider]"
    elif not info.wheels and (suite.benchmarks or any("*" in step.imports for step in suite.steps)):
        lack = "it has no wheels to install"
    elif suite.benchmarks and (absent := [name for name in scripts if name not in present]):
        lack = f"it lacks {', '.join(absent)}"
    else:
        return
    hint = f"the suite `{suite.name}` needs that; one with only [[steps]] can verify any archive"
    raise InputError(f"{archive.name} cannot be verified: {lack}", hint)


def prepare_job(
    archive: LargeFile, info: ReleaseInfo, suite: Suite, progress: Progress, supply: Supply | None = None
) -> Job:
    """Gather all that the host will install, so that it needs no network."""
    with tempfile.TemporaryDirectory(prefix="packager-") as scratch:
        wheels = _extract_wheels(archive.path, info, Path(scratch))
        found = gather_dependencies(archive.path, wheels, info, supply or Supply(), progress)
    files = [LargeFile(path, sha256_of(path)) for path in found]
    pip = next(file for file in files if file.path.name.startswith("pip-"))
    others = tuple(file for file in files if file is not pip)
    return Job(info, suite, archive, pip, others, runs_models(archive.path, info))


def _extract_wheels(archive: Path, info: ReleaseInfo, folder: Path) -> list[Path]:
    entries = {entry.name: entry for entry in list_zip(archive)}
    paths = []
    for wheel in info.wheels:
        if wheel.file not in entries:
            hint = "verify the zip as it was built, not one that was unpacked and zipped again"
            raise CheckError(f"{archive.name} has changed since it was built: it lacks {wheel.file}", hint)
        paths.append(folder / Path(wheel.file).name)
        try:
            sha256 = write_chunks(paths[-1], member_chunks(archive, entries[wheel.file]))
        except FormatError as error:
            raise InputError(f"{archive.name} cannot be read: {error}", DAMAGED_HINT) from error
        if sha256 != wheel.sha256:
            message = f"{archive.name} has changed since it was built: {wheel.file} has another SHA-256"
            raise CheckError(message, "build the release again")
    return paths
