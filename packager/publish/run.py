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
from packager.errors import InputError
from packager.evidence.files import default_evidence_folder, folders_beside
from packager.evidence.sharing import subject_of
from packager.evidence.signing import Signer
from packager.evidence.trust import examine, judge_witnesses
from packager.findings import Finding, has_errors
from packager.lab.archives import Archives, open_archives
from packager.progress import SILENT, Progress
from packager.publish.contents import described, for_an_index, joined, signed, unpacked
from packager.publish.delivery import deliver, keep_record, standing_record
from packager.publish.gate import Gate, decide_all, wheel_collisions
from packager.publish.look_back import look_back, with_looks
from packager.publish.losses import WAIVABLE_REFUSALS, Look, waivable_among
from packager.publish.ownership import with_uploads
from packager.publish.publication import Asset, Publication, Publisher, PublishRequest, Upload, asset_at
from packager.publish.publishers import find_publisher
from packager.publish.testimony import testimony_of
from packager.publish.waivers import is_for_a_target
from packager.recipe.info import ReleaseInfo
from packager.recipe.signers import read_signers
from packager.wheelfile.names import WheelName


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
    upload: Sequence[str] = (),
    progress: Progress = SILENT,
) -> PublishResult:
    """The arguments are those of `packager publish`. A closed gate is returned, not raised."""
    publisher, location = find_publisher(to)
    if upload and not publisher.is_index:
        message = f"--upload is only for a package index, and `{publisher.name}:` gets the whole release"
        raise InputError(message, "leave it out")
    if absent := [path for path in evidence if not path.exists()]:
        raise InputError(
            f"there is no evidence at {absent[0]}", "give the folder that `packager verify` wrote"
        )
    if previous and not previous.exists():
        raise InputError(f"there is no release at {previous}", "give the last release's zip, or its folder")
    originals, waivers = open_archives(archive), waivers or {}
    to_upload = with_uploads(list(originals.values()), upload)
    trusted, signer = read_signers(trust) if trust else (), Signer.of(sign) if sign else None
    with _scratch_folder() as scratch:
        copies, infos = _private_copies(originals, scratch), list(originals.values())
        signers = {copy.sha256: trusted or info.signers for copy, info in copies.items()}
        places = list(evidence or dict.fromkeys(map(default_evidence_folder, originals)))
        witnesses, tampering = examine(
            places, folders_beside(*originals) if evidence else [], signers, signer
        )
        faults = (
            *audit_paths([copy.path for copy in copies], progress=progress).findings,
            *wheel_collisions({copy.name: info for copy, info in copies.items()}),
        )
        verdicts = judge_witnesses(
            [subject_of(c.path, c.sha256, info) for c, info in copies.items()], witnesses
        )
        of_targets = {given: why for given, why in waivers.items() if is_for_a_target(given, verdicts)}
        gate = decide_all(infos, (*faults, *tampering), verdicts, of_targets, publisher)
        # Only the destination can tell whether any other waiver is mistyped.
        if has_errors(faults) or not (gate.is_open or dry_run or waivers != of_targets):
            return PublishResult(gate, (), "", published=False)

        parts = unpacked(copies)
        request = PublishRequest(location, joined(parts), dry_run, progress)
        offered = list(map(for_an_index, parts, to_upload)) if publisher.is_index else parts
        gate = _met(publisher, request, offered, infos, gate, waivers, previous)
        if _is_refused(gate) or not (gate.is_open or dry_run):
            return PublishResult(gate, (), "", published=False)

        testimony, remarks = testimony_of(gate, witnesses, list(originals))
        whole, parts = described(parts, infos, testimony, signer)
        if publisher.is_index:
            whole = replace(whole, wheels=joined(offered).wheels)
        if signer:
            whole, parts = signed(
                whole, parts, publisher, (lambda _: signer.specimen) if dry_run else signer.sign
            )
        request = replace(request, publication=whole)
        uploads = deliver(publisher, request, parts)
        if signer and publisher.is_index:
            remarks += keep_record(request, next(iter(originals)).parent)
        elif signer or waivers:
            remarks += standing_record(whole, uploads)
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
    previous: Path | None,
) -> Gate:
    """The gate, once the destination has had its say."""
    refusals = list(
        publisher.refusals(replace(request, publication=joined(parts))) if publisher.refusals else ()
    )
    gate = _with(gate, (finding for finding in refusals if finding.code not in WAIVABLE_REFUSALS))
    if _is_refused(gate):
        return gate
    looks = look_back(publisher, request, dict(zip(parts, infos, strict=True)), previous)
    looks[0] = looks[0].plus(Look(losses=tuple(waivable_among(refusals))))
    projects = {WheelName.of(wheel.name).project for wheel in request.publication.wheels}
    return with_looks(gate, looks, waivers, projects)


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
