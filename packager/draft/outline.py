"""Puts a draft's tables in order."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packager.assemble.wheels.sbom import SBOM_NAME
from packager.assemble.writing.write import generated_names
from packager.audit.wording import listed
from packager.draft import wheels
from packager.draft.document import Table, literal
from packager.draft.payload import name_and_version, payload_tables
from packager.draft.platform import platform_of, python_of
from packager.draft.policy import carried_tables, looks_driver_supplied, waiver_table
from packager.draft.selection import patterns_for, unusual_licenses
from packager.draft.survey import FoundWheel, Survey
from packager.files import MAX_TEXT_BYTES
from packager.recipe.info import RELEASE_INFO_NAME, Policy, Waiver
from packager.sources.content import read_content
from packager.wheelfile.names import wheel_name

_FIRST_VERSION = "0.1.0"
_LAUNCHER_MARK = b"\nRELEASE_FACTS"


@dataclass(frozen=True)
class Learned:
    """What only a trial build shows."""

    targets: Sequence[str] = ()
    partial_targets: Sequence[str] = ()
    driver: Sequence[str] = ()
    waivers: Mapping[Waiver, str] = field(default_factory=dict)
    """Each with the message of a finding that it hides."""
    suite: str | None = None
    """Left out of the trials, which are built in another folder."""


@dataclass(frozen=True)
class Outline:
    found: Survey
    recipe: Path

    @cached_property
    def policy(self) -> Policy:
        return self.found.release.policy if self.found.release else Policy()

    @cached_property
    def rebuilt(self) -> list[FoundWheel]:
        return wheels.wheels_to_rebuild(self.found)

    @cached_property
    def left_to_driver(self) -> list[str]:
        """Only loose files are left out: a wheel is rebuilt with all that it has."""
        paths = list(filter(looks_driver_supplied, self.found.files)) if self.found.is_payload else []
        return paths if len(paths) < len(self.found.binaries) else []

    def tables(self, learned: Learned) -> Iterator[Table]:
        comment = (
            f"Drafted by `packager init` from {self.found.path.resolve().name}. Read it through, then run\n"
            "packager build --recipe THIS_FILE\n"
            "Relative paths start at this file's folder."
        )
        yield Table("", {"schema": 1}, comment)
        yield self._release(learned)
        contents = list(self._contents())
        if any(self._source in (t.entries.get("from"), t.entries.get("adopt")) for t in contents):
            hint = f"`packager build --source {self._source}=PATH_OR_URL` replaces it."
            texts = unusual_licenses(self.found.files) if self.found.is_payload else None
            yield Table(f"[sources.{self._source}]", {"path": self.found.path, "license_files": texts}, hint)
        yield from (wheels.source_table(each, self._identity[1]) for each in self.rebuilt)
        yield from self._external(learned)
        yield from contents
        yield from carried_tables(self.policy)
        for waiver, fault in learned.waivers.items():
            yield waiver_table(
                waiver, f"{fault}.\nWaived only so that the draft builds. Fix it, or say why it does no harm."
            )

    @cached_property
    def _source(self) -> str:
        name = "payload" if self.found.is_payload else "release"
        return f"{name}-files" if any(wheel_name(each.wheel.name) == name for each in self.rebuilt) else name

    @cached_property
    def _identity(self) -> tuple[str, str]:
        found = self.found
        name, version = name_and_version(found, self.recipe)
        if found.release:
            return name, wheels.without_sample_mark(found.release.version)
        if found.is_payload:
            return name, version or _FIRST_VERSION
        leading = [each.wheel for each in self.rebuilt or found.wheels]
        commonest = Counter(map(wheels.written_version, leading)).most_common(1)[0][0]
        if len(found.wheels) == 1:
            return wheel_name(leading[0].name), commonest
        return name, version or commonest

    @cached_property
    def _launcher(self) -> str | None:
        for name, content in self.found.files.items() if self.policy.provider else ():
            is_script = name.endswith(".py") and "/" not in name and content.size < MAX_TEXT_BYTES
            if is_script and _LAUNCHER_MARK in read_content(content):
                return name
        return None

    def _archive(self) -> str:
        release, given = self.found.release, self.found.path.name
        if release and release.version in given and given.endswith(".zip") and "{" not in given:
            return given.replace(release.version, "{version}", 1)
        return f"{self._identity[0]}_{{version}}.zip"

    def _release(self, learned: Learned) -> Table:
        release, platform = self.found.release, platform_of(self.found)
        entries = {
            "version": self._identity[1],
            "python": python_of(self.found),
            "platform": platform or "win_amd64",
            "archive": self._archive(),
            "targets": [target.name for target in self.policy.targets] or list(learned.targets) or None,
            "compiles_kernels": self.policy.compiles_kernels or None,
            "links_at_run_time": self.policy.links_at_run_time,
            "launcher": self._launcher,
            "helpers": (release and list(map(literal, release.helpers))) or None,
            "indexes": (release and release.indexes) or None,
            "suite": learned.suite,
            "signers": (release and list(map(literal, release.signers))) or None,
            "max_wheel_size": self.policy.max_wheel_bytes,
        }
        remarks = {"platform": "" if platform else "Nothing in the files ties them to a platform."}
        if learned.targets:
            remarks["targets"] = (
                "The GPUs that all the GPU code serves. A build fails if one of them loses its code."
            )
        if learned.partial_targets:
            partial = f"Only some of the GPU code serves {listed(learned.partial_targets, 40)}."
            remarks["targets"] = f"{remarks.get('targets', '')}\n{partial}".strip()
        return Table("[release]", entries, remarks=remarks)

    def _external(self, learned: Learned) -> Iterator[Table]:
        entries = {
            "driver": [*self.policy.driver, *learned.driver] or None,
            "dependency": self.policy.dependency or None,
            "preloaded": self.policy.preloaded or None,
            "optional": self.policy.optional or None,
        }
        comment = (
            "The release declared these."
            if not learned.driver
            else (
                f"Going by the name, the GPU driver supplies {listed(learned.driver, 20)}. "
                "The audit does not ask for what is listed here, and refuses to ship it."
            )
        )
        if self.left_to_driver:
            comment += "\nTo ship the payload's own copy of one, remove it here and from `exclude` below."
        if any(entries.values()):
            yield Table("[external]", entries, comment)

    def _contents(self) -> Iterator[Table]:
        found, (name, _) = self.found, self._identity
        if found.is_payload:
            yield from payload_tables(found, name, self._source, self.left_to_driver)
        yield from wheels.rebuilt_tables([each.wheel for each in self.rebuilt])
        yield from (
            wheels.adopted_table(e.wheel, self._source) for e in found.wheels if e not in self.rebuilt
        )
        names = generated_names(found.release) if found.release else (RELEASE_INFO_NAME, SBOM_NAME)
        generated = {name.lower() for name in (*names, self._launcher or "")}
        beside = [path for path in found.files if path.lower() not in generated]
        if beside and not found.is_payload:
            patterns = patterns_for(beside, [*found.files, *found.others])
            yield Table(
                "[[files]]",
                {"from": self._source, **patterns},
                f"These lie beside wheels/. The build writes its own {RELEASE_INFO_NAME} and SBOM.",
            )
