"""A wheel's account of itself: its file name, METADATA, WHEEL and RECORD."""

import base64
import csv
import hashlib
import io
from collections.abc import Iterator

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from packager.audit.image import InstallImage, Member, Wheel
from packager.audit.rule import Rule
from packager.findings import Finding
from packager.plugins import hookimpl
from packager.recipe.info import Policy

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
    try:
        name, version, _, _ = parse_wheel_filename(wheel.filename)
        if " " in wheel.filename:
            raise InvalidWheelFilename
    except ValueError:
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
        if canonicalize_name(claimed_name) != name or not _is_version(claimed_version, version):
            yield f"the name {wheel.filename} disagrees with {source}"
            return


def _is_version(text: str, version: Version) -> bool:
    try:
        return Version(text) == version
    except InvalidVersion:
        return False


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
    try:
        rows = _rows(record)
    except (csv.Error, ValueError):
        yield "RECORD is not UTF-8 lines of path, hash and size", record.name
        return
    unlisted = {record.name, f"{record.name}.jws", f"{record.name}.p7s"}
    for member in wheel.members:
        claims = rows.pop(member.name.replace("\\", "/"), None)
        if member.name in unlisted:
            continue
        if claims is None:
            yield "RECORD does not list the file", member.name
        elif member.sha256:
            yield from ((fault, member.name) for claim in claims if (fault := _row_fault(member, *claim)))
    yield from (("RECORD lists a file that is absent", path) for path in rows if not path.endswith("/"))


def _rows(record: Member) -> dict[str, list[tuple[str, str]]]:
    text = record.read(_LARGEST_RECORD).decode("utf-8-sig")
    rows: dict[str, list[tuple[str, str]]] = {}
    for path, digest, size in filter(None, csv.reader(io.StringIO(text, newline=""))):
        rows.setdefault(path.replace("\\", "/"), []).append((digest, size))
    return rows


def _row_fault(member: Member, claimed: str, size: str) -> str | None:
    algorithm, _, encoded = claimed.partition("=")
    if not claimed:
        return "RECORD gives the file no hash"
    if algorithm not in _STRONG_HASHES:
        return "RECORD's hash of the file is not SHA-256 or stronger"
    if base64.urlsafe_b64encode(_digest(member, algorithm)).decode().rstrip("=") != encoded.rstrip("="):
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
