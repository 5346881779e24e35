"""--doctor: every check in turn. This process loads no native code, so it survives whatever they meet."""

from __future__ import annotations

import ctypes.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from .child import THIS_SCRIPT
from .facts import Release, canonical_name
from .genai_config import check_model_files, check_parts, check_selection, explain_crash, read_model_config
from .generation import check_agreement, check_predictions, measure_agreement
from .gpu import check_gpus, identify_gpus
from .gpu_sources import Gpu, list_hardware
from .graph import check_numbers
from .installation import (
    REINSTALL,
    check_helpers,
    check_import_libraries,
    check_wheels,
    find_installed,
    installed_packages,
    release_wheels,
)
from .libraries import (
    HIP_RUNTIME,
    UPDATE_DRIVER,
    LibraryCheck,
    check_loaded,
    files_matching,
    path_folders,
    python_folder,
    relevant_libraries,
    system_folder,
)
from .placement import check_placement
from .probe import Probe, run_probe
from .problems import Finding, LauncherError, has_errors
from .system import (
    check_location,
    check_packages,
    check_python,
    check_variables,
    describe_system,
    long_paths_enabled,
    system_code_page,
)

# Failures that add nothing once the library at fault has been named.
_SYMPTOMS = ("load-failed", "run-failed", "provider-no-device")
_LIBRARY_NAME = re.compile(r"\.(dll|pyd|so(\.\d+)*)$", re.IGNORECASE)


