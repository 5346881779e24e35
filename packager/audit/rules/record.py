"""A wheel's account of itself: its file name, METADATA, WHEEL and RECORD."""

import csv
import hashlib
from collections.abc import Iterator
from functools import cache
from io import BytesIO
from typing import BinaryIO

from packager.audit.image import InstallImage, Member, Wheel
from packager.audit.rule import Rule
from packager.findings import Finding
from packager.plugins import hookimpl
from packager.recipe.info import Policy
from packager.wheelfile.metadata import read_record, record_hash
from packager.wheelfile.names import WheelName

_LARGEST_RECORD = 128 << 20
_STRONG_HASHES = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")
_REPACK = "build the wheel again; after editing one, `wheel pack` writes a new RECORD"


@hookimpl
def packager_audit_rules() -> list[Rule]:
    return [Rule("identity", _identities), Rule("record", _records)]


def _identities(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    for wheel in image.wheels:
        if wheel.members or not wheel.problems:
            for message in _identity_faults(wheel):
                hint = "give the wheel back the name it was built with, or build it again"
                yield wheel.finding("archive-invalid", "error", message, hint)


def _identity_faults(wheel: Wheel) -> Iterator[str]:
    if not wheel.parts.tags or " " in wheel.filename or not wheel.filename.endswith(".whl"):
        yield f"{wheel.filename} is not named NAME-VERSION-PYTHON-ABI-PLATFORM.whl, so pip refuses it"
        return
    if len(wheel.dist_info) != 1:
        yield f"{wheel.filename} has {len(wheel.dist_info)} .dist-info folders, and needs exactly one"
        return
    ((folder, files),) = wheel.dist_info.items()
    yield from (f"{folder} has no {file}" for file in ("METADATA", "WHEEL") if file not in files)
    if "WHEEL" in files and files["WHEEL"].sha256:
        format_version = wheel.headers("WHEEL").get("wheel-version", ["absent"])[0]
        if format_version.partition(".")[0] != "1":
            yield f"the Wheel-Version in {folder}/WHEEL is {format_version}, and installers know only 1.x"
    claims = {f"its folder {folder}": folder.removesuffix(".dist-info").rpartition("-")[::2]}
    if "METADATA" in files and files["METADATA"].sha256:
        own_name, own_version = (wheel.metadata.get(key, ["nothing"])[0] for key in ("name", "version"))
        claims = {f"its METADATA, which says {own_name} {own_version}": (own_name, own_version), **claims}
    for source, (claimed_name, claimed_version) in claims.items():
        claimed = WheelName(claimed_name, claimed_version, "")
        if (claimed.project, claimed.parsed_version) != (wheel.parts.project, wheel.parts.parsed_version):
            yield f"the name {wheel.filename} disagrees with {source}"
            return


def _records(image: InstallImage, policy: Policy) -> Iterator[Finding]:
    for wheel in image.wheels:
        if len(wheel.dist_info) == 1:
            for message, path in _record_faults(wheel):
                yield wheel.finding("record-mismatch", "error", message, _REPACK, path)


def _record_faults(wheel: Wheel) -> Iterator[tuple[str, str | None]]:
    record = wheel.own_file("RECORD")
    if record is None:
        yield "the wheel has no RECORD", None
        return
    if not record.sha256:
        return
    unhashed = {record.name, f"{record.name}.jws", f"{record.name}.p7s"}
    # Only a path that is absent, or listed twice, needs the second table.
    unlisted, members = _by_path(wheel), cache(lambda: _by_path(wheel))
    try:
        for path, digest, size in read_record(_opened(record)):
            if (member := unlisted.pop(path, None) or members().get(path)) is None:
                yield from () if path.endswith("/") else [("RECORD lists a file that is absent", path)]
            elif member.sha256 and path not in unhashed and (fault := _row_fault(member, digest, size)):
                yield fault, member.name
    except (csv.Error, ValueError):
        yield "RECORD is not UTF-8 lines of path, hash and size", record.name
        return
    for path in sorted(unlisted.keys() - unhashed):
        yield "RECORD does not list the file", unlisted[path].name


def _by_path(wheel: Wheel) -> dict[str, Member]:
    return {member.name.replace("\\", "/"): member for member in wheel.members}


def _opened(record: Member) -> BinaryIO:
    return record.open() if record.size <= _LARGEST_RECORD else BytesIO(record.read(_LARGEST_RECORD))


def _row_fault(member: Member, claimed: str, size: str) -> str | None:
    algorithm, _, encoded = claimed.partition("=")
    if not claimed:
        return "RECORD gives the file no hash"
    if algorithm not in _STRONG_HASHES:
        return "RECORD's hash of the file is not SHA-256 or stronger"
    if record_hash(_digest(member, algorithm)) != encoded.rstrip("="):
        return "the file does not have the hash that RECORD gives"
    return "the file does not have the size that RECORD gives" if size not in ("", str(member.size)) else None


def _digest(member: Member, algorithm: str) -> bytes:
    if algorithm == "sha256":
        return bytes.fromhex(member.sha256)
    digest = hashlib.new(algorithm)
    with member.open() as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.digest()
