"""Holds a plugin to its hooks' terms, so that its faults are reported under its own name."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from packager.errors import InputError, MachineError, PackagerError
from packager.plugins.hooks import VALUE_TYPES, Hook, Origin

_RULE_RESULTS = ("packager.findings.Finding", "packager.audit.coverage.Component")
# How a vendor's reader says that the file is at fault.
_DAMAGED_INPUT = "packager.formats.view.FormatError"


def check_value(origin: Origin, hook: Hook, value: Any) -> None:
    if not _is_a(value, VALUE_TYPES[hook]):
        wanted = VALUE_TYPES[hook].rpartition(".")[2]
        raise broken(origin, f"{hook} gave a {type(value).__name__}, not a packager.plugin_api.{wanted}")
    if not isinstance(value.name, str) or not value.name.strip():
        raise broken(origin, f"{hook} gave a value whose name is {value.name!r}")
    for field in fields(value):
        member = getattr(value, field.name)
        if "Callable" in str(field.type) and not callable(member) and member is not field.default:
            raise broken(origin, f"{field.name} of `{value.name}` is not a function")


def guarded(hook: Hook, value: Any, origin: Origin) -> Any:
    """The value, with functions whose failures name the plugin instead of passing for packager's own."""
    check_value(origin, hook, value)

    def guard(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        doing = f"{name} of `{value.name}`"

        async def finish(pending: Awaitable[object]) -> object:
            with blaming(origin, doing):
                return await pending

        def call(*args: object, **options: object) -> object:
            with blaming(origin, doing):
                result = function(*args, **options)
                if inspect.isawaitable(result):
                    return finish(result)
                if isinstance(result, Iterator):
                    result = list(result)
            if expected := _unmet_result(hook, result):
                raise broken(origin, f"{doing} gave {result!r:.80}, not {expected}")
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
                return "a list of packager.plugin_api.Finding"
            if any(getattr(item, "severity", "note") not in ("error", "warning", "note") for item in items):
                return "findings whose severity is error, warning or note"
    return None


def _is_a(value: object, *class_names: str) -> bool:
    return any(f"{kind.__module__}.{kind.__name__}" in class_names for kind in type(value).__mro__)


@contextmanager
def blaming(origin: Origin, doing: str) -> Iterator[None]:
    try:
        yield
    except PackagerError:
        raise
    except OSError as error:
        raise MachineError(f"the plugin {origin} failed in {doing}: {error}") from error
    except (Exception, SystemExit) as error:
        if _is_a(error, _DAMAGED_INPUT):
            raise
        raise broken(origin, f"{doing} failed with {type(error).__name__}: {error}") from error


def broken(origin: Origin, fault: str) -> InputError:
    return InputError(
        f"the plugin {origin} is broken: {fault}",
        f"update or uninstall {origin.distribution or origin.module}; --debug shows a traceback",
    )


def duplicate(hook: Hook, name: str, first: Origin, second: Origin) -> InputError:
    what = f"the {hook.removeprefix('packager_').replace('_', ' ').removesuffix('s')} `{name}`"
    if first == second:
        return broken(second, f"it provides {what} twice")
    if not first.distribution:
        return broken(second, f"it provides {what}, which is built in")
    return InputError(f"the plugins {first} and {second} both provide {what}", "uninstall one of them")
