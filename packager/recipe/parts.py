"""Reads a recipe and the files that it includes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import AliasPath, Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from packager.errors import InputError, suggest
from packager.files import written_path
from packager.findings import Finding
from packager.recipe.model import Preamble, RecipeFile
from packager.recipe.pythons import Pythons, python_values
from packager.recipe.toml_file import Place, load_toml

Part = tuple[RecipeFile, Place]


class _PythonKey(Preamble):
    python: Annotated[Pythons, Field(validation_alias=AliasPath("release", "python"))] = ()

    @field_validator("python", mode="wrap")
    @classmethod
    def _unless_wrong(cls, value: object, handler: ValidatorFunctionWrapHandler) -> object:
        """A mistake is reported later, with the file's others."""
        with suppress(ValidationError):
            return handler(value)
        return ()


def listed_pythons(path: Path) -> tuple[str, ...]:
    return next((p.python for p, _ in reversed(list(_preambles(path, set(), []))) if p.python), ())


def read_parts(
    path: Path, values: Mapping[str, str], of_python: Mapping[str, str] | None = None
) -> list[Part]:
    """Each file once, after those that it includes. `values` replace the recipe's own [values]."""
    problems: list[Finding] = []
    preambles = list(_preambles(path, set(), problems))
    known = {name: value for preamble, _ in preambles for name, value in preamble.constants.items()}
    for name, value in values.items():
        if name not in known and not problems:
            hint = "use --python" if name == "python" else suggest(name, ["version", *known], "values")
            raise InputError(f"the recipe has no value `{name}`", hint)
        if not value.isprintable():
            raise InputError(f"the value for `{name}` holds a control character")
    known = {**(of_python or python_values("3.0")), **known}
    parts = []
    for _, file in preambles:
        try:
            parts.append(load_toml(file, RecipeFile, {**known, **values}))
        except InputError as error:
            problems += error.findings
    if problems:
        raise InputError.from_findings(problems)
    return parts


def beside(place: Place, name: str) -> Path:
    """Raises InputError for a path that cannot be meant for this machine."""
    try:
        return written_path(place.file.parent, name)
    except InputError as error:
        raise InputError(error.message, error.hint, path=str(place)) from error


def _preambles(path: Path, seen: set[Path], problems: list[Finding]) -> Iterator[tuple[_PythonKey, Path]]:
    seen.add(path.resolve())
    try:
        preamble, top = load_toml(path, _PythonKey)
    except InputError as error:
        problems += error.findings
        return
    for index, name in enumerate(preamble.include):
        included = beside(top.at("include", index), name)
        if not included.is_file():
            others = (other.name for other in included.parent.glob("*.toml"))
            hint = suggest(included.name, others, "TOML files there")
            problems.append(top.at("include", index).problem(f"there is no file `{name}` to include", hint))
        elif included.resolve() not in seen:
            yield from _preambles(included, seen, problems)
    yield preamble, path
