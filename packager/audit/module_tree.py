"""The modules of an installation, and the imports among them that cannot succeed.

Statements are found by pattern, which is many times faster than parsing. Only a suspect's file is parsed.
"""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, islice
from typing import NamedTuple, cast

from packager.audit.image import SITE_PACKAGES, InstalledFile, InstallImage, Wheel
from packager.audit.python_paths import LARGEST_SOURCE, parsed
from packager.grouping import grouped
from packager.wheelfile.names import wheel_name

_MODULE = re.compile(r"([\w/]+?)(?:/__init__)?(?:\.pyc?|(?:\.[\w-]+)?\.(so|pyd))")
_MODULE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")
_IMPORT = rb"(?:from +([.\w]+) +import\b *(\([^)]{0,20000}\)|.*)|import +(.*))"
_AT_MARGIN, _ANYWHERE = (re.compile(rb"\n(%s)%s" % (indent, _IMPORT)) for indent in (b"", rb"[ \t]*"))
_MAKES_MODULES = re.compile(rb"__path__|sys\.modules|meta_path|declare_namespace")
_MOST_MODULES, _MOST_STATEMENTS, _MOST_SUSPECTS = 2000, 2000, 200


class Statement(NamedTuple):
    file: InstalledFile
    source: bytes
    start: int
    is_nested: bool
    """Whether it is in a function, a condition or a `try`."""
    required: tuple[str, ...]
    names: tuple[str, ...]
    """What follows `from x import`, as `x.name`. Each may be a module or an attribute."""

    @property
    def modules(self) -> tuple[str, ...]:
        return (*self.required, *self.names)

    def is_code(self) -> bool:
        """False for an example in a string."""
        return self.source.count(b"\n", 0, self.start) + 1 in _import_lines(self.source)


@lru_cache(maxsize=8)
def _import_lines(source: bytes) -> set[int]:
    nodes = ast.walk(tree) if (tree := parsed(source)) else ()
    return {node.lineno for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)}


def module_of(file: InstalledFile) -> str | None:
    """The dotted name under which the wheel's own system would import it."""
    if not (file.path.startswith(SITE_PACKAGES) and file.path.endswith(_MODULE_SUFFIXES)):
        return None
    match = _MODULE.fullmatch(file.path, len(SITE_PACKAGES) + 1)
    foreign = "so" if file.wheel.machines else "pyd" if file.wheel.linux_machines else ""
    return match[1].replace("/", ".") if match and match[2] != foreign else None


def statements(file: InstalledFile, source: bytes, *, nested: bool = False) -> Iterator[Statement]:
    package = file.path.removeprefix(f"{SITE_PACKAGES}/").split("/")[:-1]
    for match in islice((_ANYWHERE if nested else _AT_MARGIN).finditer(b"\n" + source), _MOST_STATEMENTS):
        indent, origin, names, modules = (part.decode(errors="replace") for part in match.groups(b""))
        words = re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub(r"[#;].*", "", names or modules))
        level = len(origin) - len(origin := origin.lstrip("."))
        if level > len(package):
            continue
        origin = ".".join(filter(None, (*(package[: len(package) - level + 1] if level else ()), origin)))
        parts = ((origin,), tuple(f"{origin}.{word}" for word in words)) if origin else (tuple(words), ())
        yield Statement(file, source, match.start(), bool(indent), *parts)


