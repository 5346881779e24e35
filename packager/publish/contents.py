"""What goes out with the zips: wheels and SBOMs, and then the evidence, the report, notes and checksums."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from packaging.version import InvalidVersion, Version

from packager.assemble.wheels.sbom import SBOM_NAME
from packager.assemble.writing.checksums import format_checksums
from packager.errors import InputError
from packager.evidence.files import EvidenceFile
from packager.evidence.signing import SIGNATURE_SUFFIX, Signer
from packager.publish.notes import checking_notes, release_notes, set_notes
from packager.publish.ownership import uploads_of
from packager.publish.provenance import statement
from packager.publish.publication import Asset, Publication, Publisher, written_asset
from packager.publish.record import checksums_name, evidence_prefix, report_name
from packager.publish.testimony import Testimony
from packager.recipe.info import RELEASE_INFO_NAME, ReleaseInfo
from packager.report.html import html_report
from packager.sources.listing import list_zip_members


def unpacked(archives: Mapping[Asset, ReleaseInfo]) -> list[Publication]:
    """Each zip with its wheels and SBOM. The gate has seen that two wheels of one name are the same."""
    extracted: dict[str, Asset] = {}
    parts = []
    for archive, info in archives.items():
        names = {wheel.file: wheel.file.replace("\\", "/").rpartition("/")[2] for wheel in info.wheels}
        wanted = {member: name for member, name in names.items() if name not in extracted}
        *new, sbom = _extracted(archive.path, wanted | {SBOM_NAME: f"{archive.path.stem}.cdx.json"})
        extracted.update({wheel.name: wheel for wheel in new})
        try:
            is_prerelease = Version(info.version).is_prerelease
        except InvalidVersion as error:
            raise InputError(f"{RELEASE_INFO_NAME} gives `{info.version}`, which is not a version") from error
        wheels = tuple(extracted[name] for name in names.values())
        parts.append(
            Publication(
                info.version, is_prerelease, "", archive, (sbom,), wheels,
                name=archive.path.stem, python=info.python, platform=info.platform,
            )
        )  # fmt: skip
    return parts


def for_an_index(part: Publication, info: ReleaseInfo) -> Publication:
    uploads = uploads_of(part.archive.path, info)
    return replace(
        part,
        wheels=tuple(wheel for wheel in part.wheels if uploads[wheel.name]),
        withheld=tuple(wheel for wheel in part.wheels if uploads[wheel.name] is None),
    )


def joined(parts: Sequence[Publication]) -> Publication:
    first, *others = parts
    further = tuple(part.archive for part in others)
    return replace(
        first,
        name=_set_name([part.name for part in parts]) if others else first.name,
        attachments=(*further, *dict.fromkeys(asset for part in parts for asset in part.attachments)),
        wheels=tuple(dict.fromkeys(wheel for part in parts for wheel in part.wheels)),
        withheld=tuple(dict.fromkeys(wheel for part in parts for wheel in part.withheld)),
        further_archives=further,
    )


def described(
    parts: Sequence[Publication], infos: Sequence[ReleaseInfo], testimony: Testimony, signer: Signer | None
) -> tuple[Publication, list[Publication]]:
    """The whole, and each zip's part of it. All have the one report and the one set of notes."""
    name, folder = joined(parts).name, parts[0].archive.path.parent
    verdicts = [gate.verdict for gate in testimony.gates]
    each = [
        release_notes(info, part.archive, part.wheels, gate)
        for part, info, gate in zip(parts, infos, testimony.gates, strict=True)
    ]
    notes = set_notes(verdicts, each) if each[1:] else each[0]
    notes += testimony.signers_notes
    notes += checking_notes(checksums_name(name), signer) if signer else ""
    texts = {evidence_prefix(name) + file: data for file, data in _evidence_texts(testimony.evidence)}
    for part, origins in zip(parts, testimony.origins, strict=True):
        if origins:
            own = f"{name}.{part.name}" if parts[1:] else name
            texts[f"{own}.intoto.json"] = statement((part.archive, *part.wheels), origins)
    texts[report_name(name)] = html_report(*verdicts).encode()
    shared = [written_asset(folder / file, [data], is_fixed=False) for file, data in texts.items()]
    parts = [
        replace(
            part, notes=notes, attachments=(*(() if signer else [_plain_checksums(part)]), *part.attachments)
        )
        for part in parts
    ]
    return _with(joined(parts), shared), [_with(part, shared) for part in parts]


def signed(
    whole: Publication, parts: Sequence[Publication], publisher: Publisher, sign: Callable[[bytes], bytes]
) -> tuple[Publication, list[Publication]]:
    """With one checksum file for all that the publisher will put out, and its signature."""
    files = (whole.archive, *whole.attachments, *(publisher.extras(whole) if publisher.extras else ()))
    checksums = format_checksums({asset.name: asset.sha256 for asset in files})
    path = whole.archive.path.with_name(checksums_name(whole.name))
    added = [
        written_asset(path, [checksums], is_fixed=False),
        written_asset(path.with_name(path.name + SIGNATURE_SUFFIX), [sign(checksums)], is_fixed=False),
    ]
    first, *others = (replace(_with(one, added), is_signed=True) for one in (whole, *parts))
    return first, others


def _with(publication: Publication, assets: Iterable[Asset]) -> Publication:
    return replace(publication, attachments=(*publication.attachments, *assets))


def _plain_checksums(part: Publication) -> Asset:
    text = format_checksums({asset.name: asset.sha256 for asset in (part.archive, *part.attachments)})
    return written_asset(part.archive.path.with_name(checksums_name(part.name)), [text])


def _evidence_texts(files: Iterable[EvidenceFile]) -> Iterator[tuple[str, bytes]]:
    for file in files:
        yield file.path.name, file.data
        if file.signature:
            yield file.path.name + SIGNATURE_SUFFIX, file.signature


def _set_name(stems: Sequence[str]) -> str:
    """Another choice of zips has other notes, and so needs another name."""
    common = takewhile(
        lambda word: len(set(word)) == 1, zip(*(stem.split("_") for stem in stems), strict=False)
    )
    mark = hashlib.sha256("/".join(stems).encode()).hexdigest()[:6]
    return "_".join([*(word[0] for word in common), f"set-{mark}"])


def _extracted(archive: Path, names: Mapping[str, str]) -> Iterator[Asset]:
    members = list_zip_members(archive)
    for member, name in names.items():
        if member not in members:
            raise InputError(
                f"{archive.name} has no {member}", "publish the zip as `packager build` wrote it"
            )
        yield written_asset(archive.with_name(name), members[member].chunks())
