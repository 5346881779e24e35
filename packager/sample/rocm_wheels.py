"""Stand-ins for ROCm's Python packages, cut from the HIP EP's stand-in payload."""

from pathlib import Path

from packager.sample.libraries import FAMILY
from packager.sample.payload import cached_payload
from packager.sample.wheels import write_wheel

_VERSION = "10.1.0a20260822"
_TAG = "py3-none-win_amd64"


def write_wheels(folder: Path, _python: str) -> None:
    payload = cached_payload()

    def wheel(name: str, package: str, *patterns: str) -> None:
        paths = sorted(path for pattern in patterns for path in payload.glob(pattern) if path.is_file())
        files = {f"{package}/{path.relative_to(payload).as_posix()}": path.read_bytes() for path in paths}
        write_wheel(folder, name, _VERSION, _TAG, files)

    wheel(
        "rocm_sdk_core",
        "_rocm_sdk_core",
        "bin/amdhip64*",
        "bin/amd_comgr*",
        "bin/hiprtc*",
        "lib/amdhip64.lib",
    )
    libraries = ("bin/hipblaslt.dll", "bin/tensilelite-host.dll", "bin/hipblaslt/library/*")
    wheel("rocm_sdk_libraries", "_rocm_sdk_libraries", *libraries)
    for arch in FAMILY:
        wheel(f"rocm_sdk_device_{arch}", "_rocm_sdk_libraries", f"bin/hipblaslt/library/{arch}/*")
