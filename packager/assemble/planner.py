"""Works out the plan for a release. It reads the sources, and writes nothing but the cache."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from packager.assemble.adopt import adopt_wheel, find_wheel
from packager.assemble.plan import (
    AdoptedWheel,
    AssembledWheel,
    Choice,
    Origin,
    Plan,
    PlannedFile,
    PlannedWheel,
)
from packager.assemble.scan import SMALL_BYTES, Scan, Scanner
from packager.assemble.select import select_files
from packager.assemble.stand_in import is_stand_in, sample_version
from packager.assemble.vendor import Vendor, binaries, share_libraries
from packager.assemble.wheel import WheelMaker
from packager.assemble.workers import Workers, read_ahead
from packager.findings import Finding
from packager.progress import Advance, Progress
from packager.recipe.release import Release, WheelRecipe
from packager.sources.resolve import Sources

_SCANS_IN_FLIGHT = 1024


def make_plan(
    release: Release, sources: Sources, workers: Workers, progress: Progress, *, sample: bool
) -> Plan:
    return _Planner(release, sources, workers).plan(progress, sample)


class _Planner:
    def __init__(self, release: Release, sources: Sources, workers: Workers) -> None:
        self._release, self._sources, self._workers = release, sources, workers
        self._scanner = Scanner()
        self._vendor = Vendor(release.policy, sources, self._scanner)
        self._findings: list[Finding] = []

    def plan(self, progress: Progress, sample: bool) -> Plan:
        release = self._release
        recipes = {recipe.name: recipe for recipe in release.wheels}
        choices = {name: self._choose(recipe) for name, recipe in recipes.items() if not recipe.table.adopt}
        origins = dict(self._wheels_to_adopt())
        loose = self._choose(None)

        total = sum(choice.origin.content.size for chosen in choices.values() for choice in chosen)
        with progress.task("Reading the inputs", total) as advance:
            adoptions = {n: self._workers.submit(adopt_wheel, o, self._scanner) for n, o in origins.items()}
            payloads = {name: self._scan(choices.pop(name), name, advance) for name in list(choices)}
            adopted = {name: adoption.result() for name, adoption in adoptions.items()}
        loose_files = self._scan(loose, None, lambda _: None)

        in_adopted = {
            m.name.rpartition("/")[2].lower() for a in adopted.values() for m in a.wheel.members if m.facts
        }
        share_libraries(
            self._vendor, [(recipes[name], files) for name, files in payloads.items()], in_adopted
        )
        shipped = in_adopted | {file.name.lower() for files in payloads.values() for file in binaries(files)}
        isolated = {
            name: self._vendor.closure(recipes[name], binaries(files), dict.fromkeys(shipped))
            for name, files in payloads.items()
            if recipes[name].table.vendor == "delvewheel"
        }
        sample = sample or any(
            is_stand_in(files) for files in (*payloads.values(), *isolated.values(), loose_files)
        )

        maker = WheelMaker(release, self._scanner, sample)
        making = {
            n: self._workers.submit(maker.make, recipes[n], f, isolated.get(n, ()))
            for n, f in payloads.items()
        }
        finished: dict[str, PlannedWheel] = {
            n: self._edited(recipes[n], wheel) for n, wheel in adopted.items()
        }
        for name, future in making.items():
            finished[name], findings = future.result()
            self._findings += findings
        self._cross_check([finished[name] for name in payloads if recipes[name].table.cross_check], shipped)

        version = sample_version(release.version) if sample else release.version
        wheels = tuple(finished[name] for name in recipes if name in finished)
        archive = release.archive.replace("{version}", version)
        if sample and version not in archive:
            archive = f"{Path(archive).stem}+sample.zip"
        return Plan(
            *(version, sample, archive, wheels, tuple(loose_files)),
            *(self._left_behind(wheels, loose_files), tuple(self._findings)),
        )

    def _choose(self, recipe: WheelRecipe | None) -> list[Choice]:
        """For one wheel, or else for the archive itself."""
        groups, folder, name = (
            (recipe.groups, recipe.folder, recipe.name) if recipe else (self._release.groups, "", None)
        )
        selection = select_files(groups, folder, name, self._release, self._sources)
        self._findings += selection.missing
        return selection.choices

    def _wheels_to_adopt(self) -> Iterator[tuple[str, Origin]]:
        for recipe in self._release.wheels:
            if recipe.table.adopt:
                found = find_wheel(recipe, self._release, self._sources)
                if isinstance(found, Finding):
                    self._findings.append(found)
                else:
                    yield recipe.name, found

    def _scan(self, choices: Sequence[Choice], wheel: str | None, advance: Advance) -> list[PlannedFile]:
        def scan(choice: Choice) -> Scan:
            result = self._scanner.scan(choice.path, choice.origin.content)
            advance(result.size)
            return result

        # Several groups, or one for several architectures, may choose one file.
        first = {(choice.path, id(choice.origin.content)): choice for choice in reversed(choices)}
        unique = list(first.values())[::-1]
        del first
        started = (
            scan(c) if c.origin.content.size < SMALL_BYTES else self._workers.submit(scan, c) for c in unique
        )
        files: dict[str, PlannedFile] = {}
        for choice, step in zip(unique, read_ahead(started, _SCANS_IN_FLIGHT), strict=True):
            result = step.result() if isinstance(step, Future) else step
            file = PlannedFile(choice.path, choice.origin.content, result, choice.origin, choice.reason)
            if (earlier := files.setdefault(choice.path, file)).scan.sha256 != result.sha256:
                message = f"{earlier.origin} and {file.origin} differ, but have one destination"
                hint = "exclude one of them, or give it another `to`"
                self._findings.append(Finding("path-conflict", "error", message, hint, wheel, choice.path))
        return list(files.values())

    def _edited(self, recipe: WheelRecipe, wheel: AdoptedWheel) -> PlannedWheel:
        if not recipe.table.edit:
            return wheel
        from packager.assemble.edit import edit_wheel

        return edit_wheel(wheel, recipe, self._release.version, self._scanner)

    def _cross_check(self, wheels: Sequence[PlannedWheel], shipped: set[str]) -> None:
        if not wheels:
            return
        from packager.assemble.delvewheel import cross_check

        driver, platform = self._release.policy.driver, self._release.platform
        checks = [
            self._workers.submit(cross_check, wheel, shipped, driver, platform)
            for wheel in wheels
            if isinstance(wheel, AssembledWheel)
        ]
        self._findings += (finding for check in checks for finding in check.result())

    def _left_behind(
        self, wheels: Iterable[PlannedWheel], loose: list[PlannedFile]
    ) -> dict[str, tuple[str, ...]]:
        files = [
            loose,
            *([wheel.file] if isinstance(wheel, AdoptedWheel) else wheel.files for wheel in wheels),
        ]
        left = {}
        for tree in self._sources.listed():
            taken = {f.origin.path for group in files for f in group if f.origin and f.origin.tree is tree}
            left[tree.name] = tuple(path for path in tree.files if path not in taken)
        return left
