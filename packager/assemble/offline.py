"""The plan of the zip that also holds the dependencies, with pinned requirements for each GPU."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from packager.assemble.describe import plain_info
from packager.assemble.plan import AdoptedWheel, Plan, generated
from packager.assemble.writing.instructions import requirements_text
from packager.audit.gpu_sets import with_required
from packager.audit.image import Wheel
from packager.gpus import in_order
from packager.recipe.info import WheelInfo
from packager.wheelfile.names import required_name, wheel_name


def requirement_files(infos: Iterable[WheelInfo]) -> dict[str, str]:
    """The name of each GPU's own requirements file."""
    return {arch: f"requirements-{arch}.txt" for arch in in_order(a for info in infos for a in info.archs)}


def offline_plan(
    plan: Plan, dependencies: Sequence[AdoptedWheel], helpers: Collection[str], hashes: Mapping[str, str]
) -> Plan:
    """`hashes` has every wheel's, by its path in the archive."""
    infos = (*plan.wheel_infos, *_dependency_infos(plan, dependencies, helpers))
    files = [generated("requirements.txt", requirements_text(hashes).encode(), "pins every wheel")]
    for arch, name in requirement_files(infos).items():
        own = {info.file: hashes[info.file] for info in infos if not info.archs or arch in info.archs}
        files.append(generated(name, requirements_text(own, name).encode(), f"pins the wheels for {arch}"))
    return replace(
        plan,
        archive=plan.offline_archive,
        wheels=(*plan.wheels, *dependencies),
        wheel_infos=infos,
        files=(*plan.files, *files),
    )


def _dependency_infos(
    plan: Plan, dependencies: Sequence[AdoptedWheel], helpers: Collection[str]
) -> Iterable[WheelInfo]:
    """One that only some GPUs' wheels lead to is only for those GPUs."""
    own = {wheel.as_wheel(): info.archs for wheel, info in zip(plan.wheels, plan.wheel_infos, strict=True)}
    fetched, helping = [wheel.wheel for wheel in dependencies], set(map(required_name, helpers))

    def installed_on(arch: str | None) -> list[Wheel]:
        chosen = [wheel for wheel, archs in own.items() if not archs or arch in archs]
        return with_required([*chosen, *(w for w in fetched if wheel_name(w.name) in helping)], fetched)

    everywhere = installed_on(None)
    by_gpu = {arch: installed_on(arch) for arch in requirement_files(plan.wheel_infos)}
    for wheel in fetched:
        archs = () if wheel in everywhere else tuple(arch for arch in by_gpu if wheel in by_gpu[arch])
        yield plain_info(wheel.filename).model_copy(update={"archs": archs, "upload": False})
