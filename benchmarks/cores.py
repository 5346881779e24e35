"""One wheel of large CUDA libraries, on one core and on as many as the machine has."""

import os
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

from benchmarks.cases import packager_case
from benchmarks.measure import Case
from packager.sources.pypi import fetch_wheel

_LIBRARIES = {
    "libcublas.so.13": "nvidia-cublas==13.1.0.3",
    "libcublasLt.so.13": "nvidia-cublas==13.1.0.3",
    "libcufft.so.12": "nvidia-cufft==12.0.0.61",
    "libcurand.so.10": "nvidia-curand==10.4.0.35",
    "libcusparse.so.12": "nvidia-cusparse==12.6.3.3",
}
COUNTS = [count for count in (1, 2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]


def name_for(count: int) -> str:
    return f"CUDA libraries, {count} core{'s' * (count > 1)}"


def write_inputs(work: Path, installed: Path | None) -> None:
    """From PyPI, or from a folder that has the libraries."""
    shutil.copy(Path(__file__).with_name("cuda.toml"), work)
    (work / "cuda").mkdir()
    for name, pin in _LIBRARIES.items():
        if installed:
            shutil.copyfile(installed / name, work / "cuda" / name)
            continue
        with (
            zipfile.ZipFile(fetch_wheel(pin, "3.14", "manylinux_2_28_x86_64")) as wheel,
            (work / "cuda" / name).open("wb") as copy,
        ):
            shutil.copyfileobj(wheel.open(f"nvidia/cu13/lib/{name}"), copy)


def core_cases(work: Path) -> list[Case]:
    def case(name: str, count: int, *options: str) -> Case:
        return replace(packager_case(name, work, "cuda", *options, recipe="cuda.toml"), cores=count)

    most = COUNTS[-1]
    return [*(case(name_for(n), n) for n in COUNTS), case(f"{name_for(most)}, --fast", most, "--fast")]
