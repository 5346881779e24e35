"""`packager verify`"""

import argparse
from pathlib import Path

from packager.cli.output import counted, print_findings, print_json, printable
from packager.files import display_path

EXAMPLES = (
    "packager verify wheelhouse/0.5.1+sample/hipep_0.5.1+sample_windows_python.zip --wine",
    "packager verify hipep_0.5.1_windows_python.zip --model llama --model gemma --image cat.png",
    "packager verify hipep_0.5.1_windows_python.zip --lab lab.toml --baseline ../0.5.0/evidence",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("archive", metavar="ARCHIVE", type=Path, help="the zip that `packager build` wrote")
    add("--model", metavar="DIR", type=Path, action="append", default=[], help="a model's folder; only read")
    add("--image", metavar="FILE", type=Path, help="the image for the vision-language benchmark")
    add(
        "--target",
        metavar="NAME",
        help="the target that this machine must be; with --lab, run only its hosts",
    )
    add("--python", metavar="FILE", help="the Python to install into (default: the release's version)")
    add("--wine", action="store_true", help="rehearse on Windows Python under Wine")
    add("--lab", metavar="FILE", type=Path, help="run on all the hosts in this TOML file at once")
    add("--again", action="store_true", help="with --lab, also run the hosts that have already passed")
    add("--suite", metavar="NAME_OR_FILE", help="what to run (default: the suite that the release requires)")
    add("--baseline", metavar="PATH", type=Path, action="append", default=[], help="evidence to compare with")
    add("--evidence", metavar="DIR", type=Path, help="where results go (default: evidence/ beside the zip)")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    from packager.cli.progress import stderr_progress
    from packager.cli.results import exit_status, print_results, results_json, run_findings
    from packager.lab.request import Request
    from packager.lab.verify import JUNIT_NAME, REPORT_NAME, verify

    names = ("archive", "image", "target", "python", "wine", "lab", "again", "suite", "evidence")
    request = Request(
        models=args.model, baselines=args.baseline, **{name: getattr(args, name) for name in names}
    )
    outcome, folder = verify(request, stderr_progress()), request.folder
    findings = run_findings(outcome.runs)
    if args.json:
        files = {"evidence": folder, "report": folder / REPORT_NAME, "junit": folder / JUNIT_NAME}
        paths = {name: str(path.absolute()) for name, path in files.items()}
        print_json(findings, **results_json(outcome.verdict, outcome.runs), **paths)
    else:
        print()
        print_findings(findings)
        print_results(outcome.verdict)
        passed = sum(run.status == "passed" for run in outcome.runs)
        report = printable(display_path(folder / REPORT_NAME))
        print(f"{passed} of {counted(len(outcome.runs), 'run')} passed. Report: {report}")
    return exit_status(outcome.runs)
