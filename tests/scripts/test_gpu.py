"""GPU identification, on text written in the formats of PowerShell, rocminfo and sysfs."""

import json

import pytest

from tests.support.launcher import release_facts
from verify.launcher.gpu import check_gpus, identify_gpus
from verify.launcher.gpu_sources import Gpu, parse_adapters, parse_rocminfo, read_sysfs

TARGETS = release_facts().targets
AGENT = """*******
Agent {0}                  
*******
  Name:                    {1}                  
  Uuid:                    {3}-{0}f
  Marketing Name:          {2}
  Vendor Name:             AMD
  Device Type:             {3}
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx11-generic
"""  # noqa: W291
ROCMINFO = "ROCk module is loaded\n" + "".join(
    AGENT.format(number, *agent)
    for number, agent in enumerate(
        [
            ("AMD Ryzen", "AMD Ryzen w/ Radeon 8060S", "CPU"),
            ("gfx1100", "Radeon RX 7900", "GPU"),
            ("gfx1151", "", "GPU"),
        ],
        1,
    )
)


def judge(hardware, environment=None, from_hip=()):
    seen = identify_gpus(TARGETS, list(from_hip), hardware, environment or {})
    return seen, [finding.code for finding in check_gpus(TARGETS, seen)]


@pytest.mark.parametrize(
    ("names", "archs", "codes"),
    [
        (["AMD Radeon(TM) 8060S Graphics"], ["gfx1151"], []),
        (["Microsoft Remote Display Adapter", "AMD RADEON\u2122 860M"], ["gfx1152"], []),
        (["AMD Radeon 780M Graphics"], [None], ["gpu-unsupported"]),
        (["AMD Radeon 860MX"], [None], ["gpu-unsupported"]),
        (["AMD Radeon(TM) Graphics"], [None], ["gpu-unknown"]),
        (["NVIDIA GeForce RTX 4060"], [], ["gpu-missing"]),
        ([], [], ["gpu-unknown"]),
    ],
)
def test_adapter_names(names, archs, codes):
    adapters = [{"Name": name, "DriverVersion": "32.0.1"} for name in names]
    answer = json.dumps(adapters[0] if len(adapters) == 1 else adapters) if adapters else ""
    seen, found = judge(("adapters", parse_adapters(answer)))
    assert ([device["arch"] for device in seen["devices"]], found) == (archs, codes)
    assert seen["driver"] == ("32.0.1" if archs else None)


@pytest.mark.parametrize(
    ("environment", "archs", "codes"),
    [
        ({}, ["gfx1100", "gfx1151"], ["gpu-order"]),
        ({"HIP_VISIBLE_DEVICES": "1"}, ["gfx1151"], []),
        ({"CUDA_VISIBLE_DEVICES": "1, 7, 0"}, ["gfx1151"], []),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"}, ["gfx1151"], []),
        ({"ROCR_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "0"}, ["gfx1151"], []),
        ({"ROCR_VISIBLE_DEVICES": "GPU-3f"}, ["gfx1151"], []),
        ({"ROCR_VISIBLE_DEVICES": "0"}, ["gfx1100"], ["gpu-hidden"]),
        ({"HIP_VISIBLE_DEVICES": "-1"}, [], ["gpu-hidden"]),
        ({"HSA_OVERRIDE_GFX_VERSION": "11.5.1"}, ["gfx1100", "gfx1151"], ["gpu-overridden", "gpu-order"]),
    ],
)
def test_rocminfo_with_the_variables(environment, archs, codes):
    seen, found = judge(("rocminfo", parse_rocminfo(ROCMINFO)), environment)
    assert ([device["arch"] for device in seen["devices"]], found) == (archs, codes)
    assert seen["variables"] == environment


def test_sysfs_in_node_order(tmp_path):
    for node, version in {0: 0, 2: 90010, 10: 110501}.items():
        (tmp_path / str(node)).mkdir()
        (tmp_path / str(node) / "properties").write_text(
            f"simd_count 8\ngfx_target_version {version}\n", "ascii"
        )
    assert [gpu.arch for gpu in read_sysfs(tmp_path)] == ["gfx90a", "gfx1151"]
    assert read_sysfs(tmp_path / "absent") is None


@pytest.mark.parametrize(
    ("gpu", "targets", "possible", "codes"),
    [
        (Gpu("AMD Radeon 860M", "gfx1152"), ["krackan"], [], []),
        (Gpu("AMD Radeon Graphics", "gfx1152"), ["krackan"], ["next"], []),
        (Gpu("AMD Radeon Graphics", "gfx1153"), [], ["next"], ["target-unresolved"]),
        (Gpu("AMD Radeon 8060S", "gfx1103"), [], [], ["gpu-unsupported"]),
    ],
)
def test_the_hip_runtime_outranks_names(gpu, targets, possible, codes):
    seen, found = judge(("adapters", [Gpu("AMD Radeon 8060S")]), from_hip=[gpu])
    (device,) = seen["devices"]
    assert (seen["source"], device["targets"], device["possible_targets"], found) == (
        "hip",
        targets,
        possible,
        codes,
    )
