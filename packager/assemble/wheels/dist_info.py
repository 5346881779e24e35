"""The two files of a wheel that depend on its payload: WHEEL with the tag, and RECORD."""

import re
from collections.abc import Iterable
from dataclasses import replace

from packaging.tags import parse_tag

from packager import __version__
from packager.assemble.choose.vendor import binaries, needs
from packager.assemble.plan import AssembledWheel, PlannedFile, generated
from packager.sources.content import DiskFile
from packager.sources.tree import cached_copy
from packager.wheelfile.metadata import write_record

_LARGEST_IN_MEMORY = 1 << 20


def wheel_tag(files: Iterable[PlannedFile], python: str, platform: str) -> str:
    """Plain DLLs suit any Python 3. An extension module ties the wheel to the release's."""
    interpreter, abis = "cp" + python.replace(".", ""), set()
    for file in binaries(files):
        name = file.name.lower()
        if re.search(r"\.(cp3\d+t?-\w+\.pyd|cpython-[\w-]+\.so)$", name):
            abis.add(interpreter)
        elif name.endswith((".pyd", ".abi3.so")):
            abis.add("abi3" if name.endswith(".so") or "python3.dll" in needs(file) else interpreter)
        if any(re.fullmatch(r"python3\d+\.dll", library) for library in needs(file)):
            abis.add(interpreter)
    if not abis:
        return f"py3-none-{platform}"
    return f"{interpreter}-{interpreter if interpreter in abis else 'abi3'}-{platform}"


def wheel_file(dist_info: str, tag: str, build: str = "", is_pure: bool = False) -> PlannedFile:
    lines = [
        "Wheel-Version: 1.0",
        f"Generator: packager {__version__}",
        f"Root-Is-Purelib: {str(is_pure).lower()}",
    ]
    lines += [f"Build: {build}"] if build else []
    lines += sorted(f"Tag: {single}" for single in parse_tag(tag))
    return generated(f"{dist_info}/WHEEL", "".join(f"{line}\n" for line in lines).encode(), "wheel metadata")


def with_record(filename: str, dist_info: str, files: Iterable[PlannedFile]) -> AssembledWheel:
    """The wheel of these files in a fixed order, with its metadata last and a new RECORD."""
    record = f"{dist_info}/RECORD"
    stale = (record, f"{record}.jws", f"{record}.p7s")
    ordered = sorted((file for file in files if file.path not in stale), key=lambda file: file.path)
    ordered.sort(key=lambda file: file.path.startswith(f"{dist_info}/"))
    data = write_record(record, ((file.path, file.scan.sha256, file.scan.size) for file in ordered))
    file = generated(record, data, "wheel metadata")
    if len(data) > _LARGEST_IN_MEMORY:
        path = cached_copy("RECORD", file.scan.sha256, [data])
        file = replace(file, content=DiskFile(str(path), len(data)))
    return AssembledWheel(filename, (*ordered, file))
