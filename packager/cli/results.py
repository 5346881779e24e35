"""What `verify` and `report` print."""

from collections.abc import Iterable
from typing import Any

from packager.cli.output import print_findings, print_table, printable
from packager.evidence.model import Evidence
from packager.evidence.outcome import Outcome
from packager.evidence.verdict import TargetVerdict, Verdict
from packager.grouping import grouped
from packager.report.tables import results_table, speed_table, zips_table


def exit_status(outcome: Outcome) -> int:
    if any(run.status == "failed" for run in outcome.runs):
        return 1
    return 0 if outcome.passed else 3


def print_results(verdict: Verdict) -> None:
    for table in (speed_table(verdict), results_table(verdict, reasons=False)):
        if table.rows:
            print_table(table.header, table.rows, table.numeric)
            print()
    lacking = grouped((t.reason, t.target.label) for t in verdict.conditions if not t.verified)
    for reason, labels in lacking.items():
        where = f" on {', '.join(labels)}" if verdict.targets else ""
        print(printable(f"Not proved{where}: {reason}"))
    loans = grouped((str(t.loan), t.target.label) for t in verdict.conditions if t.loan)
    for loan, labels in loans.items():
        print(printable(f"{', '.join(labels)}: {loan}."))
    if lacking or loans:
        print()


def print_outcome(outcome: Outcome) -> None:
    print_findings(outcome.findings)
    for verdict in outcome.verdicts:
        if outcome.parts:
            print(printable(f"{verdict.archive.name}:"), end="\n\n")
        print_results(verdict)
    if outcome.parts:
        table = zips_table(outcome.verdicts)
        print_table(table.header, table.rows, table.numeric)
        print()


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    if not outcome.parts:
        return results_json(outcome.verdict, outcome.runs)
    return {
        "archives": [
            {**part.verdict.archive.model_dump(include={"python", "platform"}), **outcome_json(part)}
            for part in outcome.parts
        ]
    }


def loan_json(judged: TargetVerdict) -> dict[str, Any]:
    return {"shared_from": judged.loan.to_json()} if judged.loan else {}


def results_json(verdict: Verdict, runs: Iterable[Evidence]) -> dict[str, Any]:
    return {
        "archive": verdict.archive.model_dump(include={"name", "sha256", "version", "sample"}),
        "targets": [
            {
                "name": target.target.name,
                "status": target.status,
                "kind": target.evidence.kind if target.evidence else None,
                "verified": target.verified,
                "reason": target.reason,
                **loan_json(target),
            }
            for target in verdict.conditions
        ],
        "runs": [
            {
                "target": run.target,
                "host": run.machine.host,
                "suite": run.suite.name,
                "kind": run.kind,
                "status": run.status,
                "checks": [check.model_dump(exclude={"log", "observed"}) for check in run.all_checks],
            }
            for run in runs
        ],
    }
