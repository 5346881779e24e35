"""What `packager diff` prints: a screen or two, however large the releases are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from textwrap import wrap

from packager.cli.output import count_findings, counted, format_size, print_findings, print_table
from packager.compare.binaries import BinaryChange
from packager.compare.diff import Difference, ZipDifference
from packager.compare.files import FileChange, without_hash
from packager.compare.gpus import CoverageChange
from packager.compare.wheels import WheelChange
from packager.grouping import grouped

_MOST_FILES = 40
_MOST_ROWS = 15
_MOST_REQUIREMENTS = 40
_LIST_WIDTH = 32
_MODES = {None: "", True: ", now executable", False: ", no longer executable"}
_STATUSES = ("added", "removed", "changed", "renamed", "moved")


def print_difference(difference: Difference) -> None:
    if difference.is_identical:
        print("No differences.")
        return
    zips = [(part.new.name, _status(part), part.old.name if part.old else "-") for part in difference.parts]
    _print_some(("Zip", "Change", "Compared with"), zips, len(zips))
    _print_wheels(difference.wheels)
    requirements = [(r.wheel, r.old or "-", r.new or "-") for r in difference.requirements]
    _print_some(("Wheel", "Old requirement", "New requirement"), requirements, _MOST_REQUIREMENTS)
    files = [change for change in difference.files if not change.generated]
    _print_files(files)
    _print_binaries(difference.binaries)
    _print_coverage(difference.coverage)
    print_findings(difference.findings)
    counts = Counter(change.status for change in files)
    tally = ", ".join(f"{counts[status]:,} {status}" for status in _STATUSES if counts[status])
    generated = len(difference.files) - len(files)
    aside = f", not counting {counted(generated, 'generated file')}" if generated else ""
    print(f"Files: {tally or 'none changed'}{aside}. {count_findings(difference.findings)}.")


def _status(part: ZipDifference) -> str:
    return (
        "added"
        if part.is_added or not part.difference
        else "same"
        if part.difference.is_identical
        else "changed"
    )


def _print_wheels(wheels: Sequence[WheelChange]) -> None:
    rows = []
    for wheel in wheels:
        states = [state for state in (wheel.old, wheel.new) if state]
        rows.append(
            (
                *(wheel.name, wheel.status),
                *(_arrow(state.version for state in states), _arrow(state.tag for state in states)),
                _arrow(f"{state.files:,}" for state in states),
                _arrow(format_size(state.size) for state in states),
            )
        )
    _print_some(("Wheel", "Change", "Version", "Tag", "Files", "Size"), rows, len(rows))


def _print_files(files: Sequence[FileChange]) -> None:
    heading = "File"
    if len(files) > _MOST_FILES:
        _print_folders(files)
        heading, files = "Files that changed most", sorted(files, key=lambda file: -abs(_growth([file])))
    rows = [
        (
            file.path if file.wheel else f"{file.path} (beside the wheels)",
            (f"moved from {file.old_wheel} to {file.wheel}" if file.old_wheel else file.status)
            + _MODES[file.executable],
            format_size((file.old_size if file.new_size is None else file.new_size) or 0),
            _signed(_growth([file])),
        )
        for file in files
    ]
    most = _MOST_ROWS if len(files) > _MOST_FILES else _MOST_FILES
    _print_some((heading, "Change", "Size", "Growth"), rows, most, right=(2, 3))


def _print_folders(files: Sequence[FileChange]) -> None:
    """At the deepest level that still fits the table."""
    folders = _by_folder(files, 1)
    for depth in range(2, 5):
        if len(deeper := _by_folder(files, depth)) <= 2 * _MOST_ROWS:
            folders = deeper
    statuses = [status for status in _STATUSES if any(file.status == status for file in files)]
    rows = []
    for folder, inside in sorted(folders.items(), key=lambda item: -len(item[1])):
        counts = Counter(file.status for file in inside)
        rows.append(
            (folder, *(f"{counts[s]:,}" if counts[s] else "" for s in statuses), _signed(_growth(inside)))
        )
    header = ("Folder", *map(str.title, statuses), "Growth")
    _print_some(header, rows, 2 * _MOST_ROWS, right=range(1, len(header)))


def _by_folder(files: Sequence[FileChange], depth: int) -> dict[str, list[FileChange]]:
    folders = defaultdict(list)
    for file in files:
        parts = file.path.split("/")[:-1][:depth]
        is_metadata = bool(parts) and parts[0].endswith(".dist-info")
        folders["*.dist-info/" if is_metadata else f"{'/'.join(parts) or '.'}/"].append(file)
    return folders


def _print_binaries(binaries: Sequence[BinaryChange]) -> None:
    def weight(binary: BinaryChange) -> tuple[bool, int]:
        return binary.old_version == binary.new_version, -len(binary.exports_removed)

    rows = []
    for binary in sorted(binaries, key=weight):
        versions = (binary.old_version, binary.new_version)
        counts = (("+", len(binary.exports_added)), ("-", len(binary.exports_removed)))
        needs = [*(f"+{n}" for n in binary.needs_added), *(f"-{n}" for n in binary.needs_removed)]
        rows.append(
            (
                without_hash(binary.path.rpartition("/")[2]),
                _arrow(version or "none" for version in versions) if any(versions) else "",
                " ".join(f"{sign}{count:,}" for sign, count in counts if count),
                " ".join(map(without_hash, needs[:3])) + (f" and {len(needs) - 3} more" if needs[3:] else ""),
            )
        )
    _print_some(("Binary", "Version", "Exports", "Needs"), rows, _MOST_ROWS)


def _print_coverage(coverage: Sequence[CoverageChange]) -> None:
    changed = [change for change in coverage if change.old != change.new]
    if coverage and not changed:
        print(f"GPU coverage is the same in {counted(len(coverage), 'component')}.\n")
    rows: list[tuple[str, ...]] = []
    for (new, gained, lost, compiled), (first, *others) in grouped(
        ((c.new, c.gained, c.lost, c.now_compiled), c.component) for c in changed
    ).items():
        columns = (
            [first, f"and {len(others):,} more"] if others[1:] else [first, *others],
            ["removed"] if new is None else _lines(new),
            _lines(gained),
            _lines(lost) + (["machine code for", *_lines(compiled)] if compiled else []),
        )
        rows += zip_longest(*columns, fillvalue="")
    _print_some(("Component", "GPU code now", "Gained", "Lost"), rows, _MOST_FILES)


def _lines(archs: Sequence[str]) -> list[str]:
    return wrap(" ".join(archs), _LIST_WIDTH, break_on_hyphens=False, break_long_words=False)


def _print_some(
    header: Sequence[str], rows: Sequence[Sequence[str]], most: int, right: Sequence[int] = ()
) -> None:
    if rows:
        print_table(header, rows[:most], right)
        print(f"and {len(rows) - most:,} more; --json lists them all\n" if len(rows) > most else "")


def _arrow(values: Iterable[str]) -> str:
    return " -> ".join(dict.fromkeys(values))


def _growth(files: Iterable[FileChange]) -> int:
    return sum((file.new_size or 0) - (file.old_size or 0) for file in files)


def _signed(size: int) -> str:
    return f"{'-' if size < 0 else '+'}{format_size(abs(size))}" if size else "0"
