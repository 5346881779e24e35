"""`packager verify`"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from packager.cli.output import counted, print_findings, print_json, printable
from packager.errors import InputError
from packager.files import display_path

if TYPE_CHECKING:
    from packager.lab.hosts import Host
    from packager.recipe.info import ReleaseInfo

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
    from packager.lab.evidence import default_evidence_folder
    from packager.lab.job import open_release
    from packager.lab.suite import DEFAULT_SUITE, find_suite, named_suite
    from packager.lab.verify import JUNIT_NAME, REPORT_NAME, read_baselines, verify

    _check_usage(args)
    info = open_release(args.archive)
    suite = find_suite(args.suite) if args.suite else named_suite(info.suite or DEFAULT_SUITE)
    folder = args.evidence or default_evidence_folder(args.archive)
    outcome = verify(
        args.archive,
        info,
        _hosts(args, info),
        suite,
        folder,
        baselines=read_baselines(args.baseline),
        resume=bool(args.lab) and not args.again,
        progress=stderr_progress(),
    )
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


def _check_usage(args: argparse.Namespace) -> None:
    for flag in ("model", "image", "python", "wine"):
        if args.lab and getattr(args, flag):
            raise InputError(f"--{flag} does not go with --lab", "each host in the lab file names its own")
    if args.wine and args.python:
        raise InputError("--python does not go with --wine", "Wine's Python is set up for you")


def _hosts(args: argparse.Namespace, info: "ReleaseInfo") -> "list[Host]":
    from packager.lab.hosts import read_lab, release_target
    from packager.lab.verify import this_machine

    if not args.lab:
        given = {name: getattr(args, name) for name in ("image", "target", "python", "wine")}
        return [this_machine(info, models=args.model, **given)]
    target = release_target(args.target, info) if args.target else None
    hosts = [host for host in read_lab(args.lab, info) if target in (None, host.target)]
    if not hosts:
        raise InputError(f"no host in {display_path(args.lab)} is {target}")
    return hosts
