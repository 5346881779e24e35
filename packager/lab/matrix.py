"""The GitHub Actions matrix that sends each target's job to a self-hosted runner with that GPU."""

from collections.abc import Sequence
from typing import Any

from packager.errors import InputError
from packager.lab.hosts import release_target
from packager.recipe.info import ReleaseInfo


def job_matrix(info: ReleaseInfo, labels: Sequence[str] = (), skip: Sequence[str] = ()) -> dict[str, Any]:
    skipped = {release_target(word, info) for word in skip}
    system = "windows" if info.platform.startswith("win") else "linux"
    jobs = [
        {
            "target": target.name,
            "label": target.label,
            "python": info.python,
            "runner": ["self-hosted", system, target.name, *labels],
        }
        for target in info.policy.targets
        if target.name not in skipped
    ]
    if not jobs:
        # GitHub rejects an empty matrix with a message that names no cause.
        raise InputError(f"release {info.version} has no target to run", "list `targets` in its recipe")
    return {"include": jobs}
