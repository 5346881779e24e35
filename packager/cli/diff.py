"""`packager diff`"""

import argparse
from pathlib import Path

EXAMPLES = (
    "packager diff hipep_0.5.0_windows_python.zip hipep_0.5.1_windows_python.zip",
    "packager diff wheelhouse/0.5.0 wheelhouse/0.5.1 --json",
    "packager diff demo-1.0-py3-none-win_amd64.whl demo-1.1-py3-none-win_amd64.whl",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old", metavar="OLD", type=Path, help="the release that users have: a zip, folder or wheel"
    )
    parser.add_argument("new", metavar="NEW", type=Path, help="the release that they will upgrade to")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every change")


def run(args: argparse.Namespace) -> int:
    from packager.cli.diff_report import print_difference
    from packager.cli.output import print_json
    from packager.cli.progress import stderr_progress
    from packager.compare.diff import diff
    from packager.findings import has_errors

    difference = diff(args.old, args.new, progress=stderr_progress())
    if args.json:
        print_json(difference.findings, **difference.to_json())
    else:
        print_difference(difference)
    return int(has_errors(difference.findings))
