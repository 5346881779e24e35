"""Which failures still stand. Only doing again what went wrong, and no less, shows that it is mended."""

from collections.abc import Sequence
from datetime import UTC, datetime

from packager.evidence.model import MACHINE_STEPS, Check, Evidence, Subject
from packager.evidence.proof import why_untrusted
from packager.recipe.suite import USUAL_TIME_SHARE, Suite


def standing_failures(archive: Subject, runs: Sequence[Evidence]) -> list[Evidence]:
    """The runs of this archive that failed or broke off, and that no later pass clears."""
    passes = [run for run in runs if not why_untrusted(archive, run)]
    failures = (run for run in runs if run.faults)
    return [run for run in failures if not any(_succeeds(p, run) and _redoes(p, run) for p in passes)]


def _succeeds(passed: Evidence, failed: Evidence) -> bool:
    """Whether it ran later, in the same place. A run that ended before it saw its GPU has only a host."""
    return (
        passed.machine.is_host(failed.machine.host)
        and (passed.target == failed.target or not failed.machine.is_target)
        and (failed.kind, passed.kind) != ("hardware", "rehearsal")
        and failed.finished < passed.finished <= datetime.now(UTC)
        and passed.finished not in failed.follows
    )


def _redoes(passed: Evidence, failed: Evidence) -> bool:
    fingerprints = {model.name: model.fingerprint for model in passed.models}
    incomplete = {check.model for check in failed.checks if check.is_hosts_fault}
    if any(m.name not in incomplete and fingerprints.get(m.name) != m.fingerprint for m in failed.models):
        return False
    # A suite's own steps are compared by content below, since signing changes their labels.
    own_steps = {step.label for step in failed.suite.steps}
    redone = {check.title: check for check in passed.checks if check.status == "passed"}
    for fault in (fault for fault in failed.faults if fault.name not in own_steps):
        if fault.title not in redone or not _keeps_baseline(redone[fault.title], fault):
            return False
    of_the_suite = [fault for fault in failed.faults if fault.step not in MACHINE_STEPS]
    return not (
        of_the_suite and passed.suite.shortfall(_failed_part(failed.suite, of_the_suite), passed.target)
    )


def _keeps_baseline(redone: Check, fault: Check) -> bool:
    compared = {measure.name for measure in redone.measures if measure.baseline}
    return all(m.name in compared for m in fault.measures if m.baseline and not m.passed)


def _failed_part(suite: Suite, faults: Sequence[Check]) -> Suite:
    limits = suite.thresholds
    if limits.min_provider_share == USUAL_TIME_SHARE:  # A default in older evidence, and no demand.
        limits = limits.model_copy(update={"min_provider_share": None})
    part = {
        "benchmarks": tuple(b for b in suite.benchmarks if any(b.label == f.benchmark for f in faults)),
        "steps": tuple(step for step in suite.steps if any(step.label == f.name for f in faults)),
        "thresholds": limits,
        "allow_uncompared": True,
    }
    return suite.model_copy(update=part)
