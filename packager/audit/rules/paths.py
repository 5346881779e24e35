"""Paths that collide, that Windows cannot create, or that leave the user's folder no room."""

import configparser
import re
from collections.abc import Iterator
from contextlib import suppress

from packager.audit.image import InstalledFile, InstallImage, Wheel
from packager.audit.rule import Rule
from packager.findings import Finding
from packager.grouping import grouped
from packager.plugins import hookimpl
from packager.recipe.info import Policy
from packager.recipe.release import SCRIPT_GROUPS

_LONGEST_PATH = 259  # MAX_PATH counts the final NUL.
_ROOM_FOR_ENVIRONMENT = 60
_ONE_OWNER = "give it one owner: the later wheel overwrites it, and uninstalling either one deletes it"

_FAULTS = (
    (r"^/|^[A-Za-z]:[/\\]", "is absolute"),
    (r"(^|[/\\])\.\.([/\\]|$)", "has a `..` part, which leaves the folder it is installed in"),
    (r"\\", "has a backslash, which is a folder on Windows and part of the name elsewhere"),
    (r"^$|//|(^|/)\.(/|$)", "has an empty or `.` part"),
    (r"[\x00-\x1f]", "has a control character"),
    (r"[^/]{256}", "has a part longer than 255 characters"),
    (r"^[^/]+-[^/]+\.data/(?!(purelib|platlib|scripts|data|headers)/.)", "is in no known folder of `.data`"),
)
_WINDOWS_FAULTS = (
    (r'[<>:"|?*]', 'has one of < > : " | ? *, which Windows forbids'),
    (r"[. ](/|$)", "has a part that ends in a dot or a space, which Windows drops"),
    (
        r"(?i)(^|/)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|/|$)",
        "has a part that Windows reserves for a device, such as `aux` or `nul`",
    ),
)
# Almost every path has this form, and is spared the patterns above.
_PLAIN = re.compile(r"(?:(?!(?i:con|prn|aux|nul|com\d|lpt\d)\b)[\w.+-]{1,255}+(?<!\.)(?:/|\Z))++", re.ASCII)


@hookimpl
def packager_audit_rules() -> list[Rule]:
    return [
        Rule("path-conflicts", _conflicts),
        Rule("script-conflicts", _script_conflicts),
        Rule("path-names", _names),
        Rule("path-lengths", _lengths),
    ]


def path_fault(name: str, *, on_windows: bool) -> str | None:
    """What is wrong with a member's name, as the end of a sentence."""
    if _PLAIN.fullmatch(name) and ".data/" not in name:
        return None
    faults = (*_FAULTS, *_WINDOWS_FAULTS) if on_windows else _FAULTS
    return next((fault for pattern, fault in faults if re.search(pattern, name)), None)


def _names(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    for file in image.files:
        if fault := path_fault(file.member.name, on_windows=image.is_for_windows):
            yield file.finding(
                "path-invalid", "error", f"the path {fault}", "rename the file or leave it out"
            )


def _conflicts(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    ignores_case = image.is_for_windows or any("macosx" in wheel.filename for wheel in image.wheels)
    own = {file.wheel for file in image.files}
    required = image.dependencies.files if image.dependencies else ()

    def key_of(file: InstalledFile) -> str:
        return file.path.lower() if ignores_case else file.path

    by_folder = grouped((key_of(file).rpartition("/")[0], file) for file in (*required, *image.files))
    folders: dict[str, InstalledFile] = {}
    for folder, files in by_folder.items():
        while folder and folders.setdefault(folder, files[0]) is files[0]:
            folder = folder.rpartition("/")[0]
    in_the_way: dict[str, InstalledFile] = {}
    # A folder at a time, so that a second copy of every path is never held.
    for files in by_folder.values():
        for key, (first, *others) in grouped((key_of(file), file) for file in files).items():
            yield from (_same_path(first, file) for file in others if file.wheel in own)
            if key in folders:
                in_the_way[key] = first
    for key, file in sorted(in_the_way.items()):
        inside = folders[key]
        if own.isdisjoint((inside.wheel, file.wheel)):
            continue
        yield file.finding(
            "path-conflict",
            "error",
            f"{file.name} is a file, but {inside.wheel.name} needs a folder of that name "
            f"for {inside.member.name}",
            "rename one of them",
        )


def _same_path(first: InstalledFile, second: InstalledFile) -> Finding:
    if first.path != second.path:
        message = f"the path differs only in letter case from {first.member.name} in {first.wheel.name}"
        hint = "rename one of them: on Windows they are one file"
    elif first.wheel is second.wheel:
        message = f"the file is installed to the same place as {first.member.name}"
        hint = "keep one of them"
    elif first.wheel.name.lower() == second.wheel.name.lower():
        message = f"{first.own_wheel.filename} and {second.own_wheel.filename} both install this path"
        hint = "only one wheel of a distribution can be installed: audit each with its own set"
    else:
        message = f"{first.wheel.name} and {second.wheel.name} both install this path"
        hint = _ONE_OWNER
    return second.finding("path-conflict", "error", message, hint)


def _script_conflicts(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    """The installer writes a program for each entry point, so these are in no RECORD yet."""
    owners: dict[str, Wheel] = {}
    for wheel in image.wheels if len(image.wheels) > 1 else ():
        with suppress(configparser.Error):
            for script in (name for group in SCRIPT_GROUPS for name in wheel.entry_points.get(group, ())):
                first = owners.setdefault(script.lower() if image.is_for_windows else script, wheel)
                if first.name != wheel.name and (member := wheel.own_file("entry_points.txt")):
                    message = f"{first.name} and {wheel.name} both install the command {script}"
                    yield wheel.finding("path-conflict", "error", message, _ONE_OWNER, member.name)


def _lengths(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    if not image.is_for_windows:
        return
    where = "the folder that it is unpacked to" if image.is_loose else "the folder of the user's environment"
    limit = _LONGEST_PATH - _ROOM_FOR_ENVIRONMENT - 1
    too_long = grouped((file.wheel, file) for file in image.files if _windows_length(file.path) > limit)
    for files in too_long.values():
        files.sort(key=lambda file: -_windows_length(file.path))
        room = max(0, _LONGEST_PATH - 1 - _windows_length(files[0].path))
        message = (
            f"the longest path in {files[0].wheel.name} leaves {room} of Windows' 260 characters for {where}"
        )
        hint = f"shorten the paths until {_ROOM_FOR_ENVIRONMENT} are left, or tell users to enable long paths"
        yield from (file.finding("path-too-long", "warning", message, hint) for file in files)


def _windows_length(path: str) -> int:
    return len(path) if path.isascii() else len(path.encode("utf-16-le", "replace")) // 2
