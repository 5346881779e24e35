"""The wheels that a host needs besides the release's own, so that it needs no network."""

import importlib.metadata
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from packager.audit.release import read_release_info
from packager.audit.wording import listed
from packager.cache import cached_folder
from packager.errors import InputError
from packager.files import display_path, sha256_of
from packager.lock.file import LockedPackage, indexes_digest, read_lock
from packager.lock.graph import applying
from packager.lock.packages import fetch_package
from packager.progress import Progress
from packager.recipe.info import Pin, ReleaseInfo
from packager.sources.dependencies import fetch_dependencies
from packager.sources.listing import list_zip_members
from packager.sources.tree import copy_of
from packager.wheelfile.metadata import read_headers, wheel_metadata
from packager.wheelfile.names import WheelName
from packager.wheelfile.platforms import allows_python, installs_on


@dataclass(frozen=True, slots=True)
class Supply:
    """Where the user says that dependencies are."""

    places: Sequence[Path] = ()
    """Folders of wheels, and zips that hold some."""
    lock: Path | None = None


class _UnmetError(Exception):
    """Its text is the requirement."""


def gather_dependencies(
    archive: Path, wheels: Sequence[Path], info: ReleaseInfo, supply: Supply, progress: Progress
) -> list[Path]:
    """The dependencies of `wheels` and the helpers, and pip. The index is the last resort."""
    pool = [wheel for place in supply.places for wheel in _wheels_in(place, wheels)]
    if not supply.places:
        pool = _wheels_of_twin(archive, wheels, info, progress)
    pips = [wheel for wheel in pool if _name(wheel) == "pip"]
    locked = _agreeing_packages(supply.lock, info) if supply.lock else ()
    if info.pins:
        pinned = _pinned_wheels(info.pins, pool, info, progress)
        pips = [wheel for wheel in pinned if _name(wheel) == "pip"] or pips
        return [_choose_pip(pips, supply, info, progress), *pinned]
    if supply.lock and not info.with_dependencies:
        progress.say(f"{archive.name} carries no pins, so its users may get other versions than the lock's")
        pool = _pinned_wheels(locked, pool if supply.places else [], info, progress)
    try:
        chosen = _choose(wheels, pool, info)
    except _UnmetError as unmet:
        if not (supply.lock or supply.places):
            return _from_the_index(wheels, info, progress)
        where = ", ".join(map(display_path, [supply.lock] if supply.lock else supply.places))
        hint = "run `packager lock` again" if supply.lock else "add it, or build with --with-dependencies"
        raise InputError(
            f"{where} has no {unmet} for Python {info.python} on {info.platform}", hint
        ) from None
    return [_choose_pip(pips, supply, info, progress), *chosen]


def _wheels_of_twin(archive: Path, own: Sequence[Path], info: ReleaseInfo, progress: Progress) -> list[Path]:
    """The dependencies in the `_offline` zip beside the archive, if both are of one build."""
    twin = archive.with_name(f"{archive.stem}_offline.zip")
    if not twin.is_file():
        return []
    twin_info = read_release_info(twin)
    held = {wheel.sha256 for wheel in twin_info.wheels} if twin_info else set()
    if not held.issuperset([*(wheel.sha256 for wheel in info.wheels), *(pin.sha256 for pin in info.pins)]):
        progress.say(f"Not using {twin.name}, which is of another build than {archive.name}")
        return []
    progress.say(f"Taking the dependencies from {twin.name}")
    return _wheels_in(twin, own)


def _agreeing_packages(path: Path, info: ReleaseInfo) -> Sequence[LockedPackage]:
    """The zip's users get what it pins or holds, so a lock cannot choose anything else for the test."""
    lock = read_lock(path).for_python(info.python)
    if (lock.python, lock.platform) != (info.python, info.platform):
        message = f"the lock is for Python {lock.python} on {lock.platform}, and the release is not"
        raise InputError(message, f"lock it for Python {info.python} on {info.platform}")
    if not info.pins and lock.indexes != indexes_digest(info.indexes):
        message = f"{display_path(path)} does not record the zip's `indexes`, so its pins may be from others"
        raise InputError(message, "run `packager lock` again, or leave out --lock")
    locked = {package.sha256: package.file for package in lock.packages}
    pinned = {pin.sha256: pin.file for pin in info.pins}
    held = {wheel.sha256 for wheel in info.wheels}
    # A zip for some of the GPUs carries only some of the lock's pins.
    unused = set() if info.pins else locked.keys() - held
    different = [locked[sha256] for sha256 in unused]
    different += [pinned[sha256] for sha256 in pinned.keys() - locked.keys()]
    if different and (info.pins or info.with_dependencies):
        message = f"{display_path(path)} and the zip disagree about {listed(sorted(set(different)))}"
        raise InputError(
            message, "leave out --lock to test what the zip installs, or build it from this lock"
        )
    return lock.packages


