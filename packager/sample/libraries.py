"""The stand-in's native libraries, with the names, exports and imports of the real ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packager.sample import MARKER, toolchain
from packager.sample.variant import Variant

FAMILY = ("gfx1150", "gfx1151", "gfx1152", "gfx1153")
HIP_FUNCTIONS = (
    "hipDeviceGetName",
    "hipDriverGetVersion",
    "hipGetDeviceCount",
    "hipGetDevicePropertiesR0600",
    "hipGetErrorString",
    "hipInit",
    "hipRuntimeGetVersion",
)
HIPBLASLT_FUNCTIONS = ("hipblasLtCreate", "hipblasLtMatmul", "hipblasLtMatmulAlgoGetHeuristic")
PLUGIN_FUNCTIONS = ("CreateEpFactories", "ReleaseEpFactory")

_WINDOWS_IMPORTS = {
    "kernel32.dll": (
        "GetEnvironmentVariableA",
        "GetLastError",
        "GetModuleFileNameW",
        "GetProcAddress",
        "LoadLibraryExW",
        "Sleep",
    )
}
_LINUX_IMPORTS = {"libc.so.6": ("getenv", "usleep"), "libdl.so.2": ("dlerror", "dlopen", "dlsym")}
_GPU_KERNELS = ("hip_cast", "hip_gather", "hip_matmul_nbits")


@dataclass(frozen=True)
class Library:
    """A library, under its Windows name without `.dll`. `imports` names other libraries in that way."""

    name: str
    source: str = ""
    stubs: Sequence[str] = ()
    imports: Mapping[str, Sequence[str]] = field(default_factory=dict)
    delay_imports: Mapping[str, Sequence[str]] = field(default_factory=dict)
    gpu_architecture: str = ""

    def build_for_windows(self, folder: Path) -> Path:
        def dlls(imports: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
            return {f"{name}.dll": functions for name, functions in imports.items()}

        return toolchain.build_dll(
            folder / f"{self.name}.dll",
            self._text(),
            exports=[*self.stubs, "MARKER DATA"],
            imports=dlls(self.imports) | (_WINDOWS_IMPORTS if self.source else {}),
            delay_imports=dlls(self.delay_imports),
            sections=self._gpu_code(".hip_fat"),
        )

    def build_for_linux(self, folder: Path) -> Path:
        needed = {
            _linux_name(name): functions for name, functions in {**self.imports, **self.delay_imports}.items()
        }
        return toolchain.build_shared_object(
            folder / _linux_name(self.name),
            self._text(),
            exports=self.stubs,
            imports=needed | (_LINUX_IMPORTS if self.source else {}),
            sections=self._gpu_code(".hip_fatbin"),
        )

    def _text(self) -> str:
        include = f'#include "{self.source}"\n' if self.source else ""
        return f'{include}const char MARKER[] = "{MARKER}";\n'

    def _gpu_code(self, section: str) -> dict[str, bytes]:
        if not (arch := self.gpu_architecture):
            return {}
        code = (toolchain.code_object(arch, f"{kernel}_kernel") for kernel in _GPU_KERNELS)
        return {section: toolchain.fat_binary(toolchain.offload_bundle({arch: data}) for data in code)}


HIP_RUNTIME = Library("amdhip64_7", "hip_runtime.c")


def libraries(variant: Variant) -> Iterator[Library]:
    hip = HIP_RUNTIME.name
    yield HIP_RUNTIME
    yield Library("amd_comgr0700", stubs=["amd_comgr_get_version"])
    yield Library("hiprtc0700", stubs=["hiprtcVersion"], imports={"amd_comgr0700": ["amd_comgr_get_version"]})
    yield Library("hiprtc-builtins0700", stubs=["__hipRTC_header"])

    yield Library("amdgpu-ep", "umbrella.c", delay_imports={hip: ["hipInit"]})
    yield Library("hip-backend", "backend.c")
    yield Library("hipgpu", "plugin.c", imports={hip: ["hipGetDeviceCount", "hipGetDevicePropertiesR0600"]})
    for arch in ("gfx11-generic", "gfx1201") if variant.generic_kernels else FAMILY:
        yield Library(
            f"custom_kernels_{arch}", "kernels.c", _GPU_KERNELS, {hip: ["hipInit"]}, gpu_architecture=arch
        )
    if variant.compiler_dll:
        yield Library("hip-compiler", stubs=["hip_compile"])
    if variant.hipdnn_backend:
        yield Library("hipdnn_backend", stubs=["hipdnnCreate"], imports={hip: ["hipInit"]})

    tensilelite = {"tensilelite-host": ["tensileLoadLibrary"]} if variant.tensilelite_host else {}
    yield Library(
        hipblaslt_name(variant), stubs=HIPBLASLT_FUNCTIONS, imports={hip: ["hipInit"], **tensilelite}
    )
    for name, functions in tensilelite.items():
        yield Library(name, stubs=functions)


def hipblaslt_name(variant: Variant) -> str:
    return "libhipblaslt" if variant.lib_prefix else "hipblaslt"


def _linux_name(name: str) -> str:
    return "libamdhip64.so.7" if name == HIP_RUNTIME.name else f"lib{name.removeprefix('lib')}.so"
