"""Asking each vendor's probe which GPUs the machine has."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from .facts import Release, is_library_name
from .libraries import files_matching, path_folders, python_folder, system_folder
from .probe import run_probe
from .problems import Finding
from .vendor import Gpu, GpuVendor, Survey


def survey_gpus(vendor: GpuVendor, release: Release, libraries: list[Path], timeout: float) -> Survey:
    """`libraries` are those that the provider has loaded, and then those that the release ships."""
    hint = release.provider.driver_hint
    listed = run_probe("hardware", timeout, vendor=vendor.label).result
    present = None if listed.get("gpus") is None else [Gpu(**gpu) for gpu in listed["gpus"]]
    source = listed.get("source", "")
    # Any other release does not use the runtime, and a stray copy of it says nothing.
    if not vendor.runtime or vendor.pci_id not in release.provider.pci_vendors:
        return Survey(vendor, source, present)
    patterns = [pattern for pattern in release.driver if vendor.is_runtime(pattern)]
    if sys.platform != "win32":
        patterns = [pattern for pattern in patterns if not pattern.lower().endswith(".dll")]
    runtime = _find_runtime(vendor, patterns, libraries)
    if not runtime and not (patterns and sys.platform == "win32"):
        runtime = vendor.system_runtime()
    if not runtime:
        failure = _missing_runtime(vendor, patterns[0], hint) if patterns else None
        return Survey(vendor, source, present, failure=failure)
    probe = run_probe("runtime", timeout, vendor=vendor.label, library=runtime)
    gpus = [Gpu(**gpu) for gpu in probe.result.get("gpus", ())]
    message = probe.failure.message if probe.failure else f"the {vendor.runtime} runtime finds no GPU"
    failure = None if gpus else Finding("driver-failed", "error", message, hint, path=runtime)
    return Survey(vendor, source, present, gpus, runtime, probe.result.get("version"), failure)


def _missing_runtime(vendor: GpuVendor, library: str, hint: str) -> Finding:
    supplier = "the graphics driver"
    if sys.platform != "win32" and vendor.linux_package:
        supplier = vendor.linux_package
        hint = f"install {supplier}; if it is installed, add its lib folder to LD_LIBRARY_PATH"
    message = f"{library}, which comes with {supplier}, is not on this machine"
    return Finding("driver-missing", "error", message, hint)


def _find_runtime(vendor: GpuVendor, patterns: list[str], libraries: list[Path]) -> str | None:
    # The one that the provider has loaded may be another package's, and not the driver's.
    if used := next((path for path in libraries if vendor.is_runtime(path.name)), None):
        return str(used)
    if sys.platform == "win32":
        folders = [python_folder(), system_folder(), *path_folders()]
    else:
        folders = path_folders(os.environ.get("LD_LIBRARY_PATH", ""))
    for folder in (*folders, *vendor.runtime_folders()):
        for pattern in patterns or ["*"]:
            names = files_matching(folder, pattern)
            if found := [p for p in names if is_library_name(p.name) and vendor.is_runtime(p.name)]:
                return str(found[-1])
    return None
