"""Stages a plan's wheels, archive and manifest. What is already right in the output folder is kept."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from packager import __version__
from packager.assemble.describe import release_info, written_infos
from packager.assemble.fingerprint import crc_of_file
from packager.assemble.offline import Dependency, offline_plan, requirement_files
from packager.assemble.plan import AdoptedWheel, Plan, PlannedFile, PlannedWheel, generated
from packager.assemble.scan import digest_of
from packager.assemble.wheels.sbom import SBOM_NAME, release_sbom
from packager.assemble.writing.instructions import INSTALL_NAME, install_text
from packager.assemble.writing.manifest import MANIFEST_NAME, manifest_lines
from packager.assemble.writing.origins import Origins
from packager.assemble.writing.output import OutputFolder
from packager.assemble.writing.pack import Packer, stored
from packager.assemble.writing.readme import README_NAME, has_own_readme, readme_text
from packager.assemble.writing.requirements import REQUIREMENTS_NAME, requirements_texts
from packager.audit.wording import listed
from packager.cache.entries import Entries
from packager.formats.zipwrite import Digest, ZipWriter
from packager.progress import Advance, Progress
from packager.recipe.info import RELEASE_INFO_NAME, Pin, ReleaseInfo
from packager.recipe.release import Release
from packager.sources.content import Content, DiskFile

_Finished = tuple[str, Content, Digest]


@dataclass(frozen=True)
class _Zip:
    name: str
    key: str
    files: Sequence[PlannedFile]
    wheels: Sequence[_Finished]

    @property
    def size(self) -> int:
        return sum(file.scan.size for file in self.files) + sum(digest.size for *_, digest in self.wheels)


class ReleaseWriter:
    def __init__(self, folder: OutputFolder, packer: Packer, progress: Progress) -> None:
        self._folder, self._packer, self._progress = folder, packer, progress
        self._written_before = Entries("facts")
        self._paths: dict[str, Path] = {}
        self._waiting: list[_Zip] | None = None
        self.digests: dict[str, Digest] = {}
        """Of each file so far, by its name in the output folder."""

    @contextmanager
    def side_by_side(self) -> Iterator[None]:
        """The block's archives are written when it ends. Copying wheels into one keeps only one core busy."""
        waiting: list[_Zip] = []
        self._waiting = waiting
        try:
            yield
        finally:
            self._waiting = None
        if waiting:
            self._write_zips(waiting)

    def write_wheel(self, wheel: PlannedWheel) -> tuple[str, Digest]:
        """One that an earlier Python has is not written again."""
        name = f"wheels/{wheel.filename}"
        if name in self.digests:
            return name, self.digests[name]
        if isinstance(wheel, AdoptedWheel):
            self._copy(wheel.file)
        else:
            self._write_zip(name, wheel.files, [])
        return name, self.digests[name]

    def write_archive(
        self,
        plan: Plan,
        release: Release,
        wheels: Mapping[str, Digest],
        pins: Sequence[Pin] = (),
        *,
        is_alone: bool = True,
    ) -> Plan:
        """Returns the plan with the files that depend on the finished wheels."""
        plan = self._write_archive(plan, release, self._written(wheels), pins=tuple(pins))
        sbom = next(file for file in plan.files if file.path == SBOM_NAME)
        self._copy(sbom if is_alone else replace(sbom, path=plan.own_sbom))
        return plan

    def write_offline_archive(
        self, plan: Plan, release: Release, wheels: Mapping[str, Digest], dependencies: Sequence[Dependency]
    ) -> None:
        """The same release with its dependencies as further wheels, which lie only in this zip."""
        files = [dependency.wheel.file for dependency in dependencies]
        everything = [*self._written(wheels), *((file.path, file.content, file.scan) for file in files)]
        self._write_archive(offline_plan(plan, dependencies), release, everything, with_dependencies=True)

    def write_manifest(self, plan: Plan, *others: Plan, origins: Origins | None = None) -> None:
        path = self._stage(MANIFEST_NAME)
        with path.open("w", encoding="utf-8", newline="") as stream:
            stream.writelines(manifest_lines(plan, self.digests, others, origins))
        self.digests[MANIFEST_NAME] = digest_of(DiskFile(str(path), 0).chunks())[0]

    def _written(self, wheels: Mapping[str, Digest]) -> list[_Finished]:
        return [
            (name, DiskFile(str(self._paths[name]), digest.size), digest) for name, digest in wheels.items()
        ]

    def _write_archive(
        self, plan: Plan, release: Release, wheels: Sequence[_Finished], **facts: object
    ) -> Plan:
        """`facts` go into release.json."""
        digests = {name: digest for name, _, digest in wheels}
        info = release_info(release, plan.version, plan.is_sample, written_infos(plan, digests))
        info = info.model_copy(update={"gpu_wheels": plan.gpu_wheels, **facts})
        plan = replace(plan, files=(*plan.files, *_describing_files(plan, release, info, digests)))
        self._write_zip(plan.archive, plan.files, wheels)
        return plan

    def _write_zip(self, name: str, files: Sequence[PlannedFile], wheels: Sequence[_Finished]) -> None:
        """`files` are compressed; `wheels` already are."""
        key = hashlib.sha256(
            repr((__version__, [(path, digest.sha256) for path, _, digest in wheels])).encode()
        )
        for file in files:
            key.update(f"\0{file.path}\0{self._packer.recipe_for(file)}".encode())
        label, known = name.rpartition("/")[2], self._written_before.read(key.hexdigest())
        if known and self._keep(name, Digest(*json.loads(known))):
            self._progress.say(f"{label} is up to date")
            return
        if self._waiting is None:
            self._write_zips([_Zip(name, key.hexdigest(), files, wheels)])
        else:
            self._waiting.append(_Zip(name, key.hexdigest(), files, wheels))

    def _write_zips(self, zips: Sequence[_Zip]) -> None:
        label = listed(one.name.rpartition("/")[2] for one in zips)
        # Closing the files also stops the threads that write them.
        with (
            self._progress.task(f"Writing {label}", sum(one.size for one in zips)) as advance,
            ExitStack() as streams,
        ):
            writers = [ZipWriter(streams.enter_context(self._stage(one.name).open("wb"))) for one in zips]
            for one, writer in zip(zips, writers, strict=True):
                self._packer.write(writer, one.files, advance)
            digests = list(self._packer.workers.map(partial(_finish, advance), zips, writers))
        for one, digest in zip(zips, digests, strict=True):
            self.digests[one.name] = digest
            self._written_before.write(one.key, [json.dumps(astuple(digest)).encode()])

    def _copy(self, file: PlannedFile) -> None:
        if not self._keep(file.path, file.scan):
            with self._stage(file.path).open("wb") as copy:
                copy.writelines(file.chunks())
            self.digests[file.path] = file.scan

    def _keep(self, name: str, digest: Digest) -> bool:
        path = self._folder.path / name
        # As with the cache, a CRC notices damage at a fraction of a hash's cost.
        if (
            path.is_file()
            and path.stat().st_size == digest.size
            and crc_of_file(DiskFile(str(path), digest.size), self._packer.workers) == digest.crc
        ):
            self._paths[name], self.digests[name] = path, digest
        return name in self.digests

    def _stage(self, name: str) -> Path:
        path = self._paths[name] = self._folder.stage(name)
        return path


