"""The hooks through which both the built-in parts and other distributions extend packager."""

from functools import cache
from importlib.metadata import entry_points
from itertools import chain
from types import ModuleType
from typing import Any

import pluggy

from packager.plugins.guard import blaming, broken, duplicate, guarded
from packager.plugins.hooks import VALUE_TYPES, Hook, Hooks, Origin, hookimpl

__all__ = ["Hook", "hookimpl", "provided", "provided_with_origin"]

_ENTRY_POINT_GROUP = "packager"


def provided(hook: Hook, *built_in: ModuleType) -> dict[str, Any]:
    """Everything that the `built_in` modules and the installed plugins return from `hook`, by name."""
    return {name: value for name, (_, value) in provided_with_origin(hook, *built_in).items()}


def provided_with_origin(hook: Hook, *built_in: ModuleType) -> dict[str, tuple[Origin, Any]]:
    values: dict[str, tuple[Origin, Any]] = {}
    yielding = [Origin(module.__name__) for module in built_in if hasattr(module, "YIELDS_TO_PLUGINS")]
    for origin, plugin in [*((Origin(module.__name__), module) for module in built_in), *_installed()]:
        with blaming(origin, hook):
            returned = list(chain.from_iterable(getattr(_hooks_of(origin, plugin), hook)()))
        for value in returned:
            checked = guarded(hook, value, origin) if origin.distribution else value
            if value.name in values and values[value.name][0] not in yielding:
                raise duplicate(hook, value.name, values[value.name][0], origin)
            values[value.name] = (origin, checked)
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


@cache
def _hooks_of(origin: Origin, plugin: object) -> pluggy.HookRelay:
    """A manager for each plugin, so that whatever goes wrong has that plugin's name."""
    manager = pluggy.PluginManager("packager")
    manager.add_hookspecs(Hooks)
    with blaming(origin, "registering its hooks"):
        manager.register(plugin, origin.module)
        manager.check_pending()
    marked = {caller.name for caller in manager.get_hookcallers(plugin) or ()}
    # pluggy would pass over these, and a rule that did not run would pass a bad release.
    if unmarked := [hook for hook in VALUE_TYPES if hasattr(plugin, hook) and hook not in marked]:
        raise broken(origin, f"`{unmarked[0]}` lacks the decorator @hookimpl")
    if not marked:
        raise broken(origin, f"it has none of the hooks {', '.join(VALUE_TYPES)}")
    return manager.hook
