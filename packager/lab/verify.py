"""Runs a release on all the hosts at once, each taking its zips in turn, and keeps what each one saw."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from packager import __version__
from packager.cache.upkeep import using_cache
from packager.errors import InputError, MachineError, suggest
from packager.evidence.files import distinct_runs, evidence_beside, evidence_files, load_evidence
from packager.evidence.model import Evidence, Subject
from packager.evidence.outcome import Outcome
from packager.evidence.privacy import redacted
from packager.evidence.sharing import judge_set
from packager.evidence.signing import Signer
from packager.evidence.speed import judge_speed
from packager.evidence.verdict import Verdict
from packager.files import display_path, write_atomically
from packager.findings import Finding
from packager.grouping import grouped
from packager.lab.archives import open_archives
from packager.lab.assignments import Assignment, assign
from packager.lab.dependencies import Supply
from packager.lab.hosts import Host
from packager.lab.job import Job, LargeFile, prepare_job
from packager.lab.keeper import Keeper, is_signed_by, warn_of_other_signers
from packager.lab.recorder import Recorder
from packager.lab.request import Request
from packager.lab.transports import local, ssh
from packager.lab.transports.transport import Transport, TransportError
from packager.plugins import provided
from packager.progress import SILENT, Progress
from packager.recipe.suite import Suite
from packager.report.files import check_replaceable
from packager.report.html import html_report
from packager.report.junit import junit_xml
from packager.sources.network import offline_if

REPORT_NAME = "report.html"
JUNIT_NAME = "junit.xml"
_RETRY_DELAYS_SECONDS = (1, 4)


def verify(request: Request, progress: Progress = SILENT) -> Outcome:
    """Write each host's evidence and the reports to the request's folder. A failed run is not an error."""
    # The dependencies, Wine and the sample's models lie in the cache for as long as the hosts run.
    with using_cache(), offline_if(request.offline):
        return _verify(request, progress)


def _verify(request: Request, progress: Progress) -> Outcome:
    archives = open_archives([request.archive, *request.others])
    signer = Signer.of(request.sign) if request.sign else None
    warn_of_other_signers(archives.values(), signer, progress)
    assignments, baselines = assign(request, archives, progress), request.read_baselines()
    transports = _transports_for([one.host for one in assignments])
    subjects = list({one.subject.sha256: one.subject for one in assignments}.values())
    folders = list(dict.fromkeys(one.request.folder for one in assignments))
    for folder in folders:
        _check_writable(folder)
    files = list(evidence_files(*folders))
    earlier = grouped((run.archive.sha256, run) for run in distinct_runs(files))
    beside = evidence_beside(*archives)

    def label(one: Assignment) -> str:
        return f"{one.host.name}: {one.subject.name}" if subjects[1:] else one.host.name

    runs: dict[int, Evidence] = {}
    for index, one in enumerate(assignments if request.lab and not request.again else ()):
        kept = _earlier_pass(one.host, one.subject, one.suite, earlier.get(one.subject.sha256, []), baselines)
        # Anyone may have put an unsigned pass there, so it is run again and never signed as it is.
        if kept and (not signer or is_signed_by(signer, kept, files)):
            progress.say(f"{label(one)}: already passed; --again runs it anyway")
            runs[index] = kept
    waiting = {index: one for index, one in enumerate(assignments) if index not in runs}
    jobs = _jobs_for(waiting.values(), progress)
    faults: list[MachineError | None] = []

    async def run_in_turn(indexes: Sequence[int]) -> None:
        for index in indexes:
            one = waiting[index]
            if subjects[1:]:
                progress.say(f"{label(one)}, with the suite `{one.suite.name}`")
            job = replace(jobs[one.subject.sha256], suite=one.suite)
            keeper = Keeper(one.request.folder, earlier.get(one.subject.sha256, []))
            new_recorder = partial(
                Recorder, one.host, one.subject, one.suite, baselines, progress, job.has_provider, keeper.save
            )
            transport = transports[one.host.name]
            runs[index] = await _run_with_retries(transport, one.host, job, new_recorder, keeper, progress)
            faults.append(keeper.sign(runs[index], signer) if signer else None)

    async def run_all() -> None:
        by_host = grouped((one.host.name, index) for index, one in waiting.items())
        await asyncio.gather(*map(run_in_turn, by_host.values()))

    try:
        asyncio.run(run_all())
    except KeyboardInterrupt:
        # A report that is there may show a pass that no longer stands.
        if any((folder / REPORT_NAME).exists() for folder in folders):
            _report(subjects, folders, beside, runs.values())
        raise
    verdicts = _report(subjects, folders, beside, runs.values())
    if fault := next(filter(None, faults), None):
        raise fault
    done = [runs[index] for index in sorted(runs)]
    return replace(Outcome.of(verdicts, done, folders[0]), omissions=tuple(_omissions(request, done)))


def _omissions(request: Request, runs: Sequence[Evidence]) -> Iterator[Finding]:
    """What the options asked for and no run did. A lab's `models` only say what its hosts have."""
    if any(run.status != "passed" for run in runs):
        return
    used = {model.name for run in runs for model in run.models}
    unused = {name for run in runs for name in run.unused_models} - used
    for name in sorted(unused) if request.models else ():
        message = f"the model {name} was not run, since no benchmark of the suite uses it"
        yield Finding("model-unused", "error", message, "leave it out, or choose a --suite that runs it")
    is_compared = any(m.baseline for run in runs for check in run.checks for m in check.measures)
    if request.baselines and not is_compared:
        message = "nothing was compared with the baseline, which has no passing run of these benchmarks here"
        yield Finding("baseline-missing", "error", message, "give evidence of this target, or no --baseline")


