"""All that the audit needs from one file's bytes, in a form that can be cached by content."""

import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal

from packager.formats.amdgpu import ELF_MAGIC, is_code_object
from packager.formats.bundle import PLAIN_MAGIC
from packager.formats.coff import ARCHIVE_MAGIC, ArchiveFacts, read_archive, read_object
from packager.formats.elf import ElfFacts, ElfFile
from packager.formats.gpu import GpuFacts, gpu_code_in, read_code_file
from packager.formats.kpack import read_contents
from packager.formats.pe import PeFacts, PeFile
from packager.formats.view import Data, FormatError, View

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Kind = Literal["pe", "elf", "archive", "code", "kpack", "other"]

_READERS_VERSION = 6
_SHARED_OBJECT = re.compile(r"\.so(\.\d+)*\Z")
_KIND_OF_SUFFIX: dict[str, Kind] = {
    "dll": "pe",
    "pyd": "pe",
    "exe": "pe",
    "lib": "archive",
    "a": "archive",
    "co": "code",
    "hsaco": "code",
    "hipfb": "code",
    "kpack": "kpack",
}
_MAGIC_OF_KIND = {"pe": b"MZ", "elf": ELF_MAGIC, "archive": ARCHIVE_MAGIC}
_LOOKS = (
    (rb"\Z", "empty"),
    (rb"version https://git-lfs", "a Git LFS pointer"),
    (rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)", "a web page"),
    (rb"\x7fELF", "a Linux binary"),
    (rb"MZ", "a Windows binary"),
    (rb"\xcf\xfa\xed\xfe|\xca\xfe\xba\xbe", "a macOS binary"),
    (rb"PK\x03\x04", "a zip archive"),
    (rb"[^\0-\x08\x0e-\x1f]*\Z", "text"),
)


@dataclass(frozen=True, slots=True)
class FileFacts:
    kind: Kind
    """What the file is or, where it has a `problem`, what its name says it should be."""
    problem: str | None = None
    is_text: bool = False
    """Plain text under a binary's suffix. Other tools use `.lib` and `.co` for their own files."""
    pe: PeFacts | None = None
    archive: ArchiveFacts | None = None
    gpu: GpuFacts | None = None
    kpack_contents: tuple[tuple[str, tuple[str, ...]], ...] = ()
    elf: ElfFacts | None = None

    @property
    def needed(self) -> tuple[str, ...]:
        """The libraries that it imports, at once or delayed, or forwards to; each once."""
        if self.pe is None:
            return self.elf.needed if self.elf else ()
        names = [entry.library for entry in self.pe.imports] + [entry.library for entry in self.pe.forwarders]
        return tuple({name.lower(): name for name in names}.values())

    @property
    def exports(self) -> tuple[str, ...] | None:
        """The names that it exports; None unless it is a sound library or program."""
        binary = self.pe or self.elf
        return binary.exports if binary else None


def is_shared_object_name(name: str) -> bool:
    """`libm.so` or `libm.so.6`."""
    return bool(_SHARED_OBJECT.search(name))


def is_inspected(name: str, head: bytes) -> bool:
    """Whether a file that starts with these 64 bytes has facts."""
    return _kind_by_name(name) != "other" or head.startswith((b"MZ", ELF_MAGIC, PLAIN_MAGIC))


def facts_key(name: str) -> str:
    """With the hash of the bytes, this identifies the result of `inspect_file`."""
    return f"{_kind_by_name(name)}{_READERS_VERSION}"


def inspect_file(name: str, data: Data) -> FileFacts:
    """Never raises on bad bytes: `problem` says what is wrong with them."""
    view, named = View(data), _kind_by_name(name)
    head = view.peek(0, 512)
    # A code object is a shared object too, and may be named as one.
    by_content = named == "other" or (named == "elf" and is_code_object(head))
    kind = _kind_by_content(head) if by_content else named
    try:
        return _read(view, kind, head)
    except FormatError as error:
        if named == "other" and kind != "elf":
            return FileFacts("other")
        look = next((look for pattern, look in _LOOKS if re.match(pattern, head)), None)
        if head.startswith(_MAGIC_OF_KIND.get(kind, PLAIN_MAGIC)) or is_code_object(head):
            look = None
        return FileFacts(kind, f"it is {look}" if look else str(error), is_text=look == "text")


def dump_facts(facts: FileFacts) -> bytes:
    return _adapter().dump_json(facts)


def load_facts(data: bytes) -> FileFacts:
    """Raises ValueError if `data` is not from `dump_facts`."""
    return _adapter().validate_json(data)


@cache
def _adapter() -> "TypeAdapter[FileFacts]":
    from pydantic import TypeAdapter

    return TypeAdapter(FileFacts)


def _kind_by_name(name: str) -> Kind:
    if is_shared_object_name(name):
        return "elf"
    _, dot, suffix = name.rpartition(".")
    return _KIND_OF_SUFFIX.get(suffix.lower(), "other") if dot else "other"


def _kind_by_content(head: bytes) -> Kind:
    if is_code_object(head) or head.startswith(PLAIN_MAGIC):
        return "code"
    if head.startswith(ELF_MAGIC):
        return "elf"
    return "pe" if head.startswith(b"MZ") else "other"


def _read(view: View, kind: Kind, head: bytes) -> FileFacts:
    match kind:
        case "pe":
            file = PeFile(view)
            return FileFacts(kind, pe=file.facts(), gpu=gpu_code_in(view, file.sections))
        case "elf":
            elf = ElfFile(view)
            return FileFacts(kind, elf=elf.facts(), gpu=gpu_code_in(view, elf.sections))
        case "archive":
            archive = read_archive(view) if head.startswith(ARCHIVE_MAGIC) else read_object(view)
            if archive is None:
                raise FormatError("it is not a library")
            return FileFacts(kind, archive=archive)
        case "code":
            return FileFacts(kind, gpu=read_code_file(view))
        case "kpack":
            return FileFacts(kind, kpack_contents=tuple(read_contents(view).items()))
    return FileFacts(kind)
