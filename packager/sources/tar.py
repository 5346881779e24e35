"""Tar archives, unpacked once into the cache because they cannot be read out of order."""

import json
import lzma
import posixpath
import shutil
import tarfile
import zlib
from pathlib import Path
from typing import Self

from packager.cache import cached_folder
from packager.errors import InputError
from packager.files import CHUNK_BYTES, InputWatch, sha256_of
from packager.formats.limits import check_limits
from packager.progress import Progress
from packager.sources.content import Content, DiskFile
from packager.sources.listing import Listing, describe_start, member_path, with_links

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")

_INDEX = "index.json"


def list_tar_members(path: Path, progress: Progress) -> Listing:
    watch = InputWatch([path])

    def fill(folder: Path) -> None:
        progress.say(f"Unpacking {path.name}")
        try:
            with watch:  # The folder is named after the bytes that were hashed.
                _unpack(path, folder)
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # The disk failed; gzip and bz2 set no number.
                raise
            reason = str(error).splitlines()[0].rstrip(":")
            raise InputError(f"{path} is not a usable tar archive: {reason}{describe_start(path)}") from error

    folder = cached_folder("unpacked", f"{sha256_of(path)}-whole", fill, checked=True)
    index = json.loads((folder / _INDEX).read_bytes())
    files: dict[str, Content] = {
        name: DiskFile(str(folder / stored), size) for name, (stored, size) in index["files"].items()
    }
    return with_links(path, files, index["links"])


class _Header(tarfile.TarInfo):
    """Left alone, tarfile takes a damaged or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"it is cut short or damaged at byte {archive.offset:,}") from error


def _unpack(path: Path, folder: Path) -> None:
    # Members are stored under numbers, so no name in the archive decides where anything is written.
    files, links, total = {}, {}, 0
    with tarfile.open(path, tarinfo=_Header) as archive:
        for number, member in enumerate(archive):
            total += member.size
            check_limits(str(path), number + 1, total)
            name = member_path(member.name, path)
            if name and member.issym():
                links[name] = posixpath.join(posixpath.dirname(name), member.linkname)
            elif name and member.islnk():
                links[name] = member.linkname
            elif name and (source := archive.extractfile(member)):
                with (folder / str(number)).open("wb") as copy:
                    shutil.copyfileobj(source, copy, CHUNK_BYTES)
                files[name] = (str(number), member.size)
        # tarfile stops at the last member, before the checksum that ends a compressed stream.
        while archive.fileobj and (rest := archive.fileobj.read(CHUNK_BYTES)):
            if rest.strip(b"\0"):
                raise tarfile.ReadError(f"it has data after a blank header at byte {archive.offset:,}")
    (folder / _INDEX).write_text(json.dumps({"files": files, "links": links}), encoding="utf-8")