class ModuleTree:
    def __init__(self, image: InstallImage) -> None:
        self._all = (*image.files, *(image.dependencies.files if image.dependencies else ()))
        named = ((module, file) for file in self._all if (module := module_of(file)))
        self.files = grouped(sorted(named, key=lambda pair: _precedence(pair[1])))
        folders = {file.path.rpartition("/")[0] for file in self._all}
        dotted = (folder.removeprefix(f"{SITE_PACKAGES}/").replace("/", ".") for folder in folders)
        self._suspects_left = _MOST_SUSPECTS
        self._folders = {parent for folder in dotted for parent in with_parents(folder)}

    @classmethod
    def of(cls, image: InstallImage) -> "ModuleTree":
        if cls not in image.derived:
            image.derived[cls] = cls(image)
        return cast(ModuleTree, image.derived[cls])

    def broken_imports(self, wheel: Wheel) -> Iterator[tuple[str, Statement, bool]]:
        """Each absent module that `import` always leads to, and whether a native one comes first."""
        tops = [name for name, files in self.files.items() if "." not in name and files[0].wheel is wheel]
        seen: set[str] = set()
        for top in (top for top in tops if not re.fullmatch(r"tests?|examples?|docs?|benchmarks?", top)):
            running: list[Iterator[tuple[str, Statement | None]]] = [iter([(top, None)])]
            follows_native = False
            while running and len(seen) < _MOST_MODULES:
                module, statement = next(running[-1], ("", None))
                if not module:
                    running.pop()
                elif module in self.files and module not in seen:
                    seen.add(module)
                    file = self.files[module][0]
                    follows_native |= bool(file.member.facts)
                    running += [steps(file)] if file.wheel is wheel and file.name.endswith(".py") else []
                elif statement and module not in seen and self._is_broken(module, statement, wheel):
                    seen.add(module)
                    yield module, statement, follows_native

    def first_absent(self, module: str, wheel: Wheel) -> str | None:
        """The first step to `module` that is surely not there, within one of the wheel's own packages."""
        parents: list[InstalledFile] = []
        for name in with_parents(module):
            if name not in self.files:
                is_sure = parents and name not in self._folders and not self._may_be_filled(parents, wheel)
                return name if is_sure else None
            parents.append(self.files[name][0])
            if parents[-1].name != "__init__.py" or parents[-1].wheel is not wheel:
                break
        return None

    def misnamed(self, module: str) -> InstalledFile | None:
        """A binary that was meant to be this module."""
        folder, _, stem = f"{SITE_PACKAGES}/{module.replace('.', '/')}".lower().rpartition("/")
        beside = (file for file in self._all if file.member.facts and file.folder == folder)
        return next(
            (f for f in beside if f.name.lower().partition(".")[0] in (stem, f"lib{stem}", f"{stem}_d")), None
        )

    def _is_broken(self, module: str, statement: Statement, wheel: Wheel) -> bool:
        parent, _, name = module.rpartition(".")
        if parent not in self.files or self.files[parent][0].name != "__init__.py" or module in self._folders:
            return False
        # Only in the package's own first lines is it known that no attribute has the name.
        is_name = module in statement.names
        if (is_name and self.files[parent][0] is not statement.file) or not self._suspects_left:
            return False
        self._suspects_left -= 1
        binding = rb"\b%s\b|import \*|__getattr__|globals\(" % name.encode()
        if is_name and re.search(binding, statement.source[: statement.start]):
            return False
        return (
            self.first_absent(module, wheel) == module
            and not _MAKES_MODULES.search(statement.source)
            and statement.is_code()
        )

    def _may_be_filled(self, parents: list[InstalledFile], wheel: Wheel) -> bool:
        """By the package's own code, or by a required distribution of the same family."""
        family = {wheel_name(name).partition("_")[0] for name in (wheel.name, f"{module_of(parents[0])}")}
        required = (
            wheel_name(re.split(r"[^\w.-]", text)[0]) for text in wheel.metadata.get("requires-dist", ())
        )
        return (
            any(word in name for name in required for word in family if name != wheel_name(wheel.name))
            or any(member.name.endswith(".pth") for member in wheel.members)
            or any(_MAKES_MODULES.search(parent.member.read(LARGEST_SOURCE)) for parent in parents)
        )


def steps(file: InstalledFile) -> Iterator[tuple[str, Statement]]:
    for statement in statements(file, file.member.read(LARGEST_SOURCE)):
        yield from ((step, statement) for module in statement.required for step in with_parents(module))
        yield from ((name, statement) for name in statement.names)


def with_parents(module: str) -> Iterator[str]:
    return accumulate(module.split(".")[:64], lambda parent, name: f"{parent}.{name}")


def _precedence(file: InstalledFile) -> tuple[bool, bool, int]:
    """Python takes a package first, then a native module, and of those the one with a tag."""
    return not file.name.startswith("__init__."), file.name.endswith((".py", ".pyc")), -file.name.count(".")
