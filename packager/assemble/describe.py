"""What a release says of itself, in release.json and in its launcher."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from packager.assemble.plan import Plan
from packager.formats.zipwrite import Digest
from packager.recipe.info import ReleaseInfo, WheelInfo
from packager.recipe.release import Release, WheelRecipe
from packager.wheelfile.names import WheelName


def plain_info(filename: str) -> WheelInfo:
    name, version, *_ = WheelName.of(filename)
    return WheelInfo(name=name, version=version, file=f"wheels/{filename}", sha256="")


def planned_info(filename: str, recipe: WheelRecipe, release: Release, archs: Sequence[str]) -> WheelInfo:
    """Its hash is not known until it is written."""
    main = release.main_wheel_of(recipe)
    role = {
        "archs": tuple(archs),
        "extra_of": main.name if main else None,
        "top_level": recipe.table.top_level,
        "command": release.command_of(recipe),
        "upload": recipe.table.upload,
    }
    return plain_info(filename).model_copy(update=role)


def written_infos(plan: Plan, wheels: Mapping[str, Digest]) -> Iterator[WheelInfo]:
    """`wheels` is by their paths in the archive."""
    return (info.model_copy(update={"sha256": wheels[info.file].sha256}) for info in plan.wheel_infos)


def release_info(release: Release, version: str, sample: bool, wheels: Iterable[WheelInfo]) -> ReleaseInfo:
    return ReleaseInfo(
        schema=1,
        version=version,
        python=release.python,
        platform=release.platform,
        sample=sample,
        wheels=tuple(wheels),
        policy=release.policy,
        helpers=release.helpers,
        indexes=release.indexes,
        suite=release.suite,
        required_suite=release.required_suite,
        launcher=release.launcher,
        signers=release.signers,
    )
