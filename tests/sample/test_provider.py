"""The stand-in EP in real ORT and OGA processes."""

import json
import shutil
import subprocess

import pytest

from packager.sample.payload import Variant

CPU, AMDGPU = "CPUExecutionProvider", "AMDGPUExecutionProvider"


def generate(host, folder, models, provider, pattern="tiny-*", **variables):
    env = {"AMDGPU_EP_PATH": host.path(folder / host.library("amdgpu-ep")), **variables}
    arguments = (models / "image.png", provider, *models.glob(pattern))
    return host.json("generate.py", *arguments, cwd=folder.parent, env=env)


def run_plain(host, folder, models, library="amdgpu-ep", **options):
    return host.run(
        "run_plain.py", folder / host.library(library), models / "plain.onnx", cwd=folder.parent, **options
    )


@pytest.fixture
def copy_bin(tmp_path):
    """Copies the libraries under an awkward path. On Windows the driver supplies the HIP runtime."""

    def copy(host, **options):
        driver = shutil.ignore_patterns("amdhip64_7.dll") if host.wine else None
        return shutil.copytree(
            host.payload(**options) / "bin", tmp_path / "José's folder" / "bin", ignore=driver
        )

    return copy


def test_every_model_generates_on_it_what_the_cpu_does(host, models, copy_bin):
    folder = copy_bin(host)
    on_cpu, on_stand_in = (generate(host, folder, models, provider) for provider in ("cpu", "AMDGPU"))

    assert len(on_stand_in) == 4
    for name, result in on_stand_in.items():
        assert (result["device"], result["text"]) == ("AMDGPU", on_cpu[name]["text"])
        assert result["nodes"][AMDGPU] > result["nodes"][CPU] > 0
        assert set(on_cpu[name]["nodes"]) == {CPU}


@pytest.mark.wine
@pytest.mark.slow
def test_the_models_load_in_the_oldest_supported_oga(windows_with_directml, models, tmp_path):
    results = generate(windows_with_directml, tmp_path / "absent", models, "cpu")
    assert [result["text"].isalpha() for result in results.values()] == [True] * 4


def test_the_plugin_registers_directly_runs_the_plain_model_and_says_what_it_is(host, models, copy_bin):
    result = run_plain(host, copy_bin(host), models, "hipgpu")
    answer = json.loads(result.stdout)
    assert answer["error"] < 1e-4
    assert "stand-in" in answer["vendor"]
    log = result.stderr.replace("\0", "")
    assert f"not AMD's EP. It runs {host.library('custom_kernels_gfx1151')} on the CPU" in log


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("hip-backend", "cannot load {}"),
        ("hipgpu", "cannot load {}"),
        ("custom_kernels_gfx1151", "no kernels for gfx1151: cannot load {}"),
    ],
)
def test_a_missing_link_is_named(native, models, copy_bin, removed, message):
    folder = copy_bin(native)
    (folder / native.library(removed)).unlink()
    result = run_plain(native, folder, models)
    assert result.returncode == 1
    assert message.format(native.library(removed)) in result.stderr


@pytest.mark.wine
def test_a_missing_dll_is_named_with_the_loaders_error(windows, models, copy_bin):
    folder = copy_bin(windows)
    (folder / "hipgpu.dll").unlink()
    message = "cannot load hipgpu.dll or a library that it needs: error 126"
    assert message in run_plain(windows, folder, models).stderr


@pytest.mark.wine
def test_a_missing_driver_is_named(windows, models, copy_bin):
    result = run_plain(windows, copy_bin(windows), models, driver=False)
    assert "cannot load amdhip64_7.dll, which the graphics driver supplies: error 126" in result.stderr


@pytest.mark.parametrize(
    ("gpu", "status", "message"),
    [
        ("gfx1103:xnack-", 0, "custom_kernels_gfx11-generic"),
        ("gfx1030", 1, "no kernels for gfx1030"),
        ("none", 1, "the EP lists no device"),
    ],
)
def test_generic_kernels_serve_their_family_only(native, models, copy_bin, gpu, status, message):
    folder = copy_bin(native, variant=Variant(generic_kernels=True))
    result = run_plain(native, folder, models, env={"PACKAGER_SAMPLE_GPUS": gpu})
    assert result.returncode == status
    assert message in result.stderr.replace("\0", "")


def test_idle_is_still_reported_as_amdgpu(native, models, copy_bin):
    (result,) = generate(
        native, copy_bin(native), models, "AMDGPU", "tiny-text", PACKAGER_SAMPLE_FAULT="idle"
    ).values()
    assert (result["device"], set(result["nodes"])) == ("AMDGPU", {CPU})


def test_slow_spends_a_millisecond_a_node(native, models, copy_bin):
    (result,) = generate(
        native, copy_bin(native), models, "AMDGPU", "tiny-text", PACKAGER_SAMPLE_FAULT="slow"
    ).values()
    assert result["microseconds"][AMDGPU] >= 1000 * result["nodes"][AMDGPU] > 0


def test_wrong_numbers_come_with_no_error(native, models, copy_bin):
    result = run_plain(native, copy_bin(native), models, env={"PACKAGER_SAMPLE_FAULT": "wrong-numbers"})
    assert json.loads(result.stdout)["error"] > 0.1


def test_crash_ends_the_process_in_a_run(host, models, copy_bin):
    result = run_plain(host, copy_bin(host), models, env={"PACKAGER_SAMPLE_FAULT": "crash"})
    assert result.returncode not in (0, 1)
    assert "running" in result.stderr


def test_hang_never_finishes_a_run(native, models, copy_bin):
    with pytest.raises(subprocess.TimeoutExpired):
        run_plain(native, copy_bin(native), models, env={"PACKAGER_SAMPLE_FAULT": "hang"}, timeout=2)


def test_an_unknown_fault_is_refused(native, models, copy_bin):
    result = run_plain(native, copy_bin(native), models, env={"PACKAGER_SAMPLE_FAULT": "lazy"})
    assert "PACKAGER_SAMPLE_FAULT is `lazy`; use idle" in result.stderr
