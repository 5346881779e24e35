"""Repairs the wheels that are installed together, in memory and in a scratch folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packager.assemble.plan import AssembledWheel
from packager.assemble.scan import Scanner
from packager.assemble.wheels.dist_info import with_record
from packager.assemble.wheels.linking import Linked, Linking
from packager.assemble.workers import Workers
from packager.audit.image import InstallImage, Wheel
from packager.audit.links import LinkGraph
from packager.audit.required import Fetcher
from packager.audit.roles import Roles
from packager.audit.rules.manylinux import glibc_needed
from packager.audit.run import Report, run_rules
from packager.audit.suppliers import likely_suppliers, requirements_of
from packager.audit.system import matches_any
from packager.errors import PackagerError
from packager.findings import Finding
from packager.recipe.info import Policy
from packager.repair.dist_info import pinned, with_sbom
from packager.repair.gathering import Gathered, Gatherer, in_order
from packager.repair.request import RepairRequest
from packager.repair.result import Library
from packager.repair.search import Searcher
from packager.repair.subject import Subject, with_own_modes
from packager.repair.tags import final_platforms, retagged, starting_platforms
from packager.repair.write import is_unchanged


@dataclass(frozen=True)
class Repaired:
    wheels: dict[Subject, AssembledWheel]
    libraries: list[Library]
    report: Report


@dataclass(frozen=True)
class Workshop:
    request: RepairRequest
    policy: Policy
    """Its `driver` is what the user excludes, which a wheel may still have of its own."""
    searcher: Searcher
    fetcher: Fetcher
    scanner: Scanner
    workers: Workers
    scratch: Path

    def repair(self, subjects: Sequence[Subject]) -> Repaired:
        policy = self.policy.model_copy(update={"driver": ()})
        group = self._gather(subjects, (), policy)
        dependencies, findings = self._dependencies(group, policy)
        if dependencies:
            group = self._gather(subjects, dependencies, policy)
        policy = policy.model_copy(update={"driver": _left_out(group)})
        linked, kept = self._link(group, dependencies, policy)
        image = InstallImage.of((wheel.as_wheel() for wheel in linked.wheels), (), dependencies)
        wheels, libraries = {}, list[Library]()
        for gathered, wheel in zip(group, linked.wheels, strict=True):
            new_paths = {
                path: new for (filename, path), new in linked.renamed.items() if filename == wheel.filename
            }
            shared = list(_shared(gathered, LinkGraph.of(image, policy), wheel.filename))
            libraries += (*_copied_and_left(gathered, new_paths), *(library for library, _ in shared))
            wheel = pinned(wheel, gathered.subject, _owners(shared, group, linked))
            wheels[gathered.subject] = self._finish(gathered, wheel, new_paths, image, policy)
        final = InstallImage.of((wheel.as_wheel() for wheel in wheels.values()), (), dependencies)
        report = run_rules(final, policy, (*findings, *kept, *linked.findings))
        ranked = Roles(final, policy).ranked(report.findings)
        return Repaired(wheels, libraries, replace(report, findings=tuple(map(self._advised, ranked))))

    def _gather(
        self, subjects: Sequence[Subject], dependencies: Sequence[Wheel], policy: Policy
    ) -> list[Gathered]:
        plat, gatherer = self.request.plat, Gatherer(self.searcher, self.scanner, policy, self.policy.driver)
        group = in_order([Gathered(s, s.with_platforms(starting_platforms(s.wheel, plat))) for s in subjects])
        for gathered in group:
            gatherer.include(gathered, self.request.include, dependencies)
            gatherer.complete(gathered, dependencies)
        return group

    def _dependencies(self, group: list[Gathered], policy: Policy) -> tuple[tuple[Wheel, ...], list[Finding]]:
        """Only those that seem to have a library are fetched, so that most repairs need no network."""
        sought = {link: found for each in group for link, found in each.sought.items()}
        given = InstallImage(tuple(each.subject.wheel for each in group), ())
        likely = likely_suppliers(list(sought), requirements_of(given, list(sought)))
        installed = {found for found in sought.values() if found and "site-packages" in found.path.parts}
        everything = self.request.with_dependencies or bool(installed)
        if not everything and not likely:
            return (), []
        in_doubt = (
            set(sought.values())
            if self.request.with_dependencies
            else installed | {sought[link] for link in likely}
        )
        wheels = [each.without(in_doubt).as_wheel() for each in group]
        policy = policy.model_copy(update={"driver": _left_out(group)})
        try:
            image, findings = self.fetcher.complete(
                lambda more: InstallImage.of(wheels, (), more), policy, only_likely=not everything
            )
        except PackagerError:
            # With nothing that could be copied by mistake, the audit's warning is enough.
            if self.request.with_dependencies or any(sought[link] for link in likely):
                raise
            return (), []
        return (image.dependencies.wheels if image.dependencies else ()), findings

    def _link(
        self, group: list[Gathered], dependencies: tuple[Wheel, ...], policy: Policy
    ) -> tuple[Linked, list[Finding]]:
        copies = {
            (each.wheel.filename, path): (each, copy) for each in group for path, copy in each.copies.items()
        }
        to_rename, notes = set(), []
        for place, (each, copy) in copies.items():
            name = copy.path.rpartition("/")[2]
            if copy.data:
                message = f"{name} keeps its name, by which it finds itself and its kernel data"
                notes.append(
                    Finding("library-unrenamed", "note", message, "", each.subject.wheel.name, copy.path)
                )
            elif not copy.is_included and not matches_any(name, self.request.no_mangle):
                to_rename.add(place)
        wheels = tuple(each.wheel for each in group)
        linking = Linking(wheels, frozenset(copies), frozenset(to_rename), policy, dependencies)
        if any(each.subject.wheel.machines for each in group):
            from packager.assemble.wheels.windows_links import link_windows

            return link_windows(linking, self.scanner, self.workers, self.scratch), notes
        from packager.assemble.wheels.linux_links import link_linux

        return link_linux(linking, self.scanner, self.workers, self.scratch), notes

    def _finish(
        self,
        gathered: Gathered,
        wheel: AssembledWheel,
        new_paths: dict[str, str],
        image: InstallImage,
        policy: Policy,
    ) -> AssembledWheel:
        subject, request = gathered.subject, self.request
        own = next(each for each in image.wheels if each.filename == wheel.filename)
        platforms = final_platforms(
            own, glibc_needed(own, image, policy), request.plat, only_plat=request.only_plat
        )
        wheel = with_sbom(retagged(wheel, subject, platforms), gathered, new_paths)
        if is_unchanged(wheel, subject):
            return wheel
        return with_own_modes(with_record(wheel.filename, subject.dist_info, wheel.files), subject)

    def _advised(self, finding: Finding) -> Finding:
        if finding.code != "dll-missing" or finding.severity != "error" or "libpython" in finding.message:
            return finding
        hint = "add its folder with --search, or leave it to the machine with --exclude or --supplied"
        for name, path in self.searcher.passed_over.items():
            if name in finding.message:
                hint = f"{path} is for another machine or C library;\n{hint}"
        return replace(finding, hint=hint)


def _left_out(group: list[Gathered]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for each in group for name in each.left))


def _copied_and_left(gathered: Gathered, new_paths: dict[str, str]) -> Iterator[Library]:
    wheel = gathered.subject.wheel.filename
    for path, copy in sorted(gathered.copies.items()):
        name, found = path.rpartition("/")[2], copy.found
        yield Library(
            wheel, name, "copied", new_paths.get(path, path), str(found.path), found.place, len(copy.data)
        )
    yield from (Library(wheel, name, "left", None, reason) for name, reason in sorted(gathered.left.items()))


def _shared(gathered: Gathered, graph: LinkGraph, filename: str) -> Iterator[tuple[Library, Wheel]]:
    own = (
        link for link in graph.links if link.importer.own_wheel.filename == filename and not link.is_external
    )
    for file in dict.fromkeys(file for link in own for file in link.suppliers[:1]):
        if (owner := file.own_wheel).filename != filename:
            yield (
                Library(gathered.subject.wheel.filename, file.name, "shared", file.member.name, owner.name),
                owner,
            )


def _owners(shared: list[tuple[Library, Wheel]], group: list[Gathered], linked: Linked) -> list[Wheel]:
    places = ((each.wheel.filename, path) for each in group for path in each.copies)
    copies = {(place[0], linked.renamed.get(place, place[1])) for place in places}
    return list(dict.fromkeys(owner for library, owner in shared if (owner.filename, library.path) in copies))
