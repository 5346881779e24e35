"""The plan of the zip that also holds the dependencies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from packager.assemble.describe import plain_info
from packager.assemble.plan import AdoptedWheel, Plan
from packager.gpus import in_order
from packager.recipe.info import Pin, WheelInfo


@dataclass(frozen=True)
class Dependency:
    wheel: AdoptedWheel
    pin: Pin


def requirement_files(infos: Iterable[WheelInfo]) -> dict[str, str]:
    """The name of each GPU's own requirements file."""
    return {arch: f"requirements-{arch}.txt" for arch in in_order(a for info in infos for a in info.archs)}


def offline_plan(plan: Plan, dependencies: Sequence[Dependency]) -> Plan:
    return replace(
        plan,
        archive=plan.offline_archive,
        wheels=(*plan.wheels, *(dependency.wheel for dependency in dependencies)),
        wheel_infos=(*plan.wheel_infos, *(_info_of(dependency, plan) for dependency in dependencies)),
    )


def _info_of(dependency: Dependency, plan: Plan) -> WheelInfo:
    """One that only some GPUs' wheels lead to is only for those GPUs."""
    leading = [info for info in plan.wheel_infos if info.name in dependency.pin.needed_by]
    archs = tuple(in_order(arch for info in leading for arch in info.archs))
    return plain_info(dependency.wheel.filename).model_copy(update={"archs": archs, "upload": False})
