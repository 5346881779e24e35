"""What `packager build` prints."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from packager.assemble.build import BuildResult
from packager.assemble.plan import AdoptedWheel, Plan, PlannedFile, PlannedWheel
from packager.assemble.writing.manifest import MANIFEST_NAME, all_file_rows, left_by_all, output_fields
from packager.audit.wording import listed
from packager.cli.coverage import print_coverage
from packager.cli.output import (
    count_findings,
    counted,
    format_size,
    print_findings,
    print_table,
    printable,
    wrapped,
)
from packager.files import display_path
from packager.findings import has_errors
from packager.grouping import grouped

_MOST_NAMES, _MOST_FOLDERS = 60, 12


def build_fields(result: BuildResult, *, dry_run: bool) -> dict[str, object]:
    plan, plans = result.plan, [part.plan for part in result.each]
    return {
        "version": plan.version,
        "sample": plan.is_sample,
        "written": bool(result.digests),
        "out": str(result.out),
        **output_fields(plans, result.digests),
        **result.report.to_json(),
        "left_behind": left_by_all(plans),
        **({"files": list(all_file_rows(plans))} if dry_run else {}),
    }


def print_build(result: BuildResult, *, dry_run: bool) -> None:
    plan, findings = result.plan, result.report.findings
    plans = [part.plan for part in result.each]
    if dry_run:
        _print_plans(plans)
    if dry_run or result.digests:
        _print_left_behind(left_by_all(plans), in_full=dry_run)
    print_findings(findings, fit=dry_run)
    if result.digests and plan.wheels:
        _print_wheels(result)
    print_coverage(result.report)
    if plan.is_sample:
        _say("This is a stand-in, built on the sample payload. It holds none of AMD's code and uses no GPU.")
    if dry_run and plan.wheels:
        _say("The sizes of assembled wheels were not checked: only a build compresses them.")
    if result.digests:
        _print_built(result, plans)
    else:
        outcome = "The build stopped" if has_errors(findings) and not dry_run else "This was a dry run"
        print(f"{outcome}, and nothing was written: {count_findings(findings)}.")


def _print_built(result: BuildResult, plans: Sequence[Plan]) -> None:
    def sized(name: str) -> str:
        return f"{name} ({format_size(result.digests[name].size)})"

    for plan in plans:
        if plans[1:]:
            print(printable(f"Python {plan.python}: {sized(plan.archive)}"))
        if plan.offline_archive in result.digests:
            print(printable(f"With its dependencies: {sized(plan.offline_archive)}."))
    if plans[1:]:
        built = f"{len(plans)} zips in {display_path(result.out)}"
    else:
        built = display_path(result.out / sized(result.plan.archive))
    print(printable(f"Built {built}: {count_findings(result.findings)}."))


def _wheels_of(plans: Sequence[Plan]) -> Iterable[PlannedWheel]:
    return {wheel.filename: wheel for plan in plans for wheel in plan.wheels}.values()


def _print_plans(plans: Sequence[Plan]) -> None:
    for wheel in _wheels_of(plans):
        if isinstance(wheel, AdoptedWheel):
            _say(f"{wheel.filename}: adopted unchanged from {wheel.file.origin}")
            print()
        else:
            _print_files(wheel.filename, wheel.files)
    for plan in plans:
        if plan.files or plans[1:]:
            _print_files(plan.archive, plan.files)


def _print_files(title: str, files: Sequence[PlannedFile]) -> None:
    groups = defaultdict(list)
    for file in files:
        source = (
            f" from {file.origin.tree.name}:{posixpath.dirname(file.origin.path) or '.'}"
            if file.origin
            else ""
        )
        groups[f"{posixpath.dirname(file.path) or '.'}/{source or ', generated'}"].append(file)
    _say(title)
    for heading, group in groups.items():
        _say(f"  {heading}")
        for file in group:
            _say(f"  {format_size(file.scan.size):>10}  {file.name} ({file.reason})", 14)
    print()


def _say(text: str, indent: int = 4) -> None:
    print(wrapped(printable(text), " " * indent, in_words=True))


def _print_left_behind(left_behind: Mapping[str, Sequence[str]], *, in_full: bool) -> None:
    for source, paths in left_behind.items():
        if not paths:
            continue
        folders = grouped(map(posixpath.split, paths))
        print(f"Left behind in {source}: {counted(len(paths), 'file')}")
        shown = sorted(folders, key=lambda folder: (folder.count("/"), folder))[
            : None if in_full else _MOST_FOLDERS
        ]
        for folder in sorted(shown):
            names = folders[folder]
            # What matters is near the top; deeper folders hold data by the hundred.
            is_named = in_full or len(names) <= (_MOST_NAMES if "/" not in folder else 2)
            contents = ", ".join(names) if is_named else counted(len(names), "file")
            _say(f"  {folder or '.'}/  {contents}")
        if len(shown) < len(folders):
            print(
                f"  and {counted(len(folders) - len(shown), 'more folder')}; {MANIFEST_NAME} lists every file"
            )
        print()


def _print_wheels(result: BuildResult) -> None:
    rows = []
    for wheel in _wheels_of([part.plan for part in result.each]):
        is_adopted = isinstance(wheel, AdoptedWheel)
        sizes = [member.size for member in wheel.as_wheel().members]
        packed = result.digests[f"wheels/{wheel.filename}"].size
        made = "adopted" if is_adopted else "assembled"
        rows.append((wheel.filename, f"{len(sizes):,}", format_size(sum(sizes)), format_size(packed), made))
    print_table(("Wheel", "Files", "Installed", "Size", "How"), rows, right=[1, 2, 3])
    print()
    undecided = [
        info.name
        for wheel, info in zip(result.plan.wheels, result.plan.wheel_infos, strict=True)
        if isinstance(wheel, AdoptedWheel) and info.upload is None
    ]
    if undecided:
        ways = "`publish --upload NAME`, or `upload = true` in the recipe"
        _say(f"A package index gets the adopted {listed(undecided)} only with {ways}.")
