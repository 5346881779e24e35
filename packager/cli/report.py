"""`packager report`"""

import argparse
import sys
from pathlib import Path

from packager.cli.output import show
from packager.errors import InputError
from packager.files import display_path

EXAMPLES = (
    "packager report wheelhouse/0.5.1/evidence",
    "packager report from-halo from-point --html report.html --junit junit.xml",
    'packager report evidence --markdown >> "$GITHUB_STEP_SUMMARY"',
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", metavar="PATH", nargs="+", type=Path, help="an evidence file, a folder to search, or a zip")
    add(
        "--archive",
        metavar="ZIP",
        type=Path,
        action="append",
        help="a zip or a folder of them to report on, if the evidence is for other builds too",
    )
    add("--html", metavar="FILE", type=Path, help="write the HTML report")
    add("--junit", metavar="FILE", type=Path, help="write JUnit XML")
    add("--markdown", action="store_true", help="print Markdown, as for a job summary")


def run(args: argparse.Namespace) -> int:
    from packager.cli.progress import stderr_progress
    from packager.cli.results import exit_status, outcome_json, print_outcome
    from packager.lab.merge import report
    from packager.report.markdown import markdown_summary

    if args.markdown and args.json:
        raise InputError("--markdown does not go with --json", "leave one of them out")
    outcome = report(*args.paths, archive=args.archive, html=args.html, junit=args.junit)
    for path in filter(None, (args.html, args.junit)):
        stderr_progress(args.quiet).say(f"Wrote {display_path(path)}")

    if args.markdown:  # UTF-8, whatever the console's code page.
        sys.stdout.buffer.write(markdown_summary(*outcome.verdicts).encode())
    else:
        show(args, outcome.findings, lambda: print_outcome(outcome), **outcome_json(outcome))
    return exit_status(outcome)
