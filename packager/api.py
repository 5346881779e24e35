"""packager's Python API. These names are kept working; the modules behind them may move."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from packager.assemble.build import BuildResult, build
from packager.assemble.choose import payloads
from packager.assemble.locking import LockResult, lock
from packager.assemble.writing.why import Explanation, explain
from packager.audit import run
from packager.audit.load import audit_paths
from packager.audit.required import MOST_BYTES
from packager.audit.run import Report
from packager.compare.diff import Difference, diff
from packager.draft.init import Draft, init
from packager.errors import CheckError, InputError, MachineError, PackagerError
from packager.evidence.outcome import Outcome
from packager.findings import Finding, has_errors
from packager.gpus import vendor_modules
from packager.lab import verify as lab_verify
from packager.lab.archives import Archives, as_paths
from packager.lab.matrix import release_matrix
from packager.lab.merge import report
from packager.lab.request import Request
from packager.lab.transports import local, ssh
from packager.plugins import Hook, provided_with_origin
from packager.progress import SILENT, Progress
from packager.publish import publishers
from packager.publish.run import PublishResult, publish
from packager.publish.yank import YankResult, yank
from packager.recipe.locate import find_recipe
from packager.repair import run as repair_run
from packager.repair.request import RepairRequest
from packager.repair.result import RepairResult
from packager.sample.export import export_sample
from packager.sources import kinds

__all__ = [
    "BuildResult", "CheckError", "Difference", "Draft", "Explanation", "Finding", "InputError", "LockResult",
    "MachineError", "Outcome", "PackagerError", "Plugin", "Progress", "PublishResult", "RepairResult",
    "Report", "YankResult", "audit", "build", "diff", "find_recipe", "has_errors", "init", "lock", "matrix",
    "plugins", "publish", "repair", "report", "sample", "verify", "why", "yank",
]  # fmt: skip

_BUILT_IN: dict[Hook, tuple[ModuleType, ...]] = {
    "packager_source_kinds": (kinds,),
    "packager_payload_kinds": (payloads,),
    "packager_audit_rules": run.BUILT_IN,
    "packager_vendors": vendor_modules(),
    "packager_transports": (local, ssh),
    "packager_publishers": publishers.BUILT_IN,
}


@dataclass(frozen=True, slots=True)
class Plugin:
    """One value that a hook returned."""

    hook: str
    name: str
    module: str
    distribution: str | None
    """None for what is built in."""
    version: str | None


def audit(
    *paths: Path,
    targets: Sequence[str] = (),
    external: Sequence[str] = (),
    supplied: Sequence[str] = (),
    with_dependencies: bool = False,
    max_download: int = MOST_BYTES,
    config: Path | None = None,
    progress: Progress = SILENT,
) -> Report:
    """Audit wheels, folders and zips together."""
    return audit_paths(
        paths, targets, external, progress,
        supplied=supplied, with_dependencies=with_dependencies, max_download=max_download, config=config,
    )  # fmt: skip


def repair(*wheels: Path, out: Path, progress: Progress = SILENT, **options: Any) -> RepairResult:
    """`options` are the flags of `packager repair`. An error in the audit is returned, not raised."""
    return repair_run.repair(RepairRequest(wheels=wheels, out=out, **options), progress)


def verify(
    archive: Archives,
    *,
    models: Sequence[Path] = (),
    image: Path | None = None,
    target: str | None = None,
    python: str | Sequence[str] | None = None,
    wine: bool = False,
    lab: Path | None = None,
    again: bool = False,
    suite: str | None = None,
    baselines: Sequence[Path] = (),
    evidence: Path | None = None,
    references: Mapping[str, Path] | None = None,
    software_gpu: bool = False,
    dependencies: Sequence[Path] = (),
    lock_file: Path | None = None,
    offline: bool = False,
    sign: Path | None = None,
    progress: Progress = SILENT,
) -> Outcome:
    """Run a release on this machine, or on the hosts in `lab`. A failed run is returned, not raised."""
    first, *others = as_paths(archive)
    request = Request(
        first, models, image, target, python, wine, lab, again, suite, baselines, evidence,
        references or {}, software_gpu, dependencies, lock_file, offline, others, sign,
    )  # fmt: skip
    return lab_verify.verify(request, progress)


def why(file: str, *, out: Path | None = None) -> Explanation:
    """Why a file is in a built release, or that it was left behind."""
    return explain(file, out)


def sample(folder: Path, *, models: bool = False, progress: Progress = SILENT) -> tuple[Path, ...]:
    """Write the stand-in payload, and return its files."""
    return tuple(export_sample(folder, models=models, progress=progress))


def matrix(archive: Archives, *, labels: Sequence[str] = (), skip: Sequence[str] = ()) -> dict[str, Any]:
    """A GitHub Actions matrix with one job for each zip and target."""
    return release_matrix(archive, labels, skip)


def plugins() -> tuple[Plugin, ...]:
    """What is loaded for each hook. Raises InputError if a plugin is broken."""
    return tuple(
        Plugin(hook, name, origin.module, origin.distribution, origin.version)
        for hook, modules in _BUILT_IN.items()
        for name, (origin, _) in provided_with_origin(hook, *modules).items()
    )
