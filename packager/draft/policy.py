"""What a draft says about the machine: targets, libraries from the driver, and waivers."""

import glob
import posixpath
from collections.abc import Iterable, Iterator, Sequence

from packager.audit.coverage import Component
from packager.audit.image import Member
from packager.audit.system import matches_any
from packager.draft.document import Table, key, one_line
from packager.findings import Finding
from packager.gpus import briefly, gpus_built_for, is_driver_library
from packager.grouping import grouped
from packager.recipe.info import UNREVIEWED, Policy, Waiver
from packager.recipe.strict import Strict

_MOST_SINGLE_WAIVERS = 3


def looks_driver_supplied(path: str) -> bool:
    return is_driver_library(path.rpartition("/")[2])


def driver_libraries(
    members: Sequence[Member], left_out: Iterable[str], declared: Sequence[str]
) -> list[str]:
    """Those that the files need, or that were left out of them. One that is shipped cannot be external."""
    shipped = {member.name.rpartition("/")[2].lower() for member in members}
    needed = (name for member in members if member.facts for name in member.facts.needed)
    names = {name.lower(): name for name in (*needed, *(path.rpartition("/")[2] for path in left_out))}
    return [
        name
        for lowered, name in sorted(names.items())
        if looks_driver_supplied(name) and lowered not in shipped and not matches_any(name, declared)
    ]


def found_targets(components: Iterable[Component]) -> tuple[list[str], list[str]]:
    """Of the GPUs that code was built for, those that all their vendor's code serves, and the others."""
    parts = [part for part in components if part.archs]
    named = {gpu for part in parts for code in part.archs for gpu in gpus_built_for(code)}
    served = {gpu for gpu in named if any(part.code_for(gpu) for part in parts)}
    complete = {gpu for gpu in served if all(part.code_for(gpu) for part in parts if part.is_for(gpu))}
    return list(briefly(complete)), [gpu for gpu in briefly(served) if gpu not in complete]


def waivers_for(findings: Iterable[Finding]) -> dict[Waiver, str]:
    """As narrow as they can be and still be few, each with what it hides."""
    groups = grouped(((f.code, f.wheel), f) for f in findings if f.severity == "error")
    waivers = {}
    for (code, wheel), group in groups.items():
        by_path = {finding.path: finding for finding in reversed(group)}
        if len(by_path) <= _MOST_SINGLE_WAIVERS and all(map(_is_nameable, by_path)):
            places = {glob.escape(path or ""): finding for path, finding in reversed(by_path.items())}
        else:
            places = {_common_pattern(list(by_path)): group[0]}
        for path, finding in places.items():
            waiver = Waiver(code=code, wheel=wheel, path=path or None, reason=f"TODO: {UNREVIEWED}")
            waivers[waiver] = one_line(finding.message.partition("\n")[0])
    return waivers


def waiver_table(waiver: Waiver, comment: str) -> Table:
    return Table(
        "[[waive]]", {name: getattr(waiver, name) for name in ("code", "wheel", "path", "reason")}, comment
    )


def carried_tables(policy: Policy) -> Iterator[Table]:
    """The parts of a release's own policy that have tables of their own."""
    for target in policy.targets:
        if target.name != target.arch:
            archs = {"arch": target.archs} if target.other_archs else {}
            yield Table(
                f"[targets.{key(target.name)}]",
                _entries(target) | {"name": None, "other_archs": None} | archs,
            )
    if policy.provider:
        yield Table(
            "[provider]",
            policy.provider.model_dump(exclude_none=True),
            "The execution provider that the release ships.",
        )
    for index, binary in enumerate(policy.binaries):
        yield Table("[[binaries]]", _entries(binary), "" if index else "What import tables do not show.")
    for waiver in policy.waivers:
        yield waiver_table(waiver, "The release had this waiver.")


def _entries(value: Strict) -> dict[str, object]:
    return {name: item or None for name, item in value.model_dump().items()}


def _is_nameable(path: str | None) -> bool:
    return bool(path) and path == one_line(path or "") and "\\" not in (path or "")


def _common_pattern(paths: list[str | None]) -> str:
    if not all(paths):
        return ""
    folder = posixpath.dirname(posixpath.commonprefix([path or "" for path in paths]))
    return f"{glob.escape(folder)}/*" if _is_nameable(folder) else ""
