"""Whether one run, taken by itself, is the pass that a release needs."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from packager.errors import InputError
from packager.evidence.model import Check, Evidence, Subject
from packager.evidence.speed import broken_limit
from packager.gpus import serves, vendors_of
from packager.recipe.suite import named_suite

_CLOCK_SKEW = timedelta(minutes=10)


def objection(archive: Subject, run: Evidence) -> str:
    """Why it is not. Empty if it is."""
    return (
        why_untrusted(archive, run)
        or _lack_of_gpu(archive, run)
        or _shortfall(archive, run)
        or lack_of_imports(archive, run)
        or _lack_of_comparison(run)
    )


def why_untrusted(archive: Subject, run: Evidence) -> str:
    """Why it is no pass even of its own suite."""
    host = run.machine.host
    if run.problem:
        return f"the run on {host} did not finish: {run.problem}"
    if run.finished > datetime.now(UTC) + _CLOCK_SKEW:
        return f"the run on {host} is dated in the future, {run.finished:%Y-%m-%d %H:%M}: check that clock"
    if contradiction := next(_contradictions(archive, run), None):
        return f"the evidence from {host} contradicts itself: {contradiction}"
    return ""


def _lack_of_gpu(archive: Subject, run: Evidence) -> str:
    """With targets, the audit has seen to it that the code serves them."""
    machine, code = run.machine, archive.code
    if not archive.needs_gpu or archive.targets:
        return ""
    if not (machine.gpu and machine.has_target_gpu):
        return f"the release has GPU code, and the run on {machine.host} saw no GPU"
    arch, gpu = machine.gpu.arch or "", f"the GPU of {machine.host} is {machine.gpu.arch or machine.gpu.name}"
    if code.archs and not serves(code.archs, arch):
        return f"{gpu}, and the release has code only for {', '.join(code.archs)}"
    if code.vendors and not any(vendor.name in code.vendors for vendor in vendors_of([arch])):
        return f"{gpu}, and the release calls another vendor's libraries"
    return ""


def lack_of_imports(archive: Subject, run: Evidence) -> str:
    """Running a model shows no less than an import."""
    if archive.code.has_extensions and not run.packager and not run.suite.benchmarks:
        return f"the run on {run.machine.host} is by packager 0.1, which did not import each extension module"
    return ""


def _lack_of_comparison(run: Evidence) -> str:
    if not run.has_provider or run.suite.allow_uncompared:
        return ""
    agreements = [c.observed for c in run.checks if (c.step, c.status) == ("agreement", "passed")]
    if not agreements:
        return (
            f"no model's numbers were compared with the CPU's on {run.machine.host}: "
            "name a reference, or set `allow_uncompared` in the suite"
        )
    if any(observed and "divergence" not in observed for observed in agreements):
        return f"the run on {run.machine.host} compared only the likeliest tokens, which proves no numbers"
    return ""


def _shortfall(archive: Subject, run: Evidence) -> str:
    if archive.required_suite is None:
        return ""
    try:
        required = archive.suite or named_suite(archive.required_suite)
    except InputError as error:
        return f"the required suite cannot be read: {error.message}"
    shortfall = run.suite.shortfall(required, run.target)
    return (
        f"the suite that ran does not cover the required suite `{required.name}`: {shortfall}"
        if shortfall
        else ""
    )


def _contradictions(archive: Subject, run: Evidence) -> Iterator[str]:
    gpu = run.machine.gpu
    for target in archive.targets:
        archs = target.processors or target.candidates
        if (
            target.name == run.target
            and gpu
            and archs
            and gpu.arch not in archs
            and (gpu.arch or target.archs)
        ):
            yield f"its GPU is {gpu.arch or gpu.name}, which {target.label} is not"
    if run.finished < run.started:
        yield "it finished before it started"
    for check in run.checks:
        if check.status == "passed" and (fault := _against_its_limits(check, run)):
            yield f"{check.title} passed, though {fault}"


def _against_its_limits(check: Check, run: Evidence) -> str:
    limits = run.suite.thresholds
    if check.step == "speed":
        return broken_limit(check, run)
    decoder = check.observed.get("decoder") if check.step == "placement" else None
    placement = decoder if isinstance(decoder, dict) else {}
    agreement = check.observed if check.step == "agreement" else {}
    work = placement.get("work")
    figures = (
        ("count of nodes", placement.get("nodes"), 1, None),
        (
            "share of the work",
            work.get("share") if isinstance(work, dict) else None,
            limits.min_work_share,
            None,
        ),
        ("share of node time", placement.get("time_share"), limits.min_provider_share, None),
        ("share of the likeliest tokens", agreement.get("share"), limits.min_agreement, None),
        ("divergence", agreement.get("divergence"), None, limits.max_divergence),
    )
    for name, value, least, most in figures:
        if isinstance(value, int | float) and not (least or 0) <= value <= (most or value):
            return f"its {name} is {value:.3g} and the limit is {least or most:g}"
    return ""
