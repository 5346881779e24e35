"""`publish`: copy the archives, judge the copies, and hand those same copies to the publisher."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from packager.audit.load import audit_paths
from packager.audit.release import read_release_info
from packager.cache import cache_root
from packager.cache.upkeep import using_cache
from packager.compare.zips import Operand, operands
from packager.errors import InputError
from packager.evidence.files import default_evidence_folder, evidence_files, folders_beside
from packager.evidence.sharing import subject_of
from packager.evidence.signing import Signer
from packager.evidence.trust import edit_findings, examine, judge_witnesses
from packager.findings import Finding, has_errors
from packager.lab.archives import Archives, open_archives
from packager.progress import SILENT, Progress
from packager.publish.contents import described, for_an_index, joined, signed, unpacked
from packager.publish.delivery import deliver, keep_record
from packager.publish.gate import Gate, decide_all, wheel_collisions
from packager.publish.look_back import look_back, with_looks
from packager.publish.previous import Shelf
from packager.publish.publication import Asset, Publication, Publisher, PublishRequest, Upload, asset_at
from packager.publish.publishers import find_publisher
from packager.publish.testimony import testimony_of
from packager.publish.waivers import is_for_a_target
from packager.recipe.info import ReleaseInfo
from packager.recipe.signers import read_signers


@dataclass(frozen=True)
class PublishResult:
    gate: Gate
    uploads: tuple[Upload, ...]
    notes: str
    published: bool

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.gate.findings


def publish(
    archive: Archives,
    to: str,
    *,
    evidence: Sequence[Path] = (),
    waivers: Mapping[str, str] | None = None,
    dry_run: bool = False,
    sign: Path | None = None,
    trust: Path | None = None,
    previous: Path | None = None,
    progress: Progress = SILENT,
) -> PublishResult:
    """The arguments are those of `packager publish`. A closed gate is returned, not raised."""
    publisher, location = find_publisher(to)
    for noun, path in (*(("evidence", path) for path in evidence), ("release", previous)):
        if path and not path.exists():
            writer = "verify" if noun == "evidence" else "build"
            raise InputError(
                f"there is no {noun} at {path}", f"give the folder that `packager {writer}` wrote"
            )
    originals, waivers = open_archives(archive), waivers or {}
    trusted, signer = read_signers(trust) if trust else (), Signer.of(sign) if sign else None
    with _scratch_folder() as scratch:
        copies, infos = _private_copies(originals, scratch), list(originals.values())
        witnesses = examine(
            list(evidence_files(*(evidence or dict.fromkeys(map(default_evidence_folder, originals))))),
            list(evidence_files(*folders_beside(*originals))) if evidence else [],
            {copy.sha256: trusted or info.signers for copy, info in copies.items()},
        )
        faults = (
            *audit_paths([copy.path for copy in copies], progress=progress).findings,
            *wheel_collisions({copy.name: info for copy, info in copies.items()}),
        )
        verdicts = judge_witnesses(
            [subject_of(c.path, c.sha256, info) for c, info in copies.items()], witnesses
        )
        of_targets = {given: why for given, why in waivers.items() if is_for_a_target(given, verdicts)}
        gate = decide_all(infos, (*faults, *edit_findings(witnesses)), verdicts, of_targets, publisher)
        # Only the destination can tell whether any other waiver is mistyped.
        if has_errors(faults) or not (gate.is_open or dry_run or waivers != of_targets):
            return PublishResult(gate, (), "", published=False)

        parts = unpacked(copies)
        request = PublishRequest(location, joined(parts), dry_run, progress)
        gate = _met(publisher, request, parts, infos, gate, waivers, operands(previous) if previous else ())
        if _is_refused(gate) or not (gate.is_open or dry_run):
            return PublishResult(gate, (), "", published=False)

        testimony, remarks = testimony_of(gate, witnesses, list(originals), evidence)
        whole, parts = described(parts, infos, testimony, signer)
        if publisher.is_index:
            whole = replace(whole, wheels=joined(list(map(for_an_index, parts, infos))).wheels)
        if signer:
            whole, parts = signed(
                whole, parts, publisher, (lambda _: signer.specimen) if dry_run else signer.sign
            )
            remarks += keep_record(whole, next(iter(originals)).parent, dry_run) if publisher.is_index else ()
        uploads = deliver(publisher, replace(request, publication=whole), parts)
    return PublishResult(_with(gate, remarks), uploads, whole.notes, published=not dry_run)


def _private_copies(originals: Mapping[Path, ReleaseInfo], scratch: Path) -> dict[Asset, ReleaseInfo]:
    """A build that replaces an archive meanwhile cannot slip other bytes past the gate."""
    copies = {asset_at(shutil.copyfile(path, scratch / path.name)): info for path, info in originals.items()}
    if changed := [copy.name for copy, info in copies.items() if read_release_info(copy.path) != info]:
        raise InputError(f"{changed[0]} changed while it was read", "publish once nothing is writing it")
    return copies


def _met(
    publisher: Publisher,
    request: PublishRequest,
    parts: Sequence[Publication],
    infos: Sequence[ReleaseInfo],
    gate: Gate,
    waivers: Mapping[str, str],
    previous: Sequence[Operand],
) -> Gate:
    """The gate, once the destination has had its say."""
    if publisher.is_index:
        parts = list(map(for_an_index, parts, infos))
    if publisher.refusals:
        gate = _with(gate, publisher.refusals(replace(request, publication=joined(parts))))
    if _is_refused(gate):
        return gate
    shelf = Shelf(parts[0].archive.path.parent)
    looks = [
        look_back(publisher, replace(request, publication=part), info, shelf, previous)
        for part, info in zip(parts, infos, strict=True)
    ]
    return with_looks(gate, looks, waivers)


def _is_refused(gate: Gate) -> bool:
    return any(finding.code == "upload-refused" for finding in gate.findings)


def _with(gate: Gate, findings: Iterable[Finding]) -> Gate:
    return replace(gate, findings=(*gate.findings, *findings))


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """In a part of the cache that is pruned, so that a killed publish does not leave its copy for ever."""
    area = cache_root() / "unpacked"
    area.mkdir(parents=True, exist_ok=True)
    with using_cache(), tempfile.TemporaryDirectory(prefix="packager-publish-", dir=area) as scratch:
        yield Path(scratch)
