"""A wheel that is to be repaired, as files that can be changed and written again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packager.assemble.plan import AssembledWheel, PlannedFile
from packager.assemble.scan import Scan
from packager.audit.archive import read_wheel
from packager.audit.image import Wheel
from packager.errors import InputError
from packager.formats.zipread import ZipEntry, list_zip
from packager.progress import Progress
from packager.sources.content import ZipMember
from packager.wheelfile.names import WheelName, misnamed


@dataclass(frozen=True, eq=False)
class Subject:
    path: Path
    wheel: Wheel
    entries: Mapping[str, ZipEntry]
    """In the zip's order, folders included."""
    files: tuple[PlannedFile, ...]

    @property
    def libraries_folder(self) -> str:
        """As auditwheel and delvewheel call it."""
        return f"{self.wheel.name}.libs"

    @property
    def dist_info(self) -> str:
        return next(iter(self.wheel.dist_info))

    def with_platforms(self, platforms: tuple[str, ...]) -> AssembledWheel:
        parts = self.wheel.parts
        renamed = parts._replace(tag=f"{parts.python_tag}-{'.'.join(platforms)}")
        return AssembledWheel(
            self.wheel.filename if platforms == parts.platforms else str(renamed), self.files
        )


def check_name(path: Path) -> None:
    """Raises InputError."""
    name = WheelName.of(path.name)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_file():
        raise InputError(f"{path} is not a file", "give the wheels themselves, such as dist/*.whl")
    if not path.name.endswith(".whl") or not name.tags:
        raise misnamed(path.name)
    if any(tag.startswith("macosx") for tag in name.platforms):
        raise InputError(
            f"{path.name} is for macOS, which packager does not repair",
            "use delocate: `delocate-wheel -w DIR WHEEL`",
        )
    wheel = Wheel(path.name, 0, ())
    if not (wheel.machines or wheel.linux_machines or wheel.platforms == ("any",)):
        raise InputError(f"{path.name} is for neither Linux nor Windows")


def read_subject(path: Path, progress: Progress) -> Subject:
    wheel = read_wheel(path, progress)
    entries = {entry.name: entry for entry in list_zip(path)} if wheel.members else {}
    files = tuple(
        PlannedFile(
            member.name,
            ZipMember(path, entries[member.name]),
            Scan(
                member.size,
                member.sha256,
                entries[member.name].crc,
                bool(member.is_executable),
                member.facts,
                None,
                credential=member.credential,
            ),
            None,
            "in the wheel",
        )
        for member in wheel.members
    )
    return Subject(path, wheel, entries, files)


def with_own_modes(wheel: AssembledWheel, subject: Subject) -> AssembledWheel:
    """An edited file keeps its mode, whatever its bytes would suggest."""
    modes = {file.path: file.scan.is_executable for file in subject.files}
    files = (
        file
        if (mode := modes.get(file.path, file.scan.is_executable)) == file.scan.is_executable
        else replace(file, scan=replace(file.scan, is_executable=mode))
        for file in wheel.files
    )
    return replace(wheel, files=tuple(files))
