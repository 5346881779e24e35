"""The hooks through which both the built-in parts and other distributions extend packager."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any, Literal

import pluggy

from packager.errors import InputError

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


class _Hooks:
    """Each hook returns values that have a unique `name`."""

    @_hookspec
    def packager_source_kinds(self) -> Iterable[Any] | None:
        """Return `packager.sources.kinds.SourceKind` values."""

    @_hookspec
    def packager_payload_kinds(self) -> Iterable[Any] | None:
        """Return `packager.assemble.payloads.PayloadKind` values."""

    @_hookspec
    def packager_audit_rules(self) -> Iterable[Any] | None:
        """Return `packager.audit.rule.Rule` values."""

    @_hookspec
    def packager_transports(self) -> Iterable[Any] | None:
        """Return the ways in which `verify` can reach a machine."""

    @_hookspec
    def packager_publishers(self) -> Iterable[Any] | None:
        """Return the kinds of destination that `publish` accepts."""


def provided(hook: Hook, *built_in: ModuleType) -> dict[str, Any]:
    """Everything that the `built_in` modules and the installed plugins return from `hook`, by name."""
    return {name: value for name, (_, value) in provided_with_origin(hook, *built_in).items()}


def provided_with_origin(hook: Hook, *built_in: ModuleType) -> dict[str, tuple[str, Any]]:
    manager = pluggy.PluginManager("packager")
    manager.add_hookspecs(_Hooks)
    for origin, plugin in [*((module.__name__, module) for module in built_in), *_installed_plugins()]:
        try:
            manager.register(plugin, origin)
            manager.check_pending()
        except (ValueError, pluggy.PluginValidationError) as error:
            raise _broken(origin, error) from error
    values: dict[str, tuple[str, Any]] = {}
    for implementation in getattr(manager.hook, hook).get_hookimpls():
        origin = implementation.plugin_name
        try:
            named = [(value.name, value) for value in implementation.function() or ()]
        except Exception as error:
            raise _broken(origin, error) from error
        for name, value in named:
            if name in values:
                raise InputError(
                    f"the plugins {values[name][0]} and {origin} both provide `{name}`",
                    "uninstall one of them",
                )
            values[name] = (origin, value)
    return values


@cache
def _installed_plugins() -> list[tuple[str, object]]:
    plugins = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.value):
        origin = f"{entry.name} ({entry.dist.name})" if entry.dist else entry.name
        try:
            plugins.append((origin, entry.load()))
        except Exception as error:
            raise _broken(origin, error) from error
    return plugins


def _broken(origin: str, error: Exception) -> InputError:
    return InputError(
        f"the plugin {origin} is broken: {type(error).__name__}: {error}", "update or uninstall it"
    )
