"""`packager schema`."""

import argparse
import json

EXAMPLES = ("packager schema > recipe.schema.json",)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{parser.description} A first line `#:schema recipe.schema.json` selects it."


def run(args: argparse.Namespace) -> int:
    from packager.recipe.schema import recipe_schema

    print(json.dumps(recipe_schema(), indent=2))
    return 0
