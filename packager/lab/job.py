"""A job: the files that a host needs in order to verify one archive."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packager.assemble.checksums import check_release_folder
from packager.assemble.launcher import render_launcher
from packager.assemble.standalone import join_modules
from packager.audit.archive import DAMAGED_HINT
from packager.audit.release import read_release_info
from packager.bundled import bundled_folder
from packager.errors import CheckError, InputError
from packager.files import display_path, sha256_of
from packager.formats.view import FormatError
from packager.formats.zipread import list_zip, member_chunks
from packager.lab.hosts import Host
from packager.lab.suite import Suite
from packager.progress import Progress
from packager.recipe.info import ReleaseInfo
from packager.sources.dependencies import fetch_dependencies

AGENT_NAME = "agent.py"
HEARTBEAT_SECONDS = 10
_SILENCE_LIMIT_SECONDS = 120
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
        description = {
            "schema": 1,
            "archive": described(self.archive),
            "pip": described(self.pip),
            "dependencies": list(map(described, self.dependencies)),
            "release": self.info.model_dump(mode="json"),
            "suite": {**self.suite.model_dump(mode="json"), "benchmarks": benchmarks},
            **host.model_dump(mode="json", include={"target", "models", "image", "env"}),
            "silence_limit": _SILENCE_LIMIT_SECONDS,
        }
        return {
            AGENT_NAME: join_modules(bundled_folder("verify") / "agent" / "main.py", {}),
            "packager_doctor.py": render_launcher(self.info),
            "job.json": json.dumps(description).encode(),
        }


def open_release(archive: Path) -> ReleaseInfo:
    """The facts of an intact archive that packager built."""
    shown = display_path(archive)
    if not archive.is_file():
        zips = sorted(archive.glob("*.zip")) if archive.is_dir() else []
        hint = (
            f"did you mean {display_path(zips[0])}?" if zips else "give the zip that `packager build` wrote"
        )
        raise InputError(f"{shown} is {'a folder' if archive.is_dir() else 'not there'}", hint)
    check_release_folder(archive)
    info = read_release_info(archive)
    if info is None:
        raise InputError(f"{shown} has no release.json", "give a zip that `packager build` wrote")
    return info


def check_runnable(archive: Path, info: ReleaseInfo, suite: Suite) -> None:
    """Refuse an archive that holds nothing for the suite to run, before anything is set up for it."""
    scripts = dict.fromkeys(("run_onnx.py", *(_SCRIPTS[benchmark.kind] for benchmark in suite.benchmarks)))
    present = {entry.name for entry in list_zip(archive)}
    if info.policy.provider is None:
        lack = "its recipe has no [provider]"
    elif not info.wheels:
        lack = "it has no wheels to install"
    elif absent := [name for name in scripts if name not in present]:
        lack = f"it lacks {', '.join(absent)}"
    else:
        return
    hint = "verify runs GenAI benchmarks on a provider's wheels; `packager audit` checks any archive"
    raise InputError(f"{archive.name} cannot be verified: {lack}", hint)


def prepare_job(archive: LargeFile, info: ReleaseInfo, suite: Suite, progress: Progress) -> Job:
    """Fetch all that the host will install, so that it needs no network."""
    with tempfile.TemporaryDirectory(prefix="packager-") as scratch:
        wheels = _extract_wheels(archive.path, info, Path(scratch))
        fetched = fetch_dependencies(
            wheels, [*info.helpers, "pip"], info.python, info.platform, progress, indexes=info.indexes
        )
    files = [LargeFile(path, sha256_of(path)) for path in fetched]
    pip = next(file for file in files if file.path.name.startswith("pip-"))
    return Job(info, suite, archive, pip, tuple(file for file in files if file is not pip))


def _extract_wheels(archive: Path, info: ReleaseInfo, folder: Path) -> list[Path]:
    entries = {entry.name: entry for entry in list_zip(archive)}
    paths = []
    for wheel in info.wheels:
        if wheel.file not in entries:
            hint = "verify the zip as it was built, not one that was unpacked and zipped again"
            raise CheckError(f"{archive.name} has changed since it was built: it lacks {wheel.file}", hint)
        paths.append(folder / Path(wheel.file).name)
        try:
            with paths[-1].open("wb") as stream:
                stream.writelines(member_chunks(archive, entries[wheel.file]))
        except FormatError as error:
            raise InputError(f"{archive.name} cannot be read: {error}", DAMAGED_HINT) from error
        if sha256_of(paths[-1]) != wheel.sha256:
            message = f"{archive.name} has changed since it was built: {wheel.file} has another SHA-256"
            raise CheckError(message, "build the release again")
    return paths
