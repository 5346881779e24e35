"""`packager report`"""

import argparse
import sys
from pathlib import Path

from packager.cli.output import print_findings, print_json, printable
from packager.errors import InputError
from packager.files import display_path, write_atomically

EXAMPLES = (
    "packager report wheelhouse/0.5.1/evidence",
    "packager report from-halo from-point --html report.html --junit junit.xml",
    'packager report evidence --markdown >> "$GITHUB_STEP_SUMMARY"',
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", metavar="PATH", nargs="+", type=Path, help="an evidence file, or a folder to search")
    add("--archive", metavar="ZIP", type=Path, help="the zip to report on, if the evidence is for several")
    add("--html", metavar="FILE", type=Path, help="write the HTML report")
    add("--junit", metavar="FILE", type=Path, help="write JUnit XML")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--markdown", action="store_true", help="print Markdown, as for a job summary")
    form.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    from packager.cli.results import exit_status, print_results, results_json, run_findings
    from packager.lab.html import html_report
    from packager.lab.junit import junit_xml
    from packager.lab.markdown import markdown_summary
    from packager.lab.merge import merge_evidence

    for path in (args.html, args.junit):
        if path and path.is_dir():
            raise InputError(f"{display_path(path)} is a folder", "give the name of the file to write")
    verdict = merge_evidence(args.paths, args.archive)
    for path, render in ((args.html, lambda v: html_report(v).encode()), (args.junit, junit_xml)):
        if path:
            write_atomically(path, render(verdict))
            print(f"Wrote {printable(display_path(path))}", file=sys.stderr)
    if args.json:
        print_json(run_findings(verdict.runs), **results_json(verdict, verdict.runs))
    elif args.markdown:
        sys.stdout.buffer.write(
            markdown_summary(verdict).encode()
        )  # UTF-8, whatever the console's code page.
    else:
        print_findings(run_findings(verdict.runs))
        print_results(verdict)
    return exit_status(verdict.runs)
