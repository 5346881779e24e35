"""The ways to ask a machine which AMD GPUs it has."""

from __future__ import annotations

import ctypes
import json
import os
import re
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Mapping

from .child import run_child

OVERRIDE_VARIABLE = "HSA_OVERRIDE_GFX_VERSION"
KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_ARCH_NAME = r"gfx[0-9]{1,2}[0-9a-f]{2}"
_ADAPTER_QUERY = (
    "[Console]::OutputEncoding = [Text.Encoding]::UTF8; Get-CimInstance Win32_VideoController | "
    "Select-Object Name, DriverVersion, AdapterCompatibility | ConvertTo-Json"
)


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: str | None = None
    uuid: str | None = None
    driver: str | None = None


def query_hip(library: str) -> dict[str, Any]:
    """Ask the HIP runtime. It may crash or hang, so this runs in a probe."""
    hip = ctypes.CDLL(library)
    count, version = ctypes.c_int(0), ctypes.c_int(0)
    status = hip.hipGetDeviceCount(ctypes.byref(count))
    if hasattr(hip, "hipRuntimeGetVersion"):
        hip.hipRuntimeGetVersion(ctypes.byref(version))
    describe = getattr(hip, "hipGetDevicePropertiesR0600", None) or hip.hipGetDeviceProperties
    gpus = []
    for index in range(0 if status else count.value):
        # The structure differs between versions, but starts with the name and holds the architecture.
        properties = ctypes.create_string_buffer(16384)
        if describe(properties, index):
            raise RuntimeError(f"the HIP runtime cannot describe device {index}")
        arch = re.search(_ARCH_NAME, properties.raw[256:].decode("latin-1"))
        gpus.append(asdict(Gpu(properties.value.decode("utf-8", "replace"), arch[0] if arch else None)))
    return {"status": status, "version": version.value or None, "gpus": gpus}


def _tool_output(command: list[str], environment: Mapping[str, str]) -> str:
    """What a tool prints; nothing if it is absent or fails."""
    program = shutil.which(command[0])
    if not program:
        return ""
    try:
        status, output = run_child([program, *command[1:]], environment, timeout=30)
    except OSError:
        return ""
    return output.decode("utf-8-sig", "replace") if status == 0 else ""


def parse_adapters(output: str) -> list[Gpu] | None:
    """The AMD adapters in PowerShell's answer; None if there is no answer."""
    try:
        answer = json.loads(output)
    except ValueError:
        return None
    adapters = [item for item in (answer if isinstance(answer, list) else [answer]) if isinstance(item, dict)]
    gpus = [
        Gpu(str(adapter.get("Name")), driver=adapter.get("DriverVersion"))
        for adapter in adapters
        if re.search(
            r"\bAMD\b|Radeon|Advanced Micro", f"{adapter.get('Name')} {adapter.get('AdapterCompatibility')}"
        )
    ]
    return gpus if adapters else None


def parse_rocminfo(output: str) -> list[Gpu] | None:
    agents = re.split(r"^Agent \d+\s*$", output, flags=re.MULTILINE)[1:]
    gpus = []
    for agent in agents:
        # The first of each field is the agent's own; its pools and ISAs repeat some.
        fields = dict(reversed(re.findall(r"^ *([A-Za-z ]+): +(.*?)\s*$", agent, re.MULTILINE)))
        arch = re.match(_ARCH_NAME, fields.get("Name", ""))
        if arch and fields.get("Device Type") == "GPU":
            gpus.append(Gpu(fields.get("Marketing Name") or arch[0], arch[0], fields.get("Uuid")))
    return gpus if agents else None


def read_sysfs(nodes: Path) -> list[Gpu] | None:
    files = sorted(nodes.glob("[0-9]*/properties"), key=lambda path: int(path.parent.name))
    gpus = []
    for file in files:
        try:
            fields = dict(re.findall(r"^(\w+) (\d+)$", file.read_text(encoding="ascii"), re.MULTILINE))
        except (OSError, ValueError):
            continue  # A container may see the node of a GPU that it was not given.
        if version := int(fields.get("gfx_target_version", 0)):
            arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            gpus.append(Gpu(arch, arch, f"GPU-{int(fields.get('unique_id', 0)):016x}"))
    return gpus if files else None


def list_hardware() -> tuple[str, list[Gpu] | None]:
    """The source's name and every AMD GPU in it, whatever the variables hide or disguise."""
    if sys.platform == "win32":
        command = ["powershell", "-NoProfile", "-NonInteractive", "-Command", _ADAPTER_QUERY]
        return "adapters", parse_adapters(_tool_output(command, os.environ))
    plain = {
        name: value
        for name, value in os.environ.items()
        if name != OVERRIDE_VARIABLE and not name.endswith("_VISIBLE_DEVICES")
    }
    gpus = parse_rocminfo(_tool_output(["rocminfo"], plain))
    return ("rocminfo", gpus) if gpus else ("sysfs", read_sysfs(KFD_NODES) or gpus)
