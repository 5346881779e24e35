"""The steps that need no model: the archive, the machine, the installation and the doctor."""

from __future__ import annotations

import json
import os
import sys
import time
import zipfile
from dataclasses import replace
from typing import Any

from launcher.adapters import is_stand_in
from launcher.child import printed_object
from launcher.gpu import gpu_title
from launcher.graph import describe_operators
from launcher.installation import file_digest
from launcher.problems import Finding

from .diagnosis import DOCTOR_OVERHEAD_SECONDS, JUDGED_HERE, Diagnosis, ask_doctor
from .housekeeping import GpuLock, prune_host
from .job import DOCTOR_NAME, Input
from .session import Session, StepError, check_exit, raise_first_error
from .target import choose_target

# On a host with no GPU or no driver, a sound release fails so too. That cause is then the one to give.
_MAY_BE_SYMPTOMS = ("load-failed", "run-failed", "provider-no-device")


def check_archive(session: Session) -> bool:
    job = session.job
    with session.step("archive", job.limit("check") + job.limit("queue")) as step:
        lock = _wait_for_gpu(session)
        step.started, step.limit = time.monotonic(), job.limit("check")
        prune_host(job, lock)
        for file in job.inputs:
            _check_hash(file)
        with zipfile.ZipFile(job.archive.path) as archive:
            for member in archive.infolist():
                extracted = archive.extract(member, job.unpacked)
                if member.external_attr >> 16 & 0o100:  # A suite may run it.
                    os.chmod(extracted, 0o755)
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
    digest = file_digest(file.path, "sha256").hex()
    if digest == file.sha256:
        return
    if file.is_copy:
        file.path.unlink()
    raise StepError(
        "archive-changed",
        f"{file.path.name} has SHA-256 {digest[:12]}... here, not {file.sha256[:12]}...",
        "the host's copy is now removed, so the next run sends it again" if file.is_copy else "run it again",
    )


def check_machine(session: Session) -> bool:
    job = session.job
    with session.step("machine", job.limit("check") + DOCTOR_OVERHEAD_SECONDS) as step:
        # Without its site-packages, so that a release installed there is not examined instead.
        diagnosis = ask_doctor(session, step, [sys.executable, "-I", "-S"], ["--timeout", job.limit("check")])
        system, gpus = diagnosis.observed["system"], diagnosis.observed["gpu"]
        step.observed = {"system": system, "gpu": gpus}
        overrides = (os.environ.get(name) for name in job.provider.override_variables)
        facts = {name: system[name] for name in ("os", "python", "wine")}
        session.tell("machine", **facts, arch_override=next(filter(None, overrides), None))
        _tell_gpu(session, gpus)
        diagnosis.raise_first_error(lambda code: code in ("python-mismatch", "gpu-hidden"))
        try:
            target = choose_target(job.release, job.target, gpus["devices"])
        except StepError:
            # A provider that runs on any adapter chooses one itself, so only the doctor can tell.
            if job.provider.pci_vendors or not job.provider.name:
                raise
            target = None
        if target:
            session.tell("target", name=target)
        found = f"{gpu_title(gpus['devices'][0])} is {target}" if target else "no target GPU was found"
        step.summary = f"{found}; {system['os']}, Python {system['python']}"
    return step.passed


def _tell_gpu(session: Session, gpus: dict[str, Any]) -> None:
    device = gpus["devices"][0] if gpus["devices"] else None
    session.tell(
        "machine",
        driver=gpus["driver"] or gpus["runtime"] or "",
        gpu=device and {"name": device["name"], "arch": device["arch"]},
        software=gpus["software"],
    )
    if (device and is_stand_in(device["name"])) or any(offered["stand_in"] for offered in gpus["offered"]):
        session.tell("machine", stand_in=True)


def _confirm_target(session: Session, gpus: dict[str, Any]) -> None:
    """Now that the provider has run, by the device that it really took."""
    job = session.job
    _tell_gpu(session, gpus)
    session.tell("machine", is_target=False)
    if not gpus["software"]:
        if target := choose_target(job.release, job.target, gpus["devices"]):
            session.tell("target", name=target)
    elif len(job.release.targets) == 1:
        session.tell("target", name=job.release.targets[0].name, is_seen=False)


def install(session: Session) -> dict[str, Any] | None:
    """With the --install that users will run. Returns its report, which ends with the doctor's."""
    job = session.job
    with session.step("install", job.limit("install")) as step:
        given = [f"--dependencies={file.path}" for file in (job.pip, *job.dependencies)]
        options = ["--json", f"--timeout={job.limit('check')}", *given]
        ended = session.run(step, [sys.executable, job.own_launcher, "--install", job.venv, *options])
        for file in (job.pip, *job.dependencies):
            file.path.stat()  # One that was deleted meanwhile is no fault of the release.
        report = printed_object(ended[1])
        if "install" not in report:
            findings = [Finding(**finding) for finding in report.get("findings", ())]
            if findings and findings[0].code == "environment-failed":
                raise OSError(findings[0].message)
            raise_first_error(replace(finding, hint="read the step's log") for finding in findings)
            check_exit("--install", ended[0] or 1, *ended[1:], code="install-failed")
        wheels = report["install"]["wheels"]
        step.observed = {"wheels": [*wheels, *(file.path.name for file in job.dependencies)]}
        step.summary = f"{len(wheels)} wheels and {len(job.dependencies)} dependencies, offline, by --install"
    return report if step.passed else None


def check_installation(session: Session, report: dict[str, Any]) -> bool:
    """Returns whether models can be tried, which tells more even if the numbers are wrong."""
    job, limit = session.job, session.job.limit("check")
    with session.step("doctor", limit + DOCTOR_OVERHEAD_SECONDS) as step:
        diagnosis = Diagnosis(report, report.pop("findings"))
        users_doctor, step.log = diagnosis, f"From --install:\n{json.dumps(diagnosis.findings, indent=2)}\n"
        if job.own_launcher.read_bytes() != (job.unpacked / DOCTOR_NAME).read_bytes():
            diagnosis = ask_doctor(session, step, [job.python], ["--timeout", limit])
        step.observed = {"findings": diagnosis.findings, "libraries": diagnosis.observed["libraries"]}
        if diagnosis.observed["gpu"]["offered"]:
            _confirm_target(session, diagnosis.observed["gpu"])
        for doctor in (diagnosis, users_doctor):
            doctor.raise_first_error(lambda code: code not in (*JUDGED_HERE, *_MAY_BE_SYMPTOMS))
            doctor.raise_first_error(lambda code: code in _MAY_BE_SYMPTOMS)
        warnings = [finding["message"] for finding in diagnosis.findings if finding["severity"] == "warning"]
        step.summary = "; ".join(["no errors", *warnings])
    if step.passed and session.job.provider.name:
        _check_numbers(session, diagnosis)
    return step.passed


def _check_numbers(session: Session, diagnosis: Diagnosis) -> None:
    with session.step("numbers", session.job.limit("check")) as step:
        graph = diagnosis.observed["graph"]
        if not graph:
            raise StepError("run-failed", "the doctor did not run its test graph")
        step.observed = graph
        diagnosis.raise_first_error(lambda code: code in JUDGED_HERE)
        worst = max(output["difference"] for output in graph["outputs"])
        step.summary = f"a small graph matches the CPU (relative difference {worst:.1e}); "
        step.summary += describe_operators(graph["operators"])
