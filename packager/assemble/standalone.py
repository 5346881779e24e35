"""Joins a package of small modules into one readable script that needs nothing beside it."""

import pprint
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

# The modules are formatted by ruff, so patterns are enough, and many times faster than parsing.
_DOCSTRING = re.compile(r'\A"""(.*?)"""\n', re.DOTALL)
_IMPORT = re.compile(r"^(?:import (.+)|from (\S+) import (?:\(([^)]*)\)|(.+)))\n", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:(?:def|class) (\w+)|(\w+)(?:: [^=\n]+)? = )", re.MULTILINE)
_NESTED_RELATIVE_IMPORT = re.compile(r"\n +from \.\S* import ")
_RULE = "# " + "-" * 108


@dataclass(frozen=True, slots=True)
class _Module:
    title: str
    docstring: str
    body: str
    needs: tuple[Path, ...]
    imports: frozenset[tuple[str, str]]
    """What it takes from outside the script, as (module, name); the name is empty for `import module`."""


def join_modules(entry: Path, constants: Mapping[str, object]) -> bytes:
    """Return the module `entry`, after all the modules that it needs, as one script.

    The modules lie in packages side by side, and share one namespace once joined. So they import each
    other only at the top level, as `from .module import name` or `from package.module import name`, and
    no two define the same name. The entry's docstring becomes the script's. Each of `constants` replaces
    the one-line assignment of that name with a literal of plain data.
    """
    modules: dict[Path, _Module] = {}
    _collect(entry, modules, ())
    _check_names(modules)
    sections = [
        f"{_RULE}\n# {module.title}\n{_RULE}\n\n{module.body}\n" for module in modules.values() if module.body
    ]
    body = _with_constants("\n\n".join(sections), constants)
    imports = _import_block({pair for module in modules.values() for pair in module.imports})
    return f'"""{modules[entry].docstring}"""\n\n{imports}\n\n{body}'.encode()


def _collect(path: Path, modules: dict[Path, _Module], importers: tuple[Path, ...]) -> None:
    if path in importers:
        raise ValueError(f"{path.name} and {importers[-1].name} import each other")
    if path not in modules:
        module = _read_module(path)
        for needed in module.needs:
            _collect(needed, modules, (*importers, path))
        modules[path] = module


def _read_module(path: Path) -> _Module:
    text = path.read_text(encoding="utf-8")
    docstring = _DOCSTRING.match(text)
    if not docstring:
        raise ValueError(f"{path.name} has no docstring to head its section")
    if _NESTED_RELATIVE_IMPORT.search(text):
        raise ValueError(f"{path.name} imports a joined module below the top level")
    code = text[docstring.end() :]
    needs: list[Path] = []
    imports: set[tuple[str, str]] = set()
    for plain, source, wrapped, inline in _IMPORT.findall(code):
        names = [name.strip() for name in (wrapped or inline).split(",") if name.strip()]
        if plain:
            imports.add((plain, ""))
        elif joined := _joined_module(path, source):
            if any(" as " in name for name in names):
                raise ValueError(f"{path.name} renames what it imports from {source}")
            needs.append(joined)
        else:
            imports.update((source, name) for name in names)
    title = docstring[1].strip().splitlines()[0]
    return _Module(title, docstring[1], _IMPORT.sub("", code).strip(), tuple(needs), frozenset(imports))


def _joined_module(importer: Path, source: str) -> Path | None:
    if source.startswith("."):
        return importer.with_name(f"{source[1:]}.py")
    package, _, name = source.partition(".")
    path = importer.parent.parent / package / f"{name}.py"
    return path if name and path.is_file() else None


def _check_names(modules: Mapping[Path, _Module]) -> None:
    owners: dict[str, Path] = {}
    for path, module in modules.items():
        for declared, assigned in _DEFINITION.findall(module.body):
            name = declared or assigned
            if owners.setdefault(name, path) != path:
                raise ValueError(f"{owners[name].name} and {path.name} both define {name}")


def _with_constants(code: str, constants: Mapping[str, object]) -> str:
    # All places are found before any is filled, so that data is never taken for code.
    places = []
    for name, value in constants.items():
        place = re.search(rf"\n{re.escape(name)}(?:: [^=\n]+)? = (.+)", code)
        if not place:
            raise ValueError(f"no module assigns {name}")
        places.append((place.span(1), pprint.pformat(value, width=104, compact=True, sort_dicts=False)))
    for (start, end), literal in sorted(places, reverse=True):
        indented = literal.replace("\n", "\n    ")
        code = f"{code[:start]}(\n    {indented}\n){code[end:]}"
    return code


def _import_block(imports: set[tuple[str, str]]) -> str:
    names: dict[str, list[str]] = {}
    for module, name in sorted(imports):
        if name:
            names.setdefault(module, []).append(name)
    future = names.pop("__future__", None)
    lines = [f"from __future__ import {', '.join(future)}\n"] if future else []
    lines += [f"import {module}" for module, name in sorted(imports) if not name]
    lines += [f"from {module} import {', '.join(taken)}" for module, taken in names.items()]
    return "\n".join(lines)
