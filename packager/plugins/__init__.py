"""The hooks through which both the built-in parts and other distributions extend packager."""

from functools import cache
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any

import pluggy

from packager.plugins.guard import as_list, blaming, broken, check_hook_names, check_value, duplicate, guarded
from packager.plugins.hooks import Hook, Hooks, Origin, hookimpl

__all__ = ["Hook", "hookimpl", "provided", "provided_with_origin"]

_ENTRY_POINT_GROUP = "packager"


def provided(hook: Hook, *built_in: ModuleType) -> dict[str, Any]:
    """Everything that the `built_in` modules and the installed plugins return from `hook`, by name."""
    return {name: value for name, (_, value) in provided_with_origin(hook, *built_in).items()}


def provided_with_origin(hook: Hook, *built_in: ModuleType) -> dict[str, tuple[Origin, Any]]:
    values: dict[str, tuple[Origin, Any]] = {}
    for origin, plugin in [*((Origin(module.__name__), module) for module in built_in), *_installed()]:
        for value in _values_of(origin, plugin, hook):
            if value.name in values:
                raise duplicate(hook, value.name, values[value.name][0], origin)
            values[value.name] = (origin, guarded(hook, value, origin) if origin.distribution else value)
    return values


@cache
def _installed() -> list[tuple[Origin, object]]:
    plugins = []
    for entry in sorted(entry_points(group=_ENTRY_POINT_GROUP), key=lambda entry: entry.value):
        name, version = (entry.dist.name, entry.dist.version) if entry.dist else (entry.name, None)
        origin = Origin(entry.value, name, version)
        with blaming(origin, "importing it"):
            plugins.append((origin, entry.load()))
    return plugins


def _values_of(origin: Origin, plugin: object, hook: Hook) -> list[Any]:
    manager = pluggy.PluginManager("packager")
    manager.add_hookspecs(Hooks)
    try:
        manager.register(plugin, origin.module)
    except pluggy.PluginValidationError as error:
        raise broken(origin, f"its hook is not a plain function without arguments\n{error}") from error
    check_hook_names(origin, plugin, {caller.name for caller in manager.get_hookcallers(plugin) or ()})
    values = []
    for implementation in getattr(manager.hook, hook).get_hookimpls():
        with blaming(origin, hook):
            values += as_list(implementation.function())
    if origin.distribution:
        for value in values:
            check_value(origin, hook, value)
    return values
