"""The steps that need no model: the archive, the machine, the installation and the doctor."""

from __future__ import annotations

import hashlib
import os
import sys
import time
import zipfile
from typing import Any

from .diagnosis import DOCTOR_NAME, DOCTOR_OVERHEAD_SECONDS, JUDGED_HERE, Diagnosis, ask_doctor
from .housekeeping import GpuLock, prune_host
from .job import Input
from .session import Session, StepError, check_exit

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_STAND_IN = "packager sample stand-in"


def check_archive(session: Session) -> bool:
    job = session.job
    with session.step("archive", job.limit("check") + job.limit("queue")) as step:
        lock = _wait_for_gpu(session)
        step.started, step.limit = time.monotonic(), job.limit("check")
        prune_host(job, lock)
        for file in job.inputs:
            _check_hash(file)
        with zipfile.ZipFile(job.archive.path) as archive:
            archive.extractall(job.unpacked)
        os.replace(job.folder / DOCTOR_NAME, job.unpacked / DOCTOR_NAME)
        step.summary = f"SHA-256 {job.archive.sha256[:12]}... matches"
        step.log = "".join(f"{file.sha256}  {file.path.name}\n" for file in job.inputs)
    return step.passed


def _wait_for_gpu(session: Session) -> GpuLock:
    lock, seconds = GpuLock(), session.job.limit("queue")
    if lock.take():
        return lock
    session.tell("waiting")
    deadline = time.monotonic() + seconds
    while not lock.take():
        if time.monotonic() > deadline:
            raise StepError(
                "gpu-busy", f"another job still had the GPU after {seconds:g} s", status="not run"
            )
        time.sleep(0.2)
    return lock


def _check_hash(file: Input) -> None:
    digest = hashlib.sha256()
    with file.path.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    if digest.hexdigest() == file.sha256:
        return
    if file.is_copy:
        file.path.unlink()
    raise StepError(
        "archive-changed",
        f"{file.path.name} has SHA-256 {digest.hexdigest()[:12]}... here, not {file.sha256[:12]}...",
        "the host's copy is now removed, so the next run sends it again" if file.is_copy else "run it again",
    )


def check_machine(session: Session) -> bool:
    job = session.job
    with session.step("machine", job.limit("check") + DOCTOR_OVERHEAD_SECONDS) as step:
        # Without its site-packages, so that a release installed there is not examined instead.
        diagnosis = ask_doctor(session, step, [sys.executable, "-I", "-S"], ["--timeout", job.limit("check")])
        system, gpus = diagnosis.observed["system"], diagnosis.observed["gpu"]
        step.observed = {"system": system, "gpu": gpus}
        device = gpus["devices"][0] if gpus["devices"] else None
        facts = {
            **{name: system[name] for name in ("os", "python", "wine")},
            "driver": gpus["driver"] or _hip_version(gpus["hip_version"]),
            "gpu": device and {"name": device["name"], "arch": device["arch"]},
            "stand_in": bool(device and _STAND_IN in device["name"]),
            "arch_override": os.environ.get(_OVERRIDE) or None,
        }
        session.tell("machine", **facts)
        diagnosis.raise_first_error(lambda code: code in ("python-mismatch", "gpu-hidden"))
        target = choose_target(job.release["policy"]["targets"], job.target, gpus["devices"])
        if target:
            session.tell("target", name=target)
        found = f"{_gpu_title(device)} is {target}" if device and target else "no target GPU was found"
        step.summary = f"{found}; {system['os']}, Python {system['python']}"
    return step.passed


def _hip_version(number: int | None) -> str:
    return f"HIP {number // 10_000_000}.{number // 100_000 % 100}.{number % 100_000}" if number else ""


def _gpu_title(device: dict[str, Any]) -> str:
    return f"{device['name']} ({device['arch']})" if device["arch"] else str(device["name"])


def choose_target(
    targets: list[dict[str, Any]], asked: str | None, devices: list[dict[str, Any]]
) -> str | None:
    """The target that the first GPU is, since the provider uses that one. None if there is no GPU."""
    if not devices:
        if asked:
            raise StepError("gpu-wrong", f"{asked} was asked for, but no GPU was found", "check the driver")
        return None
    title = _gpu_title(devices[0])
    fitting = [device["targets"] + device["possible_targets"] for device in devices]
    if not targets:
        fitting = [[device["arch"]] if device["arch"] else [] for device in devices]
    if asked in fitting[0] or (not asked and len(fitting[0]) == 1):
        return asked or str(fitting[0][0])
    if not asked and fitting[0]:
        message = f"{title} could be {' or '.join(fitting[0])}"
        raise StepError("target-ambiguous", message, "say which with --target")
    hint = (
        f"this release is for {', '.join(target['name'] for target in targets) or 'any named architecture'}"
    )
    for index, names in enumerate(fitting):
        if asked in names or (not asked and names):
            hint = f"GPU {index} fits: set HIP_VISIBLE_DEVICES={index}"
            break
    seen = f"{title}, which is {' or '.join(fitting[0]) or 'no target'}"
    raise StepError("gpu-wrong", f"the GPU is {seen}" + (f", not {asked}" if asked else ""), hint)


def install(session: Session) -> bool:
    job = session.job
    with session.step("install", job.limit("install")) as step:
        made = session.run(step, [sys.executable, "-m", "venv", "--without-pip", job.venv])
        check_exit("venv", *made, code="install-failed")
        wheels = [job.unpacked / wheel["file"] for wheel in job.release["wheels"]]
        # pip runs from its wheel, so a Python without ensurepip will do.
        pip = [job.python, job.pip.path / "pip", "--disable-pip-version-check", "--no-cache-dir"]
        options = ["--no-index", "--no-compile", "--no-warn-script-location", "--progress-bar=off"]
        files = [*wheels, *(file.path for file in job.dependencies)]
        # As URLs, since pip reads a `;` in a path as the start of a marker.
        wanted = [*(file.as_uri() for file in files), *job.release["helpers"]]
        installed = session.run(step, [*pip, "install", *options, *wanted])
        check_exit("pip", *installed, code="install-failed")
        step.observed = {"wheels": [file.name for file in files]}
        step.summary = f"{len(wheels)} wheels and {len(job.dependencies)} dependencies, offline"
    return step.passed


def check_installation(session: Session) -> bool:
    """Run the doctor. Returns whether models can be tried, which tells more even if the numbers are wrong."""
    limit = session.job.limit("check")
    with session.step("doctor", limit + DOCTOR_OVERHEAD_SECONDS) as step:
        diagnosis = ask_doctor(session, step, [session.job.python], ["--timeout", limit])
        step.observed = {"findings": diagnosis.findings, "libraries": diagnosis.observed["libraries"]}
        diagnosis.raise_first_error(lambda code: code not in JUDGED_HERE)
        warnings = [finding["message"] for finding in diagnosis.findings if finding["severity"] == "warning"]
        step.summary = "; ".join(["no errors", *warnings])
    if step.passed:
        _check_numbers(session, diagnosis)
    return step.passed


def _check_numbers(session: Session, diagnosis: Diagnosis) -> None:
    with session.step("numbers", session.job.limit("check")) as step:
        graph = diagnosis.observed["graph"]
        if not graph:
            raise StepError("run-failed", "the doctor did not run its test graph")
        step.observed = graph
        if any(_STAND_IN in device for device in graph["devices"]):
            session.tell("machine", stand_in=True)
        diagnosis.raise_first_error(lambda code: code in JUDGED_HERE)
        worst = max(output["difference"] for output in graph["outputs"])
        step.summary = f"a small graph matches the CPU (relative difference {worst:.1e})"
