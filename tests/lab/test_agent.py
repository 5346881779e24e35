"""The agent's own decisions, and what it does when the controller goes away."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

from packager.bundled import bundled_folder
from packager.lab.hosts import Host
from packager.lab.job import Job, LargeFile, open_release
from packager.lab.suite import named_suite
from tests.support.lab import SHA256, processes_under
from tests.support.sshd import wait_until
from verify.agent.diagnosis import Diagnosis
from verify.agent.housekeeping import prune_host, remove_folder
from verify.agent.job import Input
from verify.agent.machine import choose_target
from verify.agent.models import make_view, model_names, read_model
from verify.agent.processes import ProcessTree
from verify.agent.session import Session, Step, StepError, check_exit
from verify.agent.trials import judge_agreement, judge_placement

TARGETS = [{"name": "halo"}, {"name": "krackan"}, {"name": "gpt2"}]
PROVIDER = {"name": "AMDGPU", "options": {"profile": "hip"}}


def gpu(*targets, possible=()):
    return {"name": "Radeon", "arch": "gfx1152", "targets": list(targets), "possible_targets": list(possible)}


def failure(function, *args):
    with pytest.raises(StepError) as error:
        function(*args)
    return error.value


def test_targets_that_share_an_architecture_must_be_told_apart():
    shared = [gpu("krackan", possible=["gpt2"])]
    assert failure(choose_target, TARGETS, None, shared).code == "target-ambiguous"
    assert [choose_target(TARGETS, name, shared) for name in ("krackan", "gpt2")] == ["krackan", "gpt2"]
    assert failure(choose_target, TARGETS, "gpt2", [gpu("krackan")]).code == "gpu-wrong"


def test_only_the_first_gpu_counts():
    assert "HIP_VISIBLE_DEVICES=1" in failure(choose_target, TARGETS, "halo", [gpu(), gpu("halo")]).hint
    assert failure(choose_target, TARGETS, "halo", []).code == "gpu-wrong"
    assert choose_target(TARGETS, None, []) is None


def test_placement_is_judged_by_time_not_by_node_count():
    fused = {"nodes": 1, "total_nodes": 9, "time_share": 0.9, "providers": {"MorphiZenEP": {}}}
    assert "MorphiZenEP" in judge_placement(fused, 0.5)
    assert failure(judge_placement, fused | {"nodes": 8, "time_share": 0.4}, 0.5).code == "provider-partial"


def test_a_model_that_the_cpu_cannot_run_is_not_applicable():
    diagnosis = Diagnosis({"model": {"agreement": None}}, [{"code": "cpu-unable", "message": "no kernel"}])
    assert failure(judge_agreement, diagnosis, 0.6).status == "not applicable"


@pytest.mark.parametrize(
    ("status", "code"),
    [(-11, "run-crashed"), (139, "run-crashed"), (0xC0000005, "run-crashed"), (2, "run-failed")],
)
def test_a_crash_is_told_from_an_error(status, code):
    assert failure(check_exit, "script", status, "", "error: no").code == code


def test_a_program_that_hangs_is_ended_with_what_it_started(tmp_path, monkeypatch):
    (tmp_path / "child.py").write_text("import time; open('begun', 'w').close(); time.sleep(600)")
    parent = "import subprocess, sys; print('starting', flush=True); subprocess.run(sys.argv[1:])"
    wait = ProcessTree.wait

    def wait_once_begun(tree, seconds):
        wait_until((tmp_path / "begun").exists)
        return wait(tree, seconds)

    monkeypatch.setattr(ProcessTree, "wait", wait_once_begun)
    session, step = Session(SimpleNamespace(folder=tmp_path)), Step({}, limit=0.1)
    command = [sys.executable, "-c", parent, sys.executable, tmp_path / "child.py"]
    assert failure(session.run, step, command).code == "run-hung"
    assert step.log.endswith("\nstarting\n")
    wait_until(lambda: not processes_under(tmp_path))


def test_models_with_one_folder_name_get_their_parents():
    assert model_names(["a/phi/int4", "a/llama/int4", "a/gemma/"]) == ["phi/int4", "llama/int4", "gemma"]


def test_weights_are_linked_and_the_configuration_is_not(models, tmp_path):
    original = shutil.copytree(models / "tiny-text-external", tmp_path / "model")
    make_view(read_model("m", str(original)), tmp_path / "view", PROVIDER)
    shared = {path.name for path in original.iterdir() if path.samefile(tmp_path / "view" / path.name)}
    assert shared == {"model.onnx", "model.onnx.data"}


@pytest.mark.parametrize("name", ["tiny-text-external", "tiny-vlm-gemma3"])
def test_a_model_on_another_drive_runs_through_a_folder_link(models, tmp_path, monkeypatch, name):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    view, before = tmp_path / "view", sorted((models / name).iterdir())
    assert make_view(read_model(name, str(models / name)), view, PROVIDER) == "a folder link"
    assert not list(view.glob("*.onnx*"))
    text = ["benchmark_e2e.py", "-i", view, "-g", "2", "-r", "1"]
    script, *arguments = (
        ["vlm_benchmark.py", "-m", view, "-i", models / "image.png", "-n", "1"] if "vlm" in name else text
    )
    command = [sys.executable, "-B", bundled_folder("verify") / script, *arguments, "-w", "0", "-e", "cpu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    remove_folder(view)
    assert not view.exists() and sorted((models / name).iterdir()) == before


def test_the_agent_leaves_when_the_controller_falls_silent(native_release, tmp_path, scratch):
    """A pulled cable closes nothing. Here the agent is waiting for a GPU that it will never get."""
    file, folder = LargeFile(native_release, SHA256), tmp_path / "job"
    job = Job(open_release(native_release), named_suite("guide"), file, file, ())
    files = job.small_files(Host(name="h", env={"TMPDIR": str(scratch)}), lambda file: str(file.path))
    files["job.json"] = json.dumps(json.loads(files["job.json"]) | {"silence_limit": 0.5}).encode()
    folder.mkdir()
    for name, data in files.items():
        Path(folder, name).write_bytes(data)
    command = [sys.executable, "-I", "-S", folder / "agent.py"]
    with FileLock(scratch / "packager-gpu.lock"), subprocess.Popen(command, stdin=subprocess.PIPE) as agent:
        assert agent.wait(60) == 3
    assert not folder.exists() and native_release.exists()


def test_a_host_forgets_dead_jobs_and_old_copies_only(tmp_path):
    def folder(name, days=0):
        (tmp_path / name).mkdir(parents=True)
        os.utime(tmp_path / name, (time.time() - days * 86400,) * 2)
        return tmp_path / name

    def job_in(name):
        return SimpleNamespace(folder=folder(name), archive=archive, inputs=[archive])

    archive = Input(folder("files/aa", days=90) / "a.zip", SHA256, is_copy=True)
    for name, days in (
        ("files/bb", 90),
        ("files/cc", 2),
        ("files/notes", 90),
        ("jobs/00", 90),
        ("jobs/01", 0),
    ):
        folder(name, days)
    for name, lock in (("jobs/02", "this host"), ("jobs/03", "another host"), ("jobs/04", "this host")):
        prune_host(job_in(name), SimpleNamespace(name=lock))
    left = sorted(path.name for path in tmp_path.glob("*/*"))
    assert left == ["01", "03", "04", "aa", "cc", "notes"]
