"""The hooks through which both the built-in parts and other distributions extend packager."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args

import pluggy

from packager.errors import InputError, MachineError, PackagerError

ENTRY_POINT_GROUP = "packager"

hookimpl = pluggy.HookimplMarker("packager")
_hookspec = pluggy.HookspecMarker("packager")

Hook = Literal[
    "packager_source_kinds",
    "packager_payload_kinds",
    "packager_audit_rules",
    "packager_transports",
    "packager_publishers",
]

# By name, because these classes belong to the layers above this one.
_VALUE_TYPES: Mapping[Hook, str] = {
    "packager_source_kinds": "packager.sources.kinds.SourceKind",
    "packager_payload_kinds": "packager.assemble.payloads.PayloadKind",
    "packager_audit_rules": "packager.audit.rule.Rule",
    "packager_transports": "packager.lab.transport.Transport",
    "packager_publishers": "packager.publish.publication.Publisher",
}
_RULE_RESULTS = ("packager.findings.Finding", "packager.audit.coverage.Component")


class _Hooks:
    """Each hook returns values of its class in `_VALUE_TYPES`, with unique names."""

    @_hookspec
    def packager_source_kinds(self) -> Iterable[Any] | None:
        """Return the kinds of place that a recipe's files can come from."""

    @_hookspec
    def packager_payload_kinds(self) -> Iterable[Any] | None:
        """Return the values that `kind` can have in a group of files."""

    @_hookspec
    def packager_audit_rules(self) -> Iterable[Any] | None:
        """Return the checks that `audit` and `build` run."""

    @_hookspec
    def packager_transports(self) -> Iterable[Any] | None:
        """Return the ways in which `verify` can reach a machine."""

    @_hookspec
    def packager_publishers(self) -> Iterable[Any] | None:
        """Return the kinds of destination that `publish` accepts."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a value came from."""

    module: str
    distribution: str | None = None
    """None for what is built in."""
    version: str | None = None

    def __str__(self) -> str:
        return f"{self.distribution} {self.version} ({self.module})" if self.distribution else self.module


def provided(hook: Hook, *built_in: ModuleType) -> dict[str, Any]:
    """Everything that the `built_in` modules and the installed plugins return from `hook`, by name."""
    return {name: value for name, (_, value) in provided_with_origin(hook, *built_in).items()}


def provided_with_origin(hook: Hook, *built_in: ModuleType) -> dict[str, tuple[Origin, Any]]:
    values: dict[str, tuple[Origin, Any]] = {}
    for origin, plugin in [*((Origin(module.__name__), module) for module in built_in), *_installed()]:
        for value in _values_of(origin, plugin, hook):
            if value.name in values:
                raise _duplicate(hook, value.name, values[value.name][0], origin)
            values[value.name] = (origin, _guarded(hook, value, origin) if origin.distribution else value)
    return values


@cache
def _installed() -> list[tuple[Origin, object]]:
    plugins = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.value):
        name, version = (entry.dist.name, entry.dist.version) if entry.dist else (entry.name, None)
        origin = Origin(entry.value, name, version)
        with _blaming(origin, "importing it"):
            plugins.append((origin, entry.load()))
    return plugins


def _values_of(origin: Origin, plugin: object, hook: Hook) -> list[Any]:
    manager = pluggy.PluginManager("packager")
    manager.add_hookspecs(_Hooks)
    try:
        manager.register(plugin, origin.module)
    except pluggy.PluginValidationError as error:
        raise _broken(origin, f"its hook is not a plain function without arguments\n{error}") from error
    _check_hook_names(origin, plugin, {caller.name for caller in manager.get_hookcallers(plugin) or ()})
    values = []
    for implementation in getattr(manager.hook, hook).get_hookimpls():
        with _blaming(origin, hook):
            values += _as_list(implementation.function())
    if origin.distribution:
        for value in values:
            _check_value(origin, hook, value)
    return values


