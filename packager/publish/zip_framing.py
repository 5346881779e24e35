"""PyPI takes a zip only if reading it from the front gives what its directory says, and nothing else."""

import struct
import zipfile
from pathlib import Path
from typing import BinaryIO

from packager.formats.layout import header_faults
from packager.formats.zipread import list_zip

_LOCAL = struct.Struct("<6xH14xIHH")
_CENTRAL = struct.Struct("<28xHHH12x")
_END = struct.Struct("<4s4xHH4xIH")
_ZIP64_END = struct.Struct("<4sQ36xQ")
_ZIP64_END_BODY, _ZIP64_LOCATOR_BYTES = 44, 20
_HAS_DESCRIPTOR = 0x08
_IN_ZIP64 = 0xFFFFFFFF


class _FramingError(Exception):
    pass


def framing_fault(path: Path) -> str | None:
    """Worded to follow "its zip"."""
    for entry, fault in header_faults(path, list_zip(path)):
        return f"has a damaged member, {entry.name}: {fault}"
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if len({member.orig_filename for member in members}) < len(members):
        return "has two members of one name"
    try:
        with path.open("rb") as stream:
            for member in sorted(members, key=lambda member: member.header_offset):
                _pass_member(stream, member)
            _pass_directory(stream, len(members))
    except _FramingError as error:
        return str(error)
    except struct.error:
        return "has a record that is cut short"
    return None


def _pass_member(stream: BinaryIO, member: zipfile.ZipInfo) -> None:
    if stream.tell() != member.header_offset:
        raise _FramingError(f"has stray bytes before {member.filename}")
    flags, size, name_size, extra_size = _LOCAL.unpack(stream.read(_LOCAL.size))
    name, extra = stream.read(name_size), stream.read(extra_size)
    if flags & _HAS_DESCRIPTOR:
        raise _FramingError("has data descriptors")
    if size not in (member.file_size, _IN_ZIP64):
        raise _FramingError(f"gives two sizes for {member.filename}")
    if member.comment:
        raise _FramingError("has comments on members")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _FramingError("uses a method other than deflate")
    if name != member.orig_filename.encode() or any(byte < 0x20 or byte == 0x7F for byte in name):
        raise _FramingError(f"has a name that is not printable, or not marked as UTF-8: {name!r}")
    while extra:
        field_size = 4 + int.from_bytes(extra[2:4], "little")
        if field_size > len(extra):
            raise _FramingError(f"has a malformed extra field in {member.filename}")
        extra = extra[field_size:]
    stream.seek(member.compress_size, 1)


def _pass_directory(stream: BinaryIO, members: int) -> None:
    start = stream.tell()
    for _ in range(members):
        header = stream.read(_CENTRAL.size)
        if not header.startswith(b"PK\1\2"):
            raise _FramingError("has stray bytes before its directory")
        stream.seek(sum(_CENTRAL.unpack(header)), 1)
    rest = stream.read()
    is_zip64 = rest.startswith(b"PK\6\6")
    if is_zip64:
        _, body_size, offset = _ZIP64_END.unpack_from(rest)
        if (body_size, offset) != (_ZIP64_END_BODY, start):
            raise _FramingError("has an unusual ZIP64 end record")
        rest = rest[_ZIP64_END.size + _ZIP64_LOCATOR_BYTES :]
    magic, members_here, members_in_all, offset, comment_size = _END.unpack_from(rest)
    if magic != b"PK\5\6" or not (is_zip64 or offset == start):
        raise _FramingError("has an end record that is not where its directory ends")
    if members_here != members_in_all:
        raise _FramingError("says that it is split over several disks")
    if len(rest) != _END.size + comment_size:
        raise _FramingError("has bytes after its end")
