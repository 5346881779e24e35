"""Stand-ins for other people's wheels."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheel.wheelfile import WheelFile


def write_wheel(
    folder: Path, name: str, version: str, tag: str, files: Mapping[str, bytes], requires: Sequence[str] = ()
) -> None:
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}+sample"]
    metadata += [f"Summary: A stand-in from packager's sample, not the real {name}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    folder.mkdir(exist_ok=True)
    with WheelFile(folder / f"{name}-{version}+sample-{tag}.whl", "w") as wheel:
        described = {
            "METADATA": metadata,
            "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: false", f"Tag: {tag}"],
        }
        dist_info = {
            f"{wheel.dist_info_path}/{n}": "\n".join([*lines, ""]).encode() for n, lines in described.items()
        }
        for member, data in {**files, **dist_info}.items():
            wheel.writestr(member, data)
    _with_fixed_times(Path(wheel.filename))


def _with_fixed_times(path: Path) -> None:
    with zipfile.ZipFile(path) as wheel:
        members = {name: wheel.read(name) for name in wheel.namelist()}
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in members.items():
            info = zipfile.ZipInfo(name)
            info.create_system, info.external_attr = 3, 0o100644 << 16
            wheel.writestr(info, data)
