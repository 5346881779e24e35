"""Which of a lock's packages each of the release's wheels leads to."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement

from packager.lock.file import LockedPackage
from packager.recipe.info import Pin, WheelInfo
from packager.sources.resolvers import WheelMetadata
from packager.wheelfile.metadata import read_headers
from packager.wheelfile.names import WheelName, wheel_name
from packager.wheelfile.platforms import marker_values, platform_systems

# The tag does not settle these, so the resolver may have judged them otherwise.
_UNSETTLED_MARKERS = ("python_full_version", "implementation_version", "platform_release", "platform_version")


def applying(texts: Iterable[str], extras: Iterable[str], python: str, platform: str) -> list[Requirement]:
    """The requirements whose markers hold on the target, for a wheel that is asked for with `extras`."""
    target = marker_values(python, platform_systems(platform)[0])
    environments = [{**target, "extra": extra} for extra in ("", *extras)]
    found = []
    for text in texts:
        with suppress(InvalidRequirement):  # The audit reports it.
            requirement = Requirement(text)
            if not requirement.marker or any(map(requirement.marker.evaluate, environments)):
                found.append(requirement)
    return found


class Graph:
    def __init__(
        self, wheels: Sequence[WheelMetadata], packages: Sequence[LockedPackage], python: str, platform: str
    ) -> None:
        self._target = (python, platform)
        self._packages = {wheel_name(package.name): package for package in packages}
        self._own = {
            wheel_name(WheelName.of(wheel.filename).name): read_headers(wheel.metadata).get(
                "requires-dist", ()
            )
            for wheel in wheels
        }

    def unmet(self, helpers: Sequence[str]) -> list[str]:
        """What a lock that was cut short or edited no longer satisfies."""
        unmet = set()
        for requirement in self._reached([*self._own, *helpers]):
            name = wheel_name(requirement.name)
            if name in self._own or any(marker in str(requirement.marker) for marker in _UNSETTLED_MARKERS):
                continue
            package = self._packages.get(name)
            if not package or not requirement.specifier.contains(package.version, prereleases=True):
                unmet.add(f"{requirement.name}{requirement.specifier}")
        return sorted(unmet)

    def pins(
        self, infos: Sequence[WheelInfo], helpers: Sequence[str], locked_for: Sequence[str] = ()
    ) -> tuple[Pin, ...]:
        """One for each package. One that only some GPUs' wheels lead to names those.

        `locked_for` are the lock's requirements. What they lead to, but the wheels do not, is another GPU's.
        """
        unneeded = self._names_reached(locked_for) - self._names_reached([*self._own, *helpers])
        everywhere = self._names_reached([*(info.name for info in infos if not info.archs), *helpers])
        by_wheel = {info.name: self._names_reached([info.name]) - everywhere for info in infos if info.archs}
        return tuple(
            Pin(
                name=package.name,
                version=package.version,
                file=package.file,
                sha256=package.sha256,
                needed_by=tuple(wheel for wheel, reached in by_wheel.items() if name in reached),
            )
            for name, package in self._packages.items()
            if name not in unneeded
        )

    def _names_reached(self, texts: Sequence[str]) -> set[str]:
        return {wheel_name(requirement.name) for requirement in self._reached(texts)}

    def _reached(self, texts: Sequence[str]) -> list[Requirement]:
        reached = applying(texts, (), *self._target)
        followed = set()
        for requirement in reached:
            name = wheel_name(requirement.name)
            step = (name, frozenset(requirement.extras))
            if step not in followed:
                followed.add(step)
                package = self._packages.get(name)
                required = package.requires if package else self._own.get(name)
                reached += applying(required or (), requirement.extras, *self._target)
        return reached
