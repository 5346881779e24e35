"""The recipes that come with the tool."""

import re
from pathlib import Path

from packager.bundled import bundled_folder
from packager.errors import InputError, suggest
from packager.files import read_text, refuse_to_overwrite, write_atomically
from packager.recipe.locate import recipes_in
from packager.recipe.parts import beside, read_parts


def bundled_recipes() -> dict[str, str]:
    """The first sentence of each one's opening comment."""
    texts = {name: read_text(path) for name, path in recipes_in(bundled_folder("recipes")).items()}
    comments = {name: " ".join(re.findall(r"(?m)^# (.+)", text)) for name, text in texts.items()}
    return {name: comment.partition(". ")[0].removesuffix(".") for name, comment in comments.items()}


def copy_recipe(name: str, folder: Path) -> list[Path]:
    """With all the files that it names, in the same layout. The recipe itself comes first."""
    top = bundled_folder("recipes")
    if name not in (known := recipes_in(top)):
        raise InputError(f"there is no bundled recipe `{name}`", suggest(name, known, "recipes"))
    sources = [known[name], top / "recipe.schema.json"]
    for file, place in read_parts(known[name], {}):
        sources += [place.file, *(beside(place, wheel.init) for wheel in file.wheels if wheel.init)]
    copies = {folder / source.resolve().relative_to(top): source for source in sources}
    refuse_to_overwrite(copies, "choose another folder")
    for path, source in copies.items():
        if not path.exists():
            write_atomically(path, source.read_bytes())
    return list(copies)
