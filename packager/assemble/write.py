"""Stages a plan's wheels, archive and manifest. What is already right in the output folder is kept."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import astuple, replace
from pathlib import Path

from packager import __version__
from packager.assemble.manifest import MANIFEST_NAME, manifest_lines
from packager.assemble.output import OutputFolder
from packager.assemble.pack import Packer
from packager.assemble.plan import AdoptedWheel, Plan, PlannedFile, PlannedWheel, generated, name_and_version
from packager.assemble.scan import digest_of, unchanged
from packager.cache.entries import Entries
from packager.files import sha256_of
from packager.formats.zipwrite import STORED, Digest, Packed, ZipWriter
from packager.progress import Progress
from packager.recipe.info import RELEASE_INFO_NAME, ReleaseInfo, WheelInfo
from packager.recipe.release import Release
from packager.sources.content import DiskFile


class ReleaseWriter:
    def __init__(self, folder: OutputFolder, packer: Packer, progress: Progress) -> None:
        self._folder, self._packer, self._progress = folder, packer, progress
        self._written_before = Entries("facts")
        self._paths: dict[str, Path] = {}
        self.digests: dict[str, Digest] = {}
        """Of each file so far, by its name in the output folder."""

    def write_wheel(self, wheel: PlannedWheel) -> None:
        name = f"wheels/{wheel.filename}"
        if isinstance(wheel, AdoptedWheel):
            file = wheel.file
            if not self._keep(name, file.scan):
                with self._stage(name).open("wb") as copy:
                    copy.writelines(unchanged(name, file.content.chunks(), file.scan.size, file.scan.crc))
            self.digests[name] = file.scan
            return

        def fill(writer: ZipWriter) -> None:
            total = sum(file.scan.size for file in wheel.files)
            with self._progress.task(f"Writing {wheel.filename}", total) as advance:
                self._packer.write(writer, wheel.files, advance)

        self._write_zip(name, self._recipes(wheel.files), fill)

    def write_archive(self, plan: Plan, release: Release) -> Plan:
        """Returns the plan with the files that depend on the finished wheels."""
        wheels = {name: digest for name, digest in self.digests.items() if name.startswith("wheels/")}
        plan = replace(plan, files=(*plan.files, *_describing_files(plan, release, wheels)))

        def fill(writer: ZipWriter) -> None:
            total = sum(file.scan.size for file in plan.files) + sum(d.size for d in wheels.values())
            with self._progress.task(f"Writing {plan.archive}", total) as advance:
                self._packer.write(writer, plan.files, advance)
                for name, digest in wheels.items():
                    chunks = DiskFile(str(self._paths[name]), digest.size).chunks()
                    writer.add(
                        name,
                        digest,
                        Packed(STORED, digest.size, unchanged(name, chunks, digest.size, digest.crc)),
                    )
                    advance(digest.size)

        # release.json is among the files, and holds the wheels' hashes.
        self._write_zip(plan.archive, self._recipes(plan.files), fill)
        return plan

    def write_manifest(self, plan: Plan) -> None:
        with self._stage(MANIFEST_NAME).open("w", encoding="utf-8", newline="") as stream:
            stream.writelines(manifest_lines(plan, self.digests))
        self.digests[MANIFEST_NAME] = digest_of(DiskFile(str(self._paths[MANIFEST_NAME]), 0).chunks())[0]

    def _recipes(self, files: Iterable[PlannedFile]) -> str:
        key = hashlib.sha256(__version__.encode())
        for file in files:
            key.update(f"\0{file.path}\0{self._packer.recipe_for(file)}".encode())
        return key.hexdigest()

    def _write_zip(self, name: str, key: str, fill: Callable[[ZipWriter], None]) -> None:
        known = self._written_before.read(key)
        if known and self._keep(name, digest := Digest(*json.loads(known))):
            self._progress.say(f"{name.rpartition('/')[2]} is up to date")
        else:
            with self._stage(name).open("wb") as stream:
                writer = ZipWriter(stream)
                fill(writer)
                digest = writer.finish()
            self._written_before.write(key, [json.dumps(astuple(digest)).encode()])
        self.digests[name] = digest

    def _keep(self, name: str, digest: Digest) -> bool:
        path = self._paths[name] = self._folder.path / name
        return path.is_file() and path.stat().st_size == digest.size and sha256_of(path) == digest.sha256

    def _stage(self, name: str) -> Path:
        path = self._paths[name] = self._folder.stage(name)
        return path


def _describing_files(plan: Plan, release: Release, wheels: dict[str, Digest]) -> Iterable[PlannedFile]:
    infos = []
    for file, digest in wheels.items():
        name, version = name_and_version(file.removeprefix("wheels/"))
        infos.append(WheelInfo(name=name, version=version, file=file, sha256=digest.sha256))
    info = ReleaseInfo(
        schema=1,
        version=plan.version,
        python=release.python,
        platform=release.platform,
        sample=plan.is_sample,
        wheels=tuple(infos),
        policy=release.policy,
        helpers=release.helpers,
        suite=release.suite,
    )
    yield generated(
        RELEASE_INFO_NAME, info.model_dump_json(indent=2).encode() + b"\n", "describes the release"
    )
    if release.launcher:
        from packager.assemble.launcher import render_launcher

        yield generated(release.launcher, render_launcher(info), "the launcher")
