"""Which provider really ran the nodes, read from ONNX Runtime's profile."""

from __future__ import annotations

import json
import statistics
from pathlib import Path
from typing import Any

from .problems import Finding

# A plugin's name in the profile depends on how it was registered, so the others are listed instead.
_OTHER_PROVIDERS = ("CPUExecutionProvider", "DmlExecutionProvider")
_LEAST_SHARE = 0.5


def read_placement(profile: Path, *, warmed_up: bool = False) -> dict[str, Any]:
    """Count nodes and their time. With `warmed_up`, the first half of the runs is left out."""
    events = json.loads(profile.read_bytes().decode("utf-8", "replace"), strict=False)
    runs = sorted(event["ts"] for event in events if event.get("name") == "model_run")
    start = runs[len(runs) // 2] if warmed_up and runs else 0
    durations: dict[str, dict[str, list[int]]] = {}
    for event in events:
        details = event.get("args") or {}
        provider = details.get("provider")
        is_copy = details.get("op_name", "").startswith("Memcpy")
        if event.get("cat") == "Node" and provider and event["ts"] >= start and not is_copy:
            durations.setdefault(provider, {}).setdefault(event["name"], []).append(event["dur"])
    # Each node's median stands for all its runs, so that one pause of a busy machine does not count.
    times = {
        provider: sum(statistics.median_low(node) * len(node) for node in nodes.values())
        for provider, nodes in durations.items()
    }
    ours = [provider for provider in durations if provider not in _OTHER_PROVIDERS]
    return {
        "nodes": sum(len(durations[provider]) for provider in ours),
        "total_nodes": sum(map(len, durations.values())),
        "time_share": sum(times[provider] for provider in ours) / max(sum(times.values()), 1),
        "providers": {p: {"nodes": len(durations[p]), "microseconds": times[p]} for p in sorted(durations)},
    }


def describe_placement(placement: dict[str, Any]) -> str:
    return (
        f"{placement['nodes']} of {placement['total_nodes']} nodes on the provider, "
        f"{placement['time_share']:.0%} of node time"
    )


def check_placement(placement: dict[str, Any], provider: str, subject: str) -> list[Finding]:
    hint = "set HIPDNN_EP_STRICT=1, which makes the provider stop and say what it cannot compile"
    if not placement["nodes"]:
        message = f"{provider} is selected but ran no node of {subject}"
        return [Finding("provider-idle", "error", message, hint)]
    if placement["time_share"] < _LEAST_SHARE:
        message = f"most of {subject} runs elsewhere than on {provider}: {describe_placement(placement)}"
        return [Finding("provider-partial", "warning", message, hint)]
    return []
