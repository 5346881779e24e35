"""Works out the plan for a release. It reads the sources, and writes nothing but the cache."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from packager.assemble.choose.adopt import adopt_wheel, dependency_wheels, find_wheel
from packager.assemble.choose.copies import drop_copies
from packager.assemble.choose.per_gpu import share_among_gpus, take_from_main_wheels
from packager.assemble.choose.select import select_files, select_for_gpu
from packager.assemble.choose.vendor import Vendor, binaries, share_libraries
from packager.assemble.choose.wildcards import Wildcards
from packager.assemble.finishing import Finisher
from packager.assemble.plan import (
    AdoptedWheel,
    Choice,
    Origin,
    Plan,
    PlannedFile,
    PlannedWheel,
)
from packager.assemble.scan import SMALL_BYTES, Scan, Scanner, WhenNew
from packager.assemble.stand_in import is_sample_wheel, is_stand_in
from packager.assemble.wheels.hook_runner import HookRunner
from packager.assemble.wheels.top_level import with_command
from packager.assemble.workers import Workers, read_ahead
from packager.findings import Finding
from packager.progress import Advance, Progress
from packager.recipe.per_gpu import processors_of
from packager.recipe.release import FileGroup, Release, WheelRecipe
from packager.sources.listing import OUTSIDE, folders_of
from packager.sources.resolve import Sources
from packager.sources.tree import Tree

_SCANS_IN_FLIGHT = 1024

_Payloads = dict[str, list[PlannedFile]]
_Scans = dict[tuple[str, Origin], Scan]


class Planner:
    def __init__(
        self,
        release: Release,
        sources: Sources,
        workers: Workers,
        progress: Progress,
        scanner: Scanner | None = None,
        when_new: WhenNew | None = None,
    ) -> None:
        self._release = replace(release, wheels=tuple(with_command(w, release) for w in release.wheels))
        self._sources, self._workers, self._progress = sources, workers, progress
        self._scanner, self._when_new = scanner or Scanner(), when_new
        self._vendor = Vendor(release.policy, sources, self._scanner, release.platform)
        self._findings: list[Finding] = []
        self._withheld: list[tuple[Origin, Finding]] = []
        self._wildcards = cache(Wildcards)

    def plan(self, *, sample: bool) -> Plan:
        release = self._release
        payloads, adopted, loose = self._read_inputs()
        take_from_main_wheels(release, payloads)
        supplied = _library_names(adopted.values())
        share_libraries(self._vendor, _with_files(release, payloads), supplied)
        release = share_among_gpus(release, payloads, adopted)
        supplied |= {file.name.lower() for files in payloads.values() for file in binaries(files)}
        isolated = {
            recipe.name: self._to_isolate(recipe, files, supplied)
            for recipe, files in _with_files(release, payloads)
        }
        loose += self._needed_by_loose(loose)
        members = (member for wheel in adopted.values() for member in wheel.wheel.members)
        imported = (name for member in members if member.facts for name in member.facts.needed)
        self._findings += drop_copies(dict([*payloads.items(), (None, loose)]), imported, release)

        sample = sample or any(map(is_sample_wheel, adopted.values()))
        sample = sample or any(map(is_stand_in, (*payloads.values(), *isolated.values(), loose)))
        if "linux" in release.platform and any(recipe.table.vendor for recipe in release.wheels):
            from packager.assemble.wheels.linux_vendoring import link_payloads

            self._findings += link_payloads(
                release, payloads, isolated, adopted.values(), self._scanner, self._workers
            )
            isolated = {name: [] for name in isolated}
        if "linux" in release.platform:
            from packager.assemble.wheels.linux_links import remove_build_folders

            for wheel, files in payloads.items():
                self._findings += remove_build_folders(files, wheel, supplied, self._scanner)
            beside = {file.name.lower() for file in binaries(loose)}
            self._findings += remove_build_folders(loose, None, beside, self._scanner)
        with HookRunner() as hooks:
            finisher = Finisher(release, self._scanner, self._workers, supplied, sample, hooks)
            (wheels, infos), version = finisher.finish(payloads, isolated, adopted), finisher.version
        archive = release.archive.replace("{version}", version)
        return Plan(
            version=version,
            is_sample=sample,
            archive=f"{Path(archive).stem}+sample.zip" if sample and version not in archive else archive,
            wheels=wheels,
            files=tuple(loose),
            left_behind=self._left_behind(wheels, loose),
            dependencies=dependency_wheels(release, self._sources, self._scanner),
            findings=(*self._findings, *finisher.findings),
            wheel_infos=infos,
        )

    def _read_inputs(self) -> tuple[_Payloads, dict[str, AdoptedWheel], list[PlannedFile]]:
        choices: dict[str | None, list[Choice]] = {}
        origins: dict[str, Origin] = {}
        is_certain = processors_of(self._release.policy.targets)
        for recipe in self._release.wheels:
            if recipe.table.adopt:
                if isinstance(found := find_wheel(recipe, self._release, self._sources), Origin):
                    origins[recipe.name] = found
                elif all(is_certain[arch] for arch in recipe.archs):
                    self._findings.append(found)
            elif not recipe.archs:
                choices[recipe.name] = self._choose(recipe.groups, recipe.folder, recipe.name)
            elif selection := select_for_gpu(recipe, self._release, self._sources):
                choices[recipe.name] = selection.choices
                self._withheld += selection.withheld
                told = {finding.path for finding in self._findings}
                self._findings += (finding for finding in selection.missing if finding.path not in told)
        choices[None] = self._choose(self._release.groups, "", None)

        # The wheels of several GPUs may have selected one file.
        distinct = list(dict.fromkeys((c.path, c.origin) for chosen in choices.values() for c in chosen))
        total = sum(origin.content.size for _, origin in distinct)
        with self._progress.task("Reading the inputs", total) as advance:
            adopting = {
                name: self._workers.submit(adopt_wheel, o, self._scanner) for name, o in origins.items()
            }
            scans = self._scan(distinct, advance)
            payloads = {name: self._files(chosen, name, scans) for name, chosen in choices.items() if name}
            loose = self._files(choices[None], None, scans)
            self._report_withheld(chain(loose, *payloads.values()))
            return payloads, {name: future.result() for name, future in adopting.items()}, loose

    def _choose(self, groups: Sequence[FileGroup], folder: str, wheel: str | None) -> list[Choice]:
        selection = select_files(groups, folder, wheel, self._release, self._sources)
        self._findings += selection.missing
        self._withheld += selection.withheld
        return selection.choices

    def _scan(self, files: Iterable[tuple[str, Origin]], advance: Advance) -> _Scans:
        def scan(path: str, origin: Origin) -> Scan:
            result = self._scanner.scan(path, origin.content, self._when_new)
            advance(result.size)
            return result

        # The largest go first, so that none is left to run alone at the end.
        ordered = sorted(files, key=lambda file: -file[1].content.size)
        started = (
            scan(*file) if file[1].content.size < SMALL_BYTES else self._workers.submit(scan, *file)
            for file in ordered
        )
        steps = zip(ordered, read_ahead(started, _SCANS_IN_FLIGHT), strict=True)
        return {file: step.result() if isinstance(step, Future) else step for file, step in steps}

    def _files(self, choices: Sequence[Choice], wheel: str | None, scans: _Scans) -> list[PlannedFile]:
        files: dict[str, PlannedFile] = {}
        for choice in sorted(choices, key=lambda choice: -choice.origin.content.size):
            result = scans[choice.path, choice.origin]
            if self._is_withheld_secret(choice, result):
                continue
            file = PlannedFile(choice.path, choice.origin.content, result, choice.origin, choice.reason)
            if (earlier := files.setdefault(choice.path, file)).scan.sha256 != result.sha256:
                message = f"{earlier.origin} and {file.origin} differ, but have one destination"
                hint = "exclude one of them, or give it another `to`"
                self._findings.append(Finding("path-conflict", "error", message, hint, wheel, choice.path))
        return [files[path] for path in sorted(files)]

    def _is_withheld_secret(self, choice: Choice, scan: Scan) -> bool:
        """That is known only once the file has been read."""
        if not scan.credential or choice.is_named:
            return False
        origin = choice.origin
        if obstacle := self._wildcards(origin.tree).secret(origin.path, scan.credential):
            self._withheld.append((origin, obstacle.finding(origin.tree.name)))
        return bool(obstacle)

    def _report_withheld(self, files: Iterable[PlannedFile]) -> None:
        """Unless another pattern has named the file."""
        shipped = {str(file.origin) for file in files} if self._withheld else set()
        self._findings += dict.fromkeys(f for origin, f in self._withheld if str(origin) not in shipped)

    def _to_isolate(
        self, recipe: WheelRecipe, files: list[PlannedFile], supplied: set[str]
    ) -> list[PlannedFile]:
        if recipe.table.vendor in (None, "shared"):
            return []
        return self._vendor.closure(recipe.search, recipe.folder, binaries(files), dict.fromkeys(supplied))

    def _needed_by_loose(self, loose: list[PlannedFile]) -> list[PlannedFile]:
        """Programs in the archive run with no Python, so the wheels supply nothing to them."""
        copies: list[PlannedFile] = []
        for group in self._release.groups:
            folder, present = group.table.to, list(binaries(loose + copies))
            start = [file for file in present if group.search and file.path.rpartition("/")[0] == folder]
            shipped = dict.fromkeys(file.name.lower() for file in present)
            copies += self._vendor.closure(group.search, folder, start, shipped, has_python=False)
        return copies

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
            left[tree.name] = _not_taken(tree, taken)
        return left


def _not_taken(tree: Tree, taken: set[str]) -> tuple[str, ...]:
    """A link out of the source that gave nothing stands for its files, whose names are not the source's."""
    unused = {link for link, target in tree.links.items() if target == OUTSIDE}
    left = (path for path in tree.files if path not in taken)
    if not unused:
        return tuple(left)
    unused -= {folder for path in taken for folder in folders_of(path)}
    shown = (next(filter(unused.__contains__, folders_of(path)), path) for path in left)
    return tuple(dict.fromkeys(shown))


def _with_files(release: Release, payloads: _Payloads) -> list[tuple[WheelRecipe, list[PlannedFile]]]:
    return [(recipe, payloads[recipe.name]) for recipe in release.wheels if recipe.name in payloads]


def _library_names(adopted: Iterable[AdoptedWheel]) -> set[str]:
    members = (member for wheel in adopted for member in wheel.wheel.members if member.facts)
    return {member.name.rpartition("/")[2].lower() for member in members}
