"""`packager lock`."""

import argparse

from packager.cli.recipe_options import add_recipe_options, recipe_arguments

EXAMPLES = (
    "packager lock --release 0.5.1 --source hipep=hipep_0.5.1_windows.zip",
    "packager lock --recipe demo.toml",
    "packager lock --recipe demo.toml --upgrade numpy",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_recipe_options(parser)
    parser.add_argument(
        "--upgrade",
        metavar="PACKAGE",
        nargs="*",
        action="extend",
        help="move these packages' pins to the newest versions; with no name, all",
    )


def run(args: argparse.Namespace) -> int:
    from packager.assemble.locking import lock
    from packager.cli.output import counted, print_table, printable, show
    from packager.files import display_path
    from packager.grouping import grouped

    result = lock(**recipe_arguments(args), upgrade=args.upgrade or args.upgrade == [])
    if args.json or args.quiet:
        fields = result.lock.model_dump(exclude={"schema_version"})
        return show(args, (), print, path=str(result.path), changes=result.changes, **fields)
    locks = result.lock.each
    sources = grouped(
        ((name, "source", sha256), one.python) for one in locks for name, sha256 in one.sources.items()
    )
    packages = grouped(((p.name, p.version, p.sha256), one.python) for one in locks for p in one.packages)
    rows = [
        (*row, " ".join(pythons)) for pins in (sources, packages) for row, pythons in sorted(pins.items())
    ]
    columns = 4 if result.lock.others else 3
    print_table(("Name", "Version", "SHA-256", "Python")[:columns], [row[:columns] for row in rows])
    pinned = f"{counted(len(sources), 'source')} and {counted(len(packages), 'package')}"
    pythons = f" for {len(locks)} Pythons" if result.lock.others else ""
    changes = [printable(f"Changed: {change}.") for change in result.changes]
    print("", *changes, printable(f"Pinned {pinned}{pythons} in {display_path(result.path)}."), sep="\n")
    return 0
