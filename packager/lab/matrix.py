"""The GitHub Actions matrix that sends each target's job to a self-hosted runner with that GPU."""

from collections.abc import Sequence
from typing import Any

from packager.errors import InputError
from packager.evidence.sharing import subject_to_compare
from packager.files import sha256_of
from packager.lab.archives import Archives, open_archives
from packager.lab.assignments import needs_only_imports
from packager.lab.hosts import having_target, release_target
from packager.recipe.info import ReleaseInfo
from packager.recipe.suite import IMPORTS_SUITE

_MOST_JOBS = 256


def release_matrix(given: Archives, labels: Sequence[str] = (), skip: Sequence[str] = ()) -> dict[str, Any]:
    """The jobs of several zips also name their `archive`, and a `suite` if it is not the required one."""
    archives = open_archives(given)
    if len(archives) == 1:
        return job_matrix(next(iter(archives.values())), labels, skip)
    skipped = {word: having_target(word, archives) for word in skip}
    subjects = [subject_to_compare(archive, sha256_of(archive), info) for archive, info in archives.items()]
    jobs = []
    for index, (archive, info) in enumerate(archives.items()):
        own = _jobs(info, labels, [word for word in skip if archive in skipped[word]])
        suite = IMPORTS_SUITE if needs_only_imports(subjects[index], info, subjects[index:]) else ""
        jobs += [job | {"archive": archive.name, "suite": suite} for job in (own[:1] if suite else own)]
    return _matrix(jobs, info.version)


def job_matrix(info: ReleaseInfo, labels: Sequence[str] = (), skip: Sequence[str] = ()) -> dict[str, Any]:
    return _matrix(_jobs(info, labels, skip), info.version)


def _jobs(info: ReleaseInfo, labels: Sequence[str], skip: Sequence[str]) -> list[dict[str, Any]]:
    skipped = {release_target(word, info) for word in skip}
    system = "windows" if info.platform.startswith("win") else "linux"
    return [
        {
            "target": target.name,
            "label": target.label,
            "python": info.python,
            "runner": ["self-hosted", system, target.name, *labels],
        }
        for target in info.policy.targets
        if target.name not in skipped
    ]


def _matrix(jobs: list[dict[str, Any]], version: str) -> dict[str, Any]:
    if len(jobs) > _MOST_JOBS:
        message = f"release {version} needs {len(jobs)} jobs, and GitHub allows {_MOST_JOBS} in a matrix"
        raise InputError(message, "make a matrix for each zip, or set `share_evidence` in the recipe")
    if not jobs:
        # GitHub rejects an empty matrix with a message that names no cause.
        raise InputError(f"release {version} has no target to run", "list `targets` in its recipe")
    return {"include": jobs}
