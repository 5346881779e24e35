"""Runs an archive on all the hosts at once, and keeps what each one saw."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packager.errors import InputError, MachineError
from packager.files import display_path, sha256_of, write_atomically
from packager.lab import local, ssh
from packager.lab.evidence import Evidence, Subject, load_evidence, save_evidence
from packager.lab.hosts import Host
from packager.lab.html import html_report
from packager.lab.job import Job, LargeFile, check_runnable, open_release, prepare_job
from packager.lab.junit import junit_xml
from packager.lab.recorder import Recorder
from packager.lab.request import Request
from packager.lab.speed import judge_speed
from packager.lab.suite import DEFAULT_SUITE, Suite, find_suite, named_suite
from packager.lab.transport import Transport, TransportError
from packager.lab.verdict import Verdict, judge_subject
from packager.plugins import provided
from packager.progress import SILENT, Progress
from packager.recipe.info import ReleaseInfo
from packager.recipe.toml_file import suggest

REPORT_NAME = "report.html"
JUNIT_NAME = "junit.xml"
_RETRY_DELAYS_SECONDS = (1, 4)


@dataclass(frozen=True, slots=True)
class Outcome:
    runs: tuple[Evidence, ...]
    """One for each host that was asked for."""
    verdict: Verdict
    """On all the evidence in the folder."""


def verify(request: Request, progress: Progress = SILENT) -> Outcome:
    """Write each host's evidence and the reports to the request's folder. A failed run is not an error."""
    archive, folder = request.archive, request.folder
    info = open_release(archive)
    suite = find_suite(request.suite) if request.suite else named_suite(info.suite or DEFAULT_SUITE)
    check_runnable(archive, info, suite)
    hosts, baselines = request.hosts(info), request.read_baselines()
    transports = _transports_for(hosts)
    _check_request(info, suite, folder)
    file = LargeFile(archive, sha256_of(archive))
    subject = Subject.of(archive.name, file.sha256, info)
    earlier = load_evidence(folder)
    runs: dict[str, Evidence] = {}
    for host in hosts if request.lab and not request.again else ():
        if kept := _earlier_pass(host, subject, suite, earlier, baselines):
            progress.say(f"{host.name}: already passed; --again runs it anyway")
            runs[host.name] = kept

    async def run_host(host: Host, job: Job) -> None:
        runs[host.name] = await _run_with_retries(
            transports[host.name], host, job, subject, baselines, progress
        )
        save_evidence(runs[host.name], folder)

    async def run_all(job: Job) -> None:
        await asyncio.gather(*(run_host(host, job) for host in hosts if host.name not in runs))

    if len(runs) < len(hosts):
        asyncio.run(run_all(prepare_job(file, info, suite, progress)))
    verdict = judge_subject(subject, load_evidence(folder))
    write_atomically(folder / REPORT_NAME, html_report(verdict).encode())
    write_atomically(folder / JUNIT_NAME, junit_xml(verdict))
    return Outcome(tuple(runs[host.name] for host in hosts), verdict)


def _transports_for(hosts: Sequence[Host]) -> dict[str, Transport]:
    known = provided("packager_transports", local, ssh)
    for host in hosts:
        if host.transport not in known:
            message = f"the host `{host.name}` asks for the unknown transport `{host.transport}`"
            raise InputError(message, suggest(host.transport, known, "transports"))
    return {host.name: known[host.transport] for host in hosts}


def _check_request(info: ReleaseInfo, suite: Suite, folder: Path) -> None:
    """Find out now, not after hours of benchmarks, what would make them worthless."""
    names = [target.name for target in info.policy.targets]
    for name in (name for benchmark in suite.benchmarks for name in benchmark.target_floors):
        if names and name not in names:
            message = f"the suite has floors for `{name}`, which is not a target of this release"
            raise InputError(message, suggest(name, names, "targets"))
    try:
        write_atomically(folder / ".writable", b"")
        (folder / ".writable").unlink(missing_ok=True)
    except OSError as error:
        message = f"cannot write evidence to {display_path(folder)}: {error.strerror}"
        raise InputError(message, "choose another folder with --evidence") from error


def _earlier_pass(
    host: Host, subject: Subject, suite: Suite, earlier: Sequence[Evidence], baselines: Sequence[Evidence]
) -> Evidence | None:
    """This host's last run of this archive and suite, if running it again would add nothing."""
    own = [run for run in earlier if run.archive.sha256 == subject.sha256 and run.target == host.target]
    last = next((run for run in reversed(own) if run.machine.host == host.name and run.suite == suite), None)
    if last is None or last.status != "passed" or (last.kind == "rehearsal" and not subject.sample):
        return None
    if last.given != host.inputs:
        return None
    if any(run.status == "failed" and run.finished > last.finished for run in own):
        return None  # The verdict needs a pass that is later than the failure.
    speeds = [
        judge_speed(check, benchmark, last, baselines)
        for check in last.checks
        for benchmark in suite.benchmarks
        if baselines and (check.step, check.benchmark) == ("benchmark", benchmark.label)
    ]
    return last if all(speed in last.checks for speed in speeds) else None


async def _run_with_retries(
    transport: Transport,
    host: Host,
    job: Job,
    subject: Subject,
    baselines: Sequence[Evidence],
    progress: Progress,
) -> Evidence:
    delays = iter(_RETRY_DELAYS_SECONDS)
    while True:
        recorder = Recorder(host, subject, job.suite, baselines, progress)
        fault = await _attempt(transport, host, job, recorder, progress)
        if not (fault and fault.retry) or recorder.is_settled or (delay := next(delays, None)) is None:
            return recorder.finish(fault)
        progress.say(f"{host.name}: {fault.message}; trying again in {delay} s")
        await asyncio.sleep(delay)


async def _attempt(
    transport: Transport, host: Host, job: Job, recorder: Recorder, progress: Progress
) -> TransportError | None:
    limits = job.suite.time_limits
    # The agent keeps its own limits. This one is for a host that is frozen but still connected.
    patience = limits.queue + limits.install + limits.check + 2 * limits.model + 600
    try:
        async with asyncio.timeout(patience) as deadline:

            def receive(chunk: bytes) -> None:
                deadline.reschedule(asyncio.get_running_loop().time() + patience)
                recorder.receive(chunk)

            await transport.run(host, job, receive, progress)
    except TransportError as error:
        return error
    except MachineError as error:
        return TransportError(error.code, error.message, error.hint)
    except TimeoutError:
        return TransportError("connection-lost", f"the host said nothing for {patience:.0f} s")
    except Exception as error:  # One host's broken transport must not cost the others their results.
        return TransportError("environment-failed", f"the transport failed: {type(error).__name__}: {error}")
    return None
