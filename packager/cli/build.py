"""`packager build`."""

import argparse
import re
from pathlib import Path

EXAMPLES = (
    "packager build --release 0.5.1 --sample",
    "packager build --release 0.5.1 --source hipep=hipep_0.5.1_windows.zip --target gpt2=gfx1153",
    "packager build --release 0.5.1 --source ep=install --source crt=env:LIB --dry-run",
    "packager build --recipe demo.toml --out dist",
)


def configure(parser: argparse.ArgumentParser) -> None:
    recipe = parser.add_mutually_exclusive_group(required=True)
    recipe.add_argument("--release", metavar="VERSION", help="a recipe in ./recipes, or else a bundled one")
    recipe.add_argument("--recipe", metavar="FILE", type=Path, help="a recipe anywhere")
    parser.add_argument(
        "--source",
        metavar="NAME=PATH_OR_URL",
        type=_source,
        action="append",
        default=[],
        help="replace a source with a folder, an archive, a URL, env:VARIABLE or pypi:NAME==VERSION",
    )
    parser.add_argument(
        "--target",
        metavar="TARGET",
        action="append",
        default=[],
        help="NAME=ARCH settles a target's architecture; bare names or architectures replace the list",
    )
    parser.add_argument("--python", metavar="VERSION", type=_python, help="replace the recipe's Python")
    parser.add_argument("--sample", action="store_true", help="build on the stand-in payload")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help="where to write (default: wheelhouse/VERSION)"
    )
    parser.add_argument("--jobs", metavar="N", type=_jobs, help="threads (default: one a core, up to 16)")
    parser.add_argument("--fast", action="store_true", help="compress less, for a trial build")
    parser.add_argument("--refresh", action="store_true", help="download URL sources again")
    parser.add_argument("--dry-run", action="store_true", help="show and audit the plan, but write nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    from packager.assemble.build import build
    from packager.cli.build_report import print_build, print_build_json
    from packager.cli.progress import stderr_progress
    from packager.files import display_path
    from packager.findings import has_errors
    from packager.recipe.locate import find_recipe, is_bundled

    progress = stderr_progress()
    recipe = args.recipe or find_recipe(args.release)
    progress.say(f"Using the {'bundled ' if is_bundled(recipe) else ''}recipe {display_path(recipe)}")
    result = build(
        recipe,
        sources=dict(args.source),
        targets=args.target,
        python=args.python,
        sample=args.sample,
        out=args.out,
        jobs=args.jobs,
        fast=args.fast,
        refresh=args.refresh,
        dry_run=args.dry_run,
        progress=progress,
    )
    (print_build_json if args.json else print_build)(result, dry_run=args.dry_run)
    return 1 if has_errors(result.report.findings) else 0


def _source(text: str) -> tuple[str, str]:
    name, _, location = text.partition("=")
    if not name.strip() or not location.strip() or ":" in name:
        raise argparse.ArgumentTypeError("write it as NAME=PATH_OR_URL, such as hipep=payload")
    # cmd.exe turns a closing \" into a quote.
    return name.strip(), location.strip().strip('"')


def _python(text: str) -> str:
    if not re.fullmatch(r"3\.\d+", text):
        raise argparse.ArgumentTypeError(f"`{text}` is not a Python version such as 3.14")
    return text


def _jobs(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 256:
        raise argparse.ArgumentTypeError(f"`{text}` is not a number from 1 to 256")
    return int(text)
