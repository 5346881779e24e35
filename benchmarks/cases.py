"""The commands that are compared."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks import payloads
from benchmarks.measure import Case
from packager.sample.toolchain import build_dll

COLD, FAST = "cold, from a folder", "cold, --fast"
MANY, MANY_BY_UV = "70,000 files", "uv_build, 70,000 files"
ONE_PYTHON, THREE_PYTHONS = "cold, two wheels, one Python", "cold, two wheels, three Pythons"

_TOOLS = Path(sys.executable).parent
_PYPROJECT = """
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"

[project]
name = "bench"
version = "1.0"

[tool.hatch.build.targets.wheel]
packages = ["bench"]
artifacts = ["*"]  # or it drops the .pyd files

[tool.uv.build-backend]
module-root = ""
"""
_HATCHLING = "import sys; from hatchling.build import build_wheel; build_wheel(sys.argv[1])"
_WITH_ZLIB_NG = "import zipfile; from zlib_ng import zlib_ng as z; zipfile.zlib, zipfile.crc32 = z, z.crc32; "


def write_project(work: Path) -> None:
    payloads.write_real(work / "bench")
    (work / "pyproject.toml").write_text(_PYPROJECT, encoding="utf-8")
    for name in ("recipe.toml", "pythons.toml"):
        shutil.copy(Path(__file__).with_name(name), work)
    # With nothing to vendor, delvewheel would only copy the wheel.
    build_dll(work / "OpenCL.dll", exports=["clGetPlatformIDs"])
    shutil.make_archive(str(work / "bench"), "zip", work, "bench")


def packager_case(
    name: str,
    work: Path,
    source: str,
    *options: str,
    recipe: str = "recipe.toml",
    prepare: Callable[[], object] | None = None,
) -> Case:
    """Unless `prepare` is given, the cache and the output folder start empty."""
    command = ["build", "--recipe", recipe, "--out", "out", "--source", f"payload={source}", *options]
    return Case(
        name,
        [_TOOLS / "packager", *command],
        work,
        prepare or (lambda: _remove(work / "cache", work / "out")),
        "out/wheels/*.whl",
        {"PACKAGER_CACHE_DIR": str(work / "cache")},
    )


def packager_cases(work: Path) -> list[Case]:
    """In an order in which each finds the cache that it needs."""
    return [
        Case("--help", [_TOOLS / "packager", "--help"], work),
        packager_case(FAST, work, "bench", "--fast"),
        packager_case("cold, from a zip", work, "bench.zip"),
        packager_case(COLD, work, "bench"),
        packager_case("nothing changed", work, "bench", prepare=lambda: None),
        packager_case(
            "one DLL changed", work, "bench", prepare=lambda: payloads.change_one_dll(work / "bench")
        ),
    ]


def python_cases(work: Path) -> list[Case]:
    three = [f"--python={python}" for python in ("3.12", "3.13", "3.14")]
    return [
        replace(packager_case(name, work, "bench", *options, recipe="pythons.toml"), output="")
        for name, options in ((ONE_PYTHON, []), (THREE_PYTHONS, three))
    ]


def peer_case(name: str, work: Path, *command: str | Path, out: str = "peer") -> Case:
    def prepare() -> None:
        _remove(work / out)
        (work / out).mkdir()

    return Case(name, [*command, out], work, prepare, f"{out}/*.whl")


def uv_case(name: str, work: Path) -> Case:
    """Of the package `bench` in `work`."""
    (work / "pyproject.toml").write_text(_PYPROJECT, encoding="utf-8")
    (work / "bench" / "__init__.py").touch()
    # With its thread cache, glibc 2.36 never reuses uv_build's buffers: 70,000 files then take 18 GB.
    tuned = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    return replace(peer_case(name, work, _TOOLS / "uv-build", "build-wheel"), env=tuned)


def peer_cases(work: Path) -> list[Case]:
    # hatchling calls the wheel pure, and delvewheel wants the platform in its name.
    wheel = "bench-1.0-cp314-cp314-win_amd64.whl"
    absent = "ze_loader.dll:msvcp140*.dll:d3d12.dll:dxcore.dll"
    options = (
        "--analyze-existing",
        "--ignore-existing",
        "--exclude",
        absent,
        "--add-path",
        ".",
        "--wheel-dir",
    )
    delvewheel = peer_case(
        "delvewheel repair", work, _TOOLS / "delvewheel", "repair", wheel, *options, out="repaired"
    )
    delvewheel.prepare = lambda: next(work.glob("peer/*.whl")).replace(work / wheel)
    return [
        uv_case("uv_build", work),
        peer_case("hatchling with zlib-ng", work, sys.executable, "-c", _WITH_ZLIB_NG + _HATCHLING),
        peer_case("hatchling", work, sys.executable, "-c", _HATCHLING),
        delvewheel,
    ]


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