def _choose_pip(at_hand: Sequence[Path], supply: Supply, info: ReleaseInfo, progress: Progress) -> Path:
    if pip := next((wheel for wheel in at_hand or [_installed_pip()] if _runs_on(wheel, info)), None):
        return pip
    if supply.places:
        where = ", ".join(map(display_path, supply.places))
        raise InputError(f"{where} has no pip for Python {info.python}", "add one: packager's own is too new")
    return fetch_dependencies([], ["pip"], info.python, info.platform, progress)[0]


def _runs_on(wheel: Path, info: ReleaseInfo) -> bool:
    return allows_python(read_headers(wheel_metadata(wheel)).get("requires-python", [""])[0], info.python)


def _from_the_index(wheels: Sequence[Path], info: ReleaseInfo, progress: Progress) -> list[Path]:
    stand_ins: list[Path] = []
    if info.sample and info.policy.dependency:
        from packager.sample.named import stand_in_dependencies

        stand_ins = stand_in_dependencies(info.python, info.platform, progress)
    fetched = fetch_dependencies(
        [*wheels, *stand_ins],
        [*info.helpers, "pip"],
        info.python,
        info.platform,
        progress,
        indexes=() if stand_ins else info.indexes,
        refresh=True,
    )
    return [*stand_ins, *fetched]


def _wheels_in(place: Path, own: Sequence[Path]) -> list[Path]:
    if place.is_dir():
        return sorted(wheel for wheel in place.rglob("*.whl") if not wheel.name.startswith("."))
    if not place.is_file():
        raise InputError(f"{display_path(place)} is not there", "give a folder of wheels, or a zip of them")
    if place.suffix == ".whl":
        return [place]
    members = {
        Path(name).name: member for name, member in list_zip_members(place).items() if name.endswith(".whl")
    }
    return [copy_of(name, members[name]) for name in sorted(members.keys() - {wheel.name for wheel in own})]


def _pinned_wheels(
    pins: Sequence[LockedPackage | Pin], at_hand: Sequence[Path], info: ReleaseInfo, progress: Progress
) -> list[Path]:
    files = {wheel.name: wheel for wheel in at_hand}
    for pin in pins:
        if pin.file in files and sha256_of(files[pin.file]) != pin.sha256:
            message = f"{display_path(files[pin.file])} has other bytes than the lock pins"
            raise InputError(message, "remove it, and the pinned wheel is fetched")
    return [files.get(pin.file) or fetch_package(pin, info, progress) for pin in pins]


def _choose(wheels: Sequence[Path], pool: Sequence[Path], info: ReleaseInfo) -> list[Path]:
    """The newest wheel that suits each requirement. Found out here, a gap is not taken for the release's."""
    own = {_name(wheel): wheel for wheel in wheels}
    usable = [wheel for wheel in pool if installs_on(wheel.name, info.python, info.platform)]
    usable.sort(key=lambda wheel: (not _version(wheel).is_prerelease, _version(wheel)), reverse=True)
    limits: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
    chosen: dict[str, Path] = {}
    seen: set[tuple[Path, frozenset[str]]] = set()
    queue = applying(info.helpers, (), info.python, info.platform)
    queue += [requirement for wheel in wheels for requirement in _requirements(wheel, (), info)]
    for requirement in queue:
        name = canonicalize_name(requirement.name)
        limits[name] &= requirement.specifier
        if not (wheel := own.get(name)):
            fitting = (w for w in usable if _name(w) == name and _fits(w, limits[name], info))
            if not (wheel := next(fitting, None)):
                raise _UnmetError(f"{name}{limits[name]}")
            chosen[name] = wheel
        if (step := (wheel, frozenset(requirement.extras))) not in seen:
            seen.add(step)
            queue += _requirements(wheel, requirement.extras, info)
    return list(chosen.values())


def _name(wheel: Path) -> str:
    return WheelName.of(wheel.name).project


def _version(wheel: Path) -> Version:
    return Version(WheelName.of(wheel.name).version)


def _fits(wheel: Path, limits: SpecifierSet, info: ReleaseInfo) -> bool:
    return limits.contains(_version(wheel), prereleases=True) and _runs_on(wheel, info)


def _requirements(wheel: Path, extras: Iterable[str], info: ReleaseInfo) -> list[Requirement]:
    required = read_headers(wheel_metadata(wheel)).get("requires-dist", ())
    return applying(required, extras, info.python, info.platform)


def _installed_pip() -> Path:
    """packager's own pip, as an archive that any Python can run it from."""
    pip = importlib.metadata.distribution("pip")

    def pack(folder: Path) -> None:
        with zipfile.ZipFile(
            folder / f"pip-{pip.version}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED
        ) as archive:
            for file in sorted(pip.files or ()):
                if (file.parts[0] == "pip" and file.suffix != ".pyc") or file.name == "METADATA":
                    archive.writestr(
                        zipfile.ZipInfo(file.as_posix()), file.read_binary(), zipfile.ZIP_DEFLATED
                    )

    return next(cached_folder("pypi", f"pip-{pip.version}-own", pack, checked=True).glob("*.whl"))
