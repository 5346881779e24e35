"""Which GPU the provider will use, and whether it is one of the release's targets."""

from __future__ import annotations

import re
from typing import Any, Mapping

from .facts import Target
from .gpu_sources import OVERRIDE_VARIABLE, Gpu
from .libraries import UPDATE_DRIVER
from .problems import Finding

_VISIBILITY_VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def identify_gpus(
    targets: list[Target],
    from_hip: list[Gpu],
    hardware: tuple[str, list[Gpu] | None],
    environment: Mapping[str, str],
) -> dict[str, Any]:
    """Describe the GPUs that a program sees, in its order, and those hidden from it."""
    source, present = hardware
    # The HIP runtime has applied the variables already.
    visible = from_hip or _visible(present or [], environment, rocr=source != "adapters")
    hidden = [] if from_hip else [gpu for gpu in present or () if not any(gpu is seen for seen in visible)]
    variables = (*_VISIBILITY_VARIABLES, OVERRIDE_VARIABLE)
    return {
        "source": "hip" if from_hip else None if present is None else source,
        "devices": [_describe_gpu(gpu, targets) for gpu in visible],
        "hidden": [_describe_gpu(gpu, targets) for gpu in hidden],
        "driver": next((gpu.driver for gpu in present or () if gpu.driver), None),
        "variables": {name: environment[name] for name in variables if name in environment},
    }


def _visible(gpus: list[Gpu], environment: Mapping[str, str], rocr: bool) -> list[Gpu]:
    """Linux's ROCr layer chooses first, and HIP's numbers count within its choice."""
    if rocr:
        gpus = _chosen(gpus, environment.get("ROCR_VISIBLE_DEVICES"))
    return _chosen(gpus, environment.get("HIP_VISIBLE_DEVICES", environment.get("CUDA_VISIBLE_DEVICES")))


def _chosen(gpus: list[Gpu], choice: str | None) -> list[Gpu]:
    if choice is None:
        return gpus
    indexes = {str(index): index for index in range(len(gpus))}
    indexes.update({gpu.uuid.lower(): index for index, gpu in enumerate(gpus) if gpu.uuid})
    chosen: list[int] = []
    for word in choice.lower().split(","):
        index = indexes.get(word.strip())
        if index is None or index in chosen:
            break  # The runtime ignores all from the first entry that it cannot use.
        chosen.append(index)
    return [gpus[index] for index in chosen]


def _words(name: str) -> str:
    return " {} ".format(" ".join(re.findall(r"\w+", re.sub(r"\((tm|r)\)|\u2122|\u00ae", " ", name.lower()))))


def _describe_gpu(gpu: Gpu, targets: list[Target]) -> dict[str, Any]:
    named = [t for t in targets if any(_words(adapter) in _words(gpu.name) for adapter in t.adapters)]
    arch = gpu.arch or next((target.arch for target in named if target.arch), None)
    # Targets may share an architecture; the name then tells them apart.
    named = [target for target in named if target.arch in (arch, None)]
    matches = named or [target for target in targets if arch and target.arch == arch]
    possible = [] if named else [t for t in targets if not t.arch and arch in t.candidates]
    return {
        "name": gpu.name,
        "arch": arch,
        "targets": [target.name for target in matches],
        "possible_targets": [target.name for target in possible],
    }


def gpu_title(device: dict[str, Any]) -> str:
    return (
        f"{device['name']} ({device['arch']})"
        if device["arch"] not in (None, device["name"])
        else str(device["name"])
    )


def check_gpus(targets: list[Target], seen: dict[str, Any]) -> list[Finding]:
    findings = []
    variables = seen["variables"]
    if variables.get(OVERRIDE_VARIABLE):
        message = (
            f"{OVERRIDE_VARIABLE}={variables[OVERRIDE_VARIABLE]} disguises the GPU as another architecture"
        )
        hint = "unset it: kernels made for another GPU can hang or give wrong numbers"
        findings.append(Finding("gpu-overridden", "warning", message, hint))
    filters = ", ".join(f"{name}={variables[name]}" for name in _VISIBILITY_VARIABLES if name in variables)
    usable_is_hidden = any(device["targets"] for device in seen["hidden"]) and not any(
        device["targets"] for device in seen["devices"]
    )
    if filters and (usable_is_hidden or not seen["devices"]):
        hidden = ", ".join(map(gpu_title, seen["hidden"])) or "every GPU"
        findings.append(Finding("gpu-hidden", "error", f"{filters} hides {hidden}", "unset or correct it"))
    elif seen["source"] is None:
        findings.append(Finding("gpu-unknown", "warning", "no GPU could be identified", UPDATE_DRIVER))
    elif not seen["devices"]:
        findings.append(Finding("gpu-missing", "error", "this machine shows no AMD GPU", UPDATE_DRIVER))
    elif targets:
        findings += _check_first_gpu(targets, seen["devices"])
    return findings


def _check_first_gpu(targets: list[Target], devices: list[dict[str, Any]]) -> list[Finding]:
    first, title = devices[0], gpu_title(devices[0])
    if first["targets"]:
        return []
    supported = ", ".join(
        f"{t.label} ({t.arch})" if t.arch not in (None, t.label) else t.label for t in targets
    )
    hint = f"this release is for {supported}"
    if first["possible_targets"]:
        message = (
            f"{title} may be {' or '.join(first['possible_targets'])}, whose architecture is unconfirmed"
        )
        return [Finding("target-unresolved", "warning", message, "ask the release's owner about this GPU")]
    for index, device in enumerate(devices):
        if device["targets"]:
            message = f"the first GPU, {title}, is not a target, but {gpu_title(device)} is"
            return [
                Finding("gpu-order", "warning", message, f"choose it, as with HIP_VISIBLE_DEVICES={index}")
            ]
    # A name says nothing without a model number, or without names to compare it with.
    if not first["arch"] and not (re.search(r"\d{3}", title) and any(target.adapters for target in targets)):
        return [Finding("gpu-unknown", "warning", f"the architecture of {title} is unknown", hint)]
    return [Finding("gpu-unsupported", "error", f"{title} is not a target", hint)]