def _finish(advance: Advance, one: _Zip, writer: ZipWriter) -> Digest:
    for path, content, digest in one.wheels:
        writer.add(path, digest, stored(path, content, digest))
        advance(digest.size)
    return writer.finish()


def generated_names(release: Release | ReleaseInfo, with_dependencies: bool = False) -> list[str]:
    """The archive's files that describe the finished wheels, and so are made last."""
    names = [RELEASE_INFO_NAME, SBOM_NAME]
    if release.launcher:
        names += [release.launcher, README_NAME]
    is_pinned = isinstance(release, ReleaseInfo) and bool(release.pins)
    if release.indexes or (is_pinned and not release.launcher):
        names.append(INSTALL_NAME)
    if isinstance(release, ReleaseInfo) and (is_pinned or with_dependencies):
        names += requirement_files(release.wheels).values()
    if is_pinned or with_dependencies:
        names.append(REQUIREMENTS_NAME)
    return names


def _describing_files(
    plan: Plan, release: Release, info: ReleaseInfo, wheels: Mapping[str, Digest]
) -> Iterator[PlannedFile]:
    if info.pins or info.with_dependencies:
        for name, text in requirements_texts(info).items():
            yield generated(name, text.encode(), "pins every wheel that is to be installed")
    yield generated(
        RELEASE_INFO_NAME, info.model_dump_json(indent=2).encode() + b"\n", "describes the release"
    )
    yield release_sbom(plan, release, wheels)
    if release.launcher:
        from packager.assemble.scripts.launcher import render_launcher

        yield generated(release.launcher, render_launcher(info), "the launcher")
        if not has_own_readme(paths := [file.path for file in plan.files]):
            yield generated(README_NAME, readme_text(info, paths).encode(), "the first steps")
    if INSTALL_NAME in generated_names(info):
        yield generated(INSTALL_NAME, install_text(info).encode(), "how to install the wheels")
