"""The inputs: real Windows wheels, unpacked, and larger payloads made from them."""

import os
import shutil
import zipfile
from pathlib import Path

from packager.sources.pypi import fetch_wheel

PINS = (
    "llvmlite==0.50.0",
    "onnxruntime-directml==1.24.4",
    "onnxruntime-ep-openvino==1.8.1",
    "onnxruntime-ep-webgpu==0.4.0",
    "triton-windows==3.8.0.post29",
)
_MIB = 1 << 20


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def write_real(folder: Path) -> None:
    for pin in PINS:
        with zipfile.ZipFile(fetch_wheel(pin, "3.14", "win_amd64")) as wheel:
            wheel.extractall(folder)
    (folder / "__init__.py").touch()


def write_tenfold(real: Path, folder: Path) -> None:
    """Each copy of a file ends differently, so that no cache can serve one copy with another."""
    for copy in range(10):
        for path in files_in(shutil.copytree(real, folder / f"copy{copy}")):
            # The audit would rightly reject an import library with trailing bytes.
            if path.suffix not in (".lib", ".a"):
                with path.open("ab") as stream:
                    stream.write(b"\n" * (copy + 1))


def write_huge(real: Path, folder: Path) -> None:
    """6 GB: the real payload, and its largest DLL with 5.4 GB of the payload's bytes appended."""
    shutil.copytree(real, folder, copy_function=os.link)
    files = files_in(real)
    with (folder / "huge.dll").open("wb") as stream:
        for path in [max(files, key=lambda path: path.stat().st_size), *files * 9]:
            with path.open("rb") as source:
                shutil.copyfileobj(source, stream, _MIB)
            if stream.tell() > 5_400_000_000:
                break


def write_many(real: Path, folder: Path) -> None:
    """70,000 files of 8 kB, cut from the payload and named as long as hipBLASLt's."""
    with max(files_in(real), key=lambda path: path.stat().st_size).open("rb") as source:
        for number in range(70_000):
            path = folder / f"part{number % 100}" / f"TensileLibrary_Type_HH_HPA_Contraction_{number}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            source.seek(number * 1000)
            path.write_bytes(source.read(8000))


def change_one_dll(folder: Path) -> None:
    dlls = (path for path in files_in(folder) if path.suffix == ".dll")
    with min(dlls, key=lambda path: abs(path.stat().st_size - 20_000_000)).open("ab") as stream:
        stream.write(os.urandom(8))