class Doctor:
    """Gathers `findings` and what it `observed`. A section that could not be checked stays None."""

    def __init__(self, release: Release, timeout: float) -> None:
        self.findings: list[Finding] = []
        self.observed: dict[str, Any] = {
            "release": {"version": release.version, "sample": release.sample},
            "system": describe_system(),
            **dict.fromkeys(("wheels", "gpu", "libraries", "graph", "model")),
        }
        self._release, self._timeout = release, timeout
        self._installed = find_installed()
        self._ours = release_wheels(release, self._installed)
        self._packages = installed_packages(self._ours)
        self._files = [found.root / path for found in self._ours.values() for path in found.record]
        self._shipped = [path for path in self._files if _LIBRARY_NAME.search(path.name)]
        self._folder = self._packages.get(release.provider.package)

    def examine(self, model: Path | None, compare_cpu: bool) -> None:
        if self._release.sample:
            message = "this is the sample release: its provider is a stand-in that computes on the CPU"
            self.findings.append(Finding("sample-release", "note", message))
        works = self._check_installation() and self._check_provider()
        self._check_gpu()
        if model is not None:
            self._check_model(model.absolute(), works, compare_cpu)

    def _check_installation(self) -> bool:
        """Returns whether there is a provider to try."""
        release = self._release
        wrong_python = check_python(release, self.observed["system"]["platform"])
        self.findings += wrong_python
        self.findings += check_wheels(release, self._installed, THIS_SCRIPT.parent)
        self.findings += check_packages(self._packages)
        versions = {name: found.version for name, found in self._ours.items()}
        self.observed["wheels"] = [
            {
                "name": wheel.name,
                "version": wheel.version,
                "installed": versions.get(canonical_name(wheel.name)),
            }
            for wheel in release.wheels
        ]
        if self._folder is None and not has_errors(self.findings):
            message = f"no wheel of this release holds the provider's package, {release.provider.package}"
            self.findings.append(
                Finding("wheel-missing", "error", message, "report it to the release's owner")
            )
        if self._folder is None or wrong_python:
            return False
        self.findings += check_variables(release, self._folder / release.provider.library)
        self.findings += check_helpers(release, self._installed)
        if sys.platform == "win32":
            self.findings += check_location(
                self._folder.parent, self._files, long_paths_enabled(), system_code_page()
            )
            self.findings += check_import_libraries(release, self._ours, self._folder)
        return True

    def _find_hip_runtime(self) -> str | None:
        patterns = [p for p in self._release.driver if HIP_RUNTIME in p.lower()]
        # The one that the provider has loaded may be another package's, and not the driver's.
        for path in (*map(Path, self.observed["libraries"] or ()), *self._shipped):
            if HIP_RUNTIME in path.name.lower():
                return str(path)
        if sys.platform == "win32":
            folders = [python_folder(), system_folder(), *path_folders()]
        else:
            entries = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), "/opt/rocm/lib"]
            folders = [Path(entry) for entry in entries if entry]
        for folder in folders:
            for pattern in patterns or [f"*{HIP_RUNTIME}*"]:
                if found := [p for p in files_matching(folder, pattern) if _LIBRARY_NAME.search(p.name)]:
                    return str(found[-1])
        if patterns and sys.platform == "win32":
            message = f"{patterns[0]}, which comes with the graphics driver, is not on this machine"
            self.findings.append(Finding("driver-missing", "error", message, UPDATE_DRIVER))
            return None
        return ctypes.util.find_library(HIP_RUNTIME)

    def _check_gpu(self) -> None:
        runtime = self._find_hip_runtime()
        probe = run_probe("hip", min(self._timeout, 60), library=runtime) if runtime else None
        answer = probe.result if probe else {}
        from_hip = [Gpu(**gpu) for gpu in answer.get("gpus", ())]
        seen = identify_gpus(self._release.targets, from_hip, list_hardware(), os.environ)
        self.observed["gpu"] = {**seen, "hip_runtime": runtime, "hip_version": answer.get("version")}
        findings = check_gpus(self._release.targets, seen)
        if probe and not from_hip and not any(finding.code == "gpu-hidden" for finding in findings):
            message = probe.failure.message if probe.failure else "the HIP runtime finds no GPU"
            findings.append(Finding("driver-failed", "error", message, UPDATE_DRIVER, path=runtime))
        self.findings += findings

    def _check_provider(self) -> bool:
        """Run the built-in graph as a user's program would. Returns whether it ran."""
        name = self._release.provider.name
        probe = self._probe("graph", model=None, compare=True, imports=sorted(self._packages))
        causes = self._check_libraries(probe)
        self.findings += causes
        if probe.failure:
            if not (causes and probe.failure.code in _SYMPTOMS):
                self.findings.append(probe.failure)
            return False
        self.observed["graph"] = probe.result
        self.findings += check_placement(probe.result["placement"], name, "a small test graph")
        self.findings += check_numbers(probe.result["outputs"], name, "a small test graph")
        return True

    def _check_libraries(self, run: Probe) -> list[Finding]:
        """Follow the import tables; if the `run` failed, also let Windows try each library by itself."""
        if sys.platform != "win32" or self._folder is None:
            return []
        folders = sorted({path.parent for path in self._shipped if path.parent.is_dir()})
        on_path = path_folders()
        folders += [f for f in path_folders(run.path) if f not in (*on_path, *folders) and f.is_dir()]
        # What did load is not missing, wherever it lies: a Python from the Store is far from its DLL.
        used = dict.fromkeys(Path(path).parent for path in run.loaded)
        search = [python_folder(), *folders, system_folder(), *on_path, *used]
        check = LibraryCheck(self._release, search, system_folder())
        wanted = (self._release.provider.library.lower(), "onnxruntime.dll", "onnxruntime-genai.dll")
        for path in self._shipped:
            if (path.name.lower() in wanted or path.suffix == ".pyd") and path.is_file():
                check.follow(path)
        if check.findings or not run.failure:
            return check.findings
        libraries = [str(p) for p in check.reached if p in self._shipped or self._release.from_driver(p.name)]
        probe = run_probe("load", self._timeout, libraries=libraries, folders=[str(f) for f in folders])
        for library, reason in list(probe.result.items())[:1]:  # The later ones may only depend on it.
            check.follow(Path(library), failed="WinError 127" in reason)
            hint = UPDATE_DRIVER if self._release.from_driver(Path(library).name) else REINSTALL
            return check.findings or [Finding("load-failed", "error", reason, hint, path=library)]
        return []

    def _check_model(self, model: Path, provider_works: bool, compare_cpu: bool) -> None:
        provider = self._release.provider
        try:
            config = read_model_config(model)
        except LauncherError as error:
            self.findings.append(error.finding)
            return
        findings = (
            check_selection(config, provider) + check_parts(config, provider) + check_model_files(config)
        )
        self.findings += findings
        if has_errors(findings) or not provider_works:
            return
        folder = str(config.path.parent)
        probe = self._probe("model", model=folder)
        if failure := probe.failure:
            crashed = failure.code == "run-crashed"
            self.findings.append(explain_crash(config, provider, failure) if crashed else failure)
            return
        placement, predictions = probe.result["placement"], probe.result["predictions"]
        self.findings += check_predictions(predictions, provider.name)
        self.observed["model"] = {
            "path": folder,
            "device": probe.result["device"],
            "placement": placement,
            "agreement": self._compare_model(folder, predictions) if compare_cpu else None,
        }
        if "decoder" in placement:
            self.findings += check_placement(placement["decoder"], provider.name, "the decoder")
        else:
            message = "no profile can be told to be the decoder's, so nothing shows where it ran"
            self.findings.append(
                Finding("placement-unknown", "error", message, "give each part its own session_options")
            )

    def _compare_model(self, folder: str, predictions: list[dict[str, Any]]) -> dict[str, Any] | None:
        probe = run_probe("cpu", self._timeout, model=folder, tokens=[step["token"] for step in predictions])
        if probe.failure or not all(step["best"] for step in probe.result["predictions"]):
            reason = probe.failure.message if probe.failure else "on the CPU it gives NaN"
            message = f"the model's numbers are unchecked: {reason}"
            self.findings.append(Finding("cpu-unable", "note", message))
            return None
        agreement = measure_agreement(predictions, probe.result["predictions"])
        self.findings += check_agreement(agreement, self._release.provider.name)
        return agreement

    def _probe(self, kind: str, **request: object) -> Probe:
        """Run a probe that loads the provider, and note where its libraries came from."""
        probe = run_probe(kind, self._timeout, **request)
        known = self.observed["libraries"] or []
        new = [
            path
            for path in relevant_libraries(self._release, probe.loaded, self._shipped)
            if path not in known
        ]
        self.observed["libraries"] = known + new
        self.findings += check_loaded(new, self._shipped)
        return probe
