"""`packager build`."""

import argparse

from packager.cli.output import show
from packager.cli.recipe_options import add_recipe_options, recipe_arguments, typed_path

EXAMPLES = (
    "packager build --release 0.5.1 --sample",
    "packager build --release 0.5.1 --source hipep=hipep_0.5.1_windows.zip --target gpt2=gfx1153",
    "packager build --release 0.5.1 --source ep=install --source crt=env:LIB --dry-run",
    "packager build --release 0.5.1 --set version=0.5.2 --python 3.13 --python 3.14",
    "packager build --recipe demo.toml --locked --with-dependencies --out dist",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_recipe_options(parser)
    parser.add_argument(
        "--out", metavar="DIR", type=typed_path, help="where to write (default: wheelhouse/VERSION)"
    )
    parser.add_argument("--jobs", metavar="N", type=_jobs, help="threads (default: one a core, up to 16)")
    parser.add_argument("--fast", action="store_true", help="compress less, for a trial build")
    parser.add_argument("--locked", action="store_true", help="stop if there is no lock file")
    parser.add_argument("--unlocked", action="store_true", help="build without the lock file that is there")
    parser.add_argument("--offline", action="store_true", help="use only the cache, never the network")
    parser.add_argument(
        "--with-dependencies", action="store_true", help="add a zip that installs with no network"
    )
    parser.add_argument("--dry-run", action="store_true", help="show and audit the plan, but write nothing")


def run(args: argparse.Namespace) -> int:
    from packager.assemble.build import build
    from packager.cli.build_report import build_fields, print_build

    result = build(
        **recipe_arguments(args),
        offline=args.offline,
        locked=args.locked,
        unlocked=args.unlocked,
        with_dependencies=args.with_dependencies,
        out=args.out,
        jobs=args.jobs,
        fast=args.fast,
        dry_run=args.dry_run,
    )
    fields = build_fields(result, dry_run=args.dry_run) if args.json else {}
    return show(args, result.findings, lambda: print_build(result, dry_run=args.dry_run), **fields)


def _jobs(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 256:
        raise argparse.ArgumentTypeError(f"`{text}` is not a number from 1 to 256")
    return int(text)
