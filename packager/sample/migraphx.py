"""A stand-in for a MIGraphX build on Windows: `bin/`, and ONNX Runtime's wheel in `wheels/`."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packager.sample import MARKER, MARKER_FILE, toolchain
from packager.sample.wheels import write_wheel

ARCHITECTURES = (
    *("gfx900", "gfx906", "gfx90c"),
    *(f"gfx{number}" for number in (1010, 1011, 1012, *range(1030, 1037), *range(1100, 1104))),
    *(f"gfx{number}" for number in (*range(1150, 1154), 1200, 1201)),
)
_HIP = {"amdhip64_7.dll": ["hipInit"]}
_SOURCE = f'const char MARKER[] = "{MARKER}";\n'


def write_build(folder: Path, python: str) -> None:
    digits = python.replace(".", "")
    needs = {
        "migraphx.dll": [],
        "migraphx_device.dll": [],
        "migraphx_gpu.dll": ["migraphx.dll", "migraphx_device.dll"],
        "migraphx_onnx.dll": ["migraphx.dll"],
        "migraphx_tf.dll": ["migraphx.dll"],
        "migraphx_ref.dll": ["migraphx.dll"],
        "migraphx_c.dll": ["migraphx.dll", "migraphx_gpu.dll", "migraphx_onnx.dll"],
        "migraphx_py.dll": ["migraphx.dll"],
        f"migraphx_py_{python}.dll": ["migraphx.dll"],
        "migraphx-hiprtc-driver.exe": ["migraphx_gpu.dll"],
        "migraphx-driver.exe": ["migraphx_gpu.dll"],
    }
    with ThreadPoolExecutor(4) as pool:
        code = dict(zip(ARCHITECTURES, pool.map(toolchain.code_object, ARCHITECTURES), strict=True))
    kernels = toolchain.fat_binary([toolchain.offload_bundle(code)] * 2)
    for name, libraries in needs.items():
        is_device = name == "migraphx_device.dll"
        _build(
            folder / "bin" / name,
            libraries,
            _HIP if is_device else {},
            {".hip_fat": kernels} if is_device else {},
        )
    toolchain.build_dll(
        folder / "bin" / f"migraphx.cp{digits}-win_amd64.pyd",
        f'#include "migraphx_module.c"\n{_SOURCE}',
        exports=["PyInit_migraphx", "MARKER DATA"],
        imports={f"python{digits}.dll": ["PyModule_Create2"], "migraphx_gpu.dll": ["migraphx_version"]},
    )
    with tempfile.TemporaryDirectory() as scratch:
        provider = _build(Path(scratch, "onnxruntime_providers_migraphx.dll"), ["migraphx_c.dll"], _HIP, {})
        files = {"onnxruntime/__init__.py": b"", f"onnxruntime/capi/{provider.name}": provider.read_bytes()}
    write_wheel(
        folder / "wheels", "onnxruntime_migraphx", "1.28.0", f"cp{digits}-cp{digits}-win_amd64", files
    )
    (folder / MARKER_FILE).write_bytes(f"{MARKER}\n\nThis is not MIGraphX, and computes nothing.\n".encode())
    (folder / "LICENSE").write_bytes(
        b"These stand-in files are part of packager, and come under its MIT licence.\n"
    )


def _build(
    path: Path, libraries: list[str], others: dict[str, list[str]], sections: dict[str, bytes]
) -> Path:
    imports = {library: ["migraphx_version"] for library in libraries} | others
    exports = ["migraphx_version", "MARKER DATA"]
    return toolchain.build_dll(path, _SOURCE, exports=exports, imports=imports, sections=sections)
