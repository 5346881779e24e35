"""The `gpu-data` payload kind: ROCm's per-architecture data, as in hipBLASLt's and rocBLAS's folders."""

import re
from collections.abc import Iterator, Sequence

from packager.assemble.payloads import PayloadKind
from packager.formats.amdgpu import runs_on
from packager.plugins import hookimpl
from packager.recipe.info import Target

_ARCHITECTURE = re.compile(r"gfx\d+(?:[-_]\d+)?[-_]generic|gfx\d{1,2}[0-9a-f]{2}(?![0-9a-z])")


@hookimpl
def packager_payload_kinds() -> list[PayloadKind]:
    return [PayloadKind("gpu-data", _for_targets)]


def _for_targets(paths: Sequence[str], targets: Sequence[Target]) -> Iterator[str]:
    """The files whose path names a target's architecture, or none at all."""
    wanted = {arch for target in targets for arch in (target.arch, *target.candidates)}
    for path in paths:
        named = [name.replace("_", "-") for name in _ARCHITECTURE.findall(path.lower())]
        if not targets or not named or any(wanted.intersection(runs_on(name)) for name in named):
            yield path
