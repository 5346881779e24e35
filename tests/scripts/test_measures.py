import json
import os
import sys

import numpy
import onnx
import pytest

from packager.bundled import bundled_folder
from tests.support.launcher import edit_config, run_python
from verify import metrics
from verify.launcher.child import run_child
from verify.launcher.graph import compare_values
from verify.launcher.placement import check_placement, read_placement

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("actual", "expected", "matches"),
    [
        ([1.001, 0.0001], [1.0, 0.0], True),
        ([1.1, 0.0], [1.0, 0.0], False),
        ([NAN, 1.0], [1.0, 1.0], False),
        ([NAN, -INF, 1.0], [NAN, -INF, 1.0], True),
        ([1.0], [INF], False),
        ([1.0], [1.0, 1.0], False),
        ([1000], [1001], False),
        ([], [], True),
    ],
)
def test_numbers_against_the_cpu(actual, expected, matches):
    result = compare_values(numpy.array(actual), numpy.array(expected))
    assert result["matches"] is matches
    json.dumps(result, allow_nan=False)


def test_placement_leaves_out_the_warm_up_copies_and_pauses(tmp_path):
    def node(name, provider, start, duration):
        details = {"provider": provider, "op_name": name}
        return {"cat": "Node", "name": name, "ts": start, "dur": duration, "args": details}

    events = [
        {"name": "model_run", "ts": 0},
        {"name": "model_run", "ts": 1000},
        node("Fused", "plugin", 1, 900),
    ]
    events += [node("Fused", "plugin", 1001, 10), node("MemcpyToHost", "plugin", 1002, 500)]
    events += [node("Add", "CPUExecutionProvider", 1003, 10), node("Mul", "DmlExecutionProvider", 1004, 10)]
    events += [node("Add", "CPUExecutionProvider", 1005, duration) for duration in (10, 4000)]
    profile = tmp_path / "profile.json"
    profile.write_text(json.dumps(events), encoding="utf-8")
    placement = read_placement(profile, warmed_up=True)
    assert (placement["nodes"], placement["total_nodes"], placement["time_share"]) == (1, 3, 0.2)
    assert [finding.code for finding in check_placement(placement, "EP", "it")] == ["provider-partial"]


def test_parts_that_inherit_keep_their_own_counts(models):
    code = (
        "import json, sys; from verify.launcher.generation import profile_model; "
        "print(json.dumps(profile_model(sys.argv[1], str)['placement']))"
    )

    def counts(name):
        (models / name).mkdir()
        root = {"PYTHONPATH": str(bundled_folder("verify").parent)}
        result = run_python("-c", code, models / "tiny-vlm-gemma3", cwd=models / name, env=root)
        return {part: found["total_nodes"] for part, found in json.loads(result.stdout).items()}

    # ORT names a profile after the millisecond in which its session starts. Unlike real parts, these tiny
    # ones can load within one, so give each something to read.
    for path in (models / "tiny-vlm-gemma3").glob("*.onnx"):
        part = onnx.load(path)
        part.doc_string = "x" * 30_000_000
        onnx.save(part, path)
    separate = counts("separate")
    edit_config(
        models / "tiny-vlm-gemma3",
        lambda c: [c["model"][p].pop("session_options") for p in ("vision", "embedding")],
    )
    assert counts("inherited") == separate
    assert len(set(separate.values())) == 3


def test_a_helper_that_keeps_the_pipe_does_not_hold_up_its_parent(tmp_path):
    flag = tmp_path / "running"
    flag.touch()
    helper = "\n".join(
        [
            "import os, time",
            f"for _ in range(600): os.path.exists({str(flag)!r}) and time.sleep(0.1)",
            "print('late')",
        ]
    )
    code = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {helper!r}]); print('done')"
    status, output = run_child([sys.executable, "-c", code], os.environ, timeout=60)
    flag.unlink()
    assert (status, output.split()) == (0, [b"done"])


def test_statistics():
    assert metrics.Stats.of([4, 1, 3, 2, 5]) == metrics.Stats(3, pytest.approx(2.5**0.5), 3, 5, 5, 1, 5)