def _check_hook_names(origin: Origin, plugin: object, marked: set[str]) -> None:
    hooks = get_args(Hook)
    if unknown := sorted(marked.difference(hooks)):
        raise _broken(origin, f"`{unknown[0]}` is not a hook\nthe hooks are {', '.join(hooks)}")
    if unmarked := [hook for hook in hooks if hasattr(plugin, hook) and hook not in marked]:
        raise _broken(origin, f"`{unmarked[0]}` lacks the decorator @packager.plugins.hookimpl")
    if not marked:
        raise _broken(origin, f"it has none of the hooks {', '.join(hooks)}")


def _check_value(origin: Origin, hook: Hook, value: Any) -> None:
    if not _is_a(value, _VALUE_TYPES[hook]):
        raise _broken(origin, f"{hook} gave a {type(value).__name__}, not a {_VALUE_TYPES[hook]}")
    if not isinstance(value.name, str) or not value.name.strip():
        raise _broken(origin, f"{hook} gave a value whose name is {value.name!r}")
    for field in fields(value):
        if "Callable" in str(field.type) and not callable(getattr(value, field.name)):
            raise _broken(origin, f"{field.name} of `{value.name}` is not a function")


def _guarded(hook: Hook, value: Any, origin: Origin) -> Any:
    """The value, with functions whose failures name the plugin instead of passing for packager's own."""

    def guard(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        doing = f"{name} of `{value.name}`"

        async def finish(pending: Awaitable[object]) -> object:
            with _blaming(origin, doing):
                return await pending

        def call(*args: object, **options: object) -> object:
            with _blaming(origin, doing):
                result = function(*args, **options)
                if inspect.isawaitable(result):
                    return finish(result)
                if isinstance(result, Iterator):
                    result = list(result)
            if expected := _unmet_result(hook, result):
                raise _broken(origin, f"{doing} gave {result!r:.80}, not {expected}")
            return result

        return call

    members = {field.name: getattr(value, field.name) for field in fields(value)}
    return replace(
        value, **{name: guard(name, member) for name, member in members.items() if callable(member)}
    )


def _unmet_result(hook: Hook, result: object) -> str | None:
    """What the function should have returned, if it did not."""
    items = list(result) if isinstance(result, Iterable) and not isinstance(result, str | bytes) else None
    match hook:
        case "packager_source_kinds":
            paths = [result] if items is None else items
            if not all(isinstance(path, Path) and path.exists() for path in paths):
                return "the pathlib.Path of something that exists, or a list of them"
        case "packager_payload_kinds":
            if items is None or not all(isinstance(item, str) for item in items):
                return "a list of the paths that it was given"
        case "packager_audit_rules":
            if items is None or not all(_is_a(item, *_RULE_RESULTS) for item in items):
                return "a list of packager.findings.Finding"
            if any(getattr(item, "severity", "note") not in ("error", "warning", "note") for item in items):
                return "findings whose severity is error, warning or note"
    return None


def _as_list(result: object) -> list[object]:
    if result is not None and (isinstance(result, str) or not isinstance(result, Iterable)):
        raise TypeError(f"it must return a list, not a {type(result).__name__}")
    return list(result or ())


def _is_a(value: object, *class_names: str) -> bool:
    return any(f"{kind.__module__}.{kind.__name__}" in class_names for kind in type(value).__mro__)


@contextmanager
def _blaming(origin: Origin, doing: str) -> Iterator[None]:
    try:
        yield
    except PackagerError:
        raise
    except OSError as error:
        raise MachineError(f"the plugin {origin} failed in {doing}: {error}") from error
    except (Exception, SystemExit) as error:
        raise _broken(origin, f"{doing} failed with {type(error).__name__}: {error}") from error


def _broken(origin: Origin, fault: str) -> InputError:
    return InputError(
        f"the plugin {origin} is broken: {fault}",
        f"update or uninstall {origin.distribution or origin.module}; --debug shows a traceback",
    )


def _duplicate(hook: Hook, name: str, first: Origin, second: Origin) -> InputError:
    what = f"the {hook.removeprefix('packager_').replace('_', ' ').removesuffix('s')} `{name}`"
    if first == second:
        return _broken(second, f"it provides {what} twice")
    if not first.distribution:
        return _broken(second, f"it provides {what}, which is built in")
    return InputError(f"the plugins {first} and {second} both provide {what}", "uninstall one of them")