def _jobs_for(assignments: Iterable[Assignment], progress: Progress) -> dict[str, Job]:
    """By the zip's hash."""
    return {
        sha256: prepare_job(
            LargeFile(one.request.archive, sha256), one.info, one.suite, progress,
            Supply(one.request.dependencies, one.request.lock_file),
        )
        for sha256, one in {one.subject.sha256: one for one in assignments}.items()
    }  # fmt: skip


def _report(
    subjects: Sequence[Subject], folders: Sequence[Path], beside: Sequence[Evidence], new: Iterable[Evidence]
) -> tuple[Verdict, ...]:
    """The `new` runs are shown with their logs, which a signed file lacks."""
    unsigned = {redacted(run).model_dump_json(): run for run in new}

    def with_logs(runs: Sequence[Evidence]) -> list[Evidence]:
        return [unsigned.get(run.model_dump_json(), run) for run in runs]

    verdicts = judge_set(subjects, with_logs(load_evidence(*folders)), with_logs(beside))
    for folder in folders:
        write_atomically(folder / REPORT_NAME, html_report(*verdicts).encode())
        write_atomically(folder / JUNIT_NAME, junit_xml(*verdicts))
    return verdicts


def _transports_for(hosts: Sequence[Host]) -> dict[str, Transport]:
    known = provided("packager_transports", local, ssh)
    for host in hosts:
        if host.transport not in known:
            message = f"the host `{host.name}` asks for the unknown transport `{host.transport}`"
            raise InputError(message, suggest(host.transport, known, "transports"))
    return {host.name: known[host.transport] for host in hosts}


def _check_writable(folder: Path) -> None:
    """Find out now, not after hours of benchmarks."""
    for name in (REPORT_NAME, JUNIT_NAME):
        check_replaceable(folder / name, "move it away, or choose another folder with --evidence")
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
    own = [run for run in earlier if host.target in (None, run.target)]
    alike = [run for run in own if run.machine.is_host(host.name) and run.suite.is_same(suite)]
    last = alike[-1] if alike else None
    if last is None or last.status != "passed" or (last.kind == "rehearsal" and not subject.sample):
        return None
    if last.packager != __version__:
        return None  # Another version may have checked less.
    if last.settings != host.fingerprint or last.finished > datetime.now(UTC):
        return None
    later = (run for run in own if run.finished > last.finished or last.finished in run.follows)
    if any(run.faults and run.machine.is_host(host.name) for run in later):
        return None  # Only a later pass on this host clears its failure.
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
    new_recorder: Callable[[], Recorder],
    keeper: Keeper,
    progress: Progress,
) -> Evidence:
    delays = iter(_RETRY_DELAYS_SECONDS)
    while True:
        recorder = new_recorder()
        fault = await _attempt(transport, host, job, recorder, progress)
        evidence = recorder.finish(fault)
        if not (fault and fault.retry) or recorder.is_settled or (delay := next(delays, None)) is None:
            return keeper.save(evidence)
        if evidence.faults:  # If the release took the host down, the next attempt will not even connect.
            keeper.keep(evidence)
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
