"""Finds recipes by name. `./recipes` wins over the copy that comes with the tool."""

from pathlib import Path

from packager.bundled import bundled_folder
from packager.errors import InputError
from packager.recipe.toml_file import suggest

TARGETS_FILE = "targets.toml"


def recipe_folders() -> tuple[Path, Path]:
    return Path("recipes"), bundled_folder("recipes")


def find_recipe(release: str) -> Path:
    """The file for a name such as `0.5.1` or `examples/openvino`."""
    known = {
        path.relative_to(folder).as_posix().removesuffix(".toml"): path
        for folder in reversed(recipe_folders())
        for pattern in ("*.toml", "examples/*.toml")
        for path in folder.glob(pattern)
        if path.name != TARGETS_FILE
    }
    if found := known.get(release) or known.get(release.removeprefix("v")):
        return found
    hint = "a file goes after --recipe" if release.endswith(".toml") else suggest(release, known, "releases")
    raise InputError(f"there is no recipe for the release `{release}`", hint)


def is_bundled(recipe: Path) -> bool:
    local, bundled = (folder.resolve() for folder in recipe_folders())
    return local != bundled and recipe.resolve().is_relative_to(bundled)
