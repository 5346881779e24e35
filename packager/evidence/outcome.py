"""What `verify` and `report` return."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packager.evidence.model import Evidence
from packager.evidence.verdict import Verdict
from packager.findings import Finding


@dataclass(frozen=True, slots=True)
class Outcome:
    runs: tuple[Evidence, ...]
    """From `verify`, one for each host that was asked for."""
    verdict: Verdict
    """On all the evidence that was found."""
    parts: tuple["Outcome", ...] = ()
    """Of several zips: each one's own outcome. `runs` are then those of all, and `verdict` is the first's."""
    folder: Path | None = None
    """From `verify`: where the reports are."""
    omissions: tuple[Finding, ...] = ()
    """From `verify`: what was asked for, and no run did."""

    @classmethod
    def of(
        cls, verdicts: Sequence[Verdict], runs: Sequence[Evidence], folder: Path | None = None
    ) -> "Outcome":
        parts = (cls(tuple(r for r in runs if r.archive.sha256 == v.archive.sha256), v) for v in verdicts)
        return cls(tuple(runs), verdicts[0], tuple(parts) if verdicts[1:] else (), folder)

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        return tuple(part.verdict for part in self.parts or (self,))

    @property
    def findings(self) -> tuple[Finding, ...]:
        found = [] if self.parts else run_findings(self.runs)
        for part in self.parts:
            found += [replace(f, path=f"{part.verdict.archive.name}: {f.path}") for f in part.findings]
        omitted = {finding.code for finding in self.omissions}
        return (*(finding for finding in found if finding.code not in omitted), *self.omissions)

    @property
    def passed(self) -> bool:
        return {run.status for run in self.runs} == {"passed"} and not self.omissions

    @property
    def unverified(self) -> dict[str, str]:
        """The reason for each target that the evidence does not prove; of several zips, as TARGET@ZIP."""
        return {
            judged.target.name + (f"@{verdict.archive.name}" if self.parts else ""): judged.reason
            for verdict in self.verdicts
            for judged in verdict.conditions
            if not judged.verified
        }


def run_findings(runs: Iterable[Evidence]) -> list[Finding]:
    """Every check that has a cause to name, and every model that was given in vain."""
    runs = list(runs)
    unused = [
        Finding(
            "model-unused",
            "warning",
            f"no benchmark of the suite `{run.suite.name}` uses the model {name}, so it was not run",
            "check each benchmark's `kind` and `models`",
            path=f"{run.target} on {run.machine.host}",
        )
        for run in runs
        for name in run.unused_models
    ]
    return unused + [
        Finding(
            check.code,
            "warning" if check.is_fine else "error",
            check.summary,
            check.hint,
            path=f"{run.target} on {run.machine.host}: {check.title}",
        )
        for run in runs
        for check in run.checks
        if check.code
    ]
