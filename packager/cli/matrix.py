"""`packager matrix`"""

import argparse
import json
from pathlib import Path

EXAMPLES = (
    "packager matrix wheelhouse/0.5.1/hipep_0.5.1_windows_python.zip",
    'echo "matrix=$(packager matrix release.zip --label gpu-lab)" >> "$GITHUB_OUTPUT"',
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("archive", metavar="ARCHIVE", type=Path, help="the zip that `packager build` wrote")
    add("--label", action="append", default=[], help="a further label that every runner must have")
    add("--skip", metavar="TARGET", action="append", default=[], help="a target that has no runner")


def run(args: argparse.Namespace) -> int:
    from packager.lab.job import open_release
    from packager.lab.matrix import job_matrix

    print(json.dumps(job_matrix(open_release(args.archive), args.label, args.skip)))
    return 0
