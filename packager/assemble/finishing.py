"""Turns payloads into wheels. The top-level one comes last, since it describes all the others."""

from collections.abc import Collection, Mapping, Sequence

from packager.assemble.describe import planned_info, release_info
from packager.assemble.plan import AdoptedWheel, AssembledWheel, PlannedFile, PlannedWheel
from packager.assemble.scan import Scanner
from packager.assemble.stand_in import sample_version
from packager.assemble.wheels.hook_runner import HookRunner
from packager.assemble.wheels.pins import pin_on, with_pins
from packager.assemble.wheels.top_level import displaced_files, launcher_files, pinning
from packager.assemble.wheels.wheel import WheelMaker
from packager.assemble.workers import Workers
from packager.audit.gpu_sets import gpu_wheels_by_extras
from packager.findings import Finding
from packager.recipe.info import WheelInfo
from packager.recipe.release import Release, WheelRecipe

_Payloads = Mapping[str, Sequence[PlannedFile]]
_Made = tuple[AssembledWheel, list[Finding]]


class Finisher:
    """All mappings are by the recipes' names. `supplied` has the names of the libraries that are shipped."""

    def __init__(
        self,
        release: Release,
        scanner: Scanner,
        workers: Workers,
        supplied: Collection[str],
        sample: bool,
        hooks: HookRunner,
    ) -> None:
        self._release, self._scanner, self._workers = release, scanner, workers
        self._supplied, self._sample = supplied, sample
        self._maker = WheelMaker(release, scanner, sample, hooks)
        self.version = sample_version(release.version) if sample else release.version
        self.findings: list[Finding] = []

    def finish(
        self, payloads: _Payloads, isolated: _Payloads, adopted: Mapping[str, AdoptedWheel]
    ) -> tuple[tuple[PlannedWheel, ...], tuple[WheelInfo, ...]]:
        """The wheels in the recipe's order, and what release.json will say of them."""
        release = self._release
        recipes = {recipe.name: recipe for recipe in release.wheels if recipe.name in {*payloads, *adopted}}
        wheels = {name: self._edited(recipes[name], wheel) for name, wheel in adopted.items()}
        pins = {name: self._maker.pin_on(recipes[name]) for name in payloads}
        pins |= {name: pin_on(wheel.filename) for name, wheel in wheels.items()}

        def assemble(name: str) -> _Made:
            return self._assemble(with_pins(recipes[name], release, pins), payloads[name], isolated[name])

        names = [name for name in payloads if not recipes[name].table.top_level]
        for name, (wheel, findings) in zip(names, self._workers.map(assemble, names), strict=True):
            wheels[name] = wheel
            self.findings += findings
        infos = self._infos({name: wheels[name] for name in recipes if name in wheels}, recipes)
        for name in payloads.keys() - wheels.keys():
            top, payload = pinning(recipes[name], release, list(infos.values())), list(payloads[name])
            infos[name] = planned_info(self._maker.filename(top, payload), top, release, ())
            if infos[name].command:
                described = release_info(release, self.version, self._sample, map(infos.__getitem__, recipes))
                added = launcher_files(top, described)
                self.findings += displaced_files(name, payload, added)
                payload += added
            wheels[name], findings = self._assemble(top, payload, isolated[name])
            self.findings += findings
        return tuple(wheels[name] for name in recipes), tuple(infos[name] for name in recipes)

    def _infos(
        self, wheels: Mapping[str, PlannedWheel], recipes: Mapping[str, WheelRecipe]
    ) -> dict[str, WheelInfo]:
        """A recipe may also have spelt out a wheel and an extra for each GPU."""
        release = self._release
        by_extras = gpu_wheels_by_extras([w.as_wheel() for w in wheels.values()], release.policy.targets)
        return {
            name: planned_info(
                wheel.filename,
                recipes[name],
                release,
                recipes[name].archs or by_extras.get(wheel.filename, ()),
            )
            for name, wheel in wheels.items()
        }

    def _assemble(
        self, recipe: WheelRecipe, payload: Sequence[PlannedFile], isolated: Sequence[PlannedFile]
    ) -> _Made:
        wheel, findings = self._maker.make(recipe, payload, isolated)
        if recipe.table.cross_check:
            from packager.assemble.wheels.delvewheel import cross_check

            policy = self._release.policy
            supplied = {*self._supplied, *policy.driver, *policy.dependency}
            findings += cross_check(wheel, supplied, self._release.platform)
        return wheel, findings

    def _edited(self, recipe: WheelRecipe, wheel: AdoptedWheel) -> PlannedWheel:
        if not recipe.table.edit:
            return wheel
        from packager.assemble.wheels.edit import edit_wheel

        return edit_wheel(wheel, recipe, self._release.version, self._scanner)
