"""What a release's wheels need from the index, chosen for the target and not for this machine."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from packager.cache import cached_folder
from packager.errors import InputError
from packager.progress import SILENT, Progress
from packager.sources.network import is_offline, require_network
from packager.sources.pypi import NoWheelError, fetch_wheel, parse_pin
from packager.sources.resolvers import Question, Resolution, WheelMetadata, ask_uv
from packager.wheelfile.metadata import wheel_metadata

_SCHEMA = 2
_FETCHES_AT_ONCE = 4


def fetch_dependencies(
    wheels: Sequence[Path | WheelMetadata],
    requirements: Sequence[str],
    python: str,
    platform: str,
    progress: Progress = SILENT,
    *,
    indexes: Sequence[str] = (),
    refresh: bool = False,
    kept: Mapping[str, str | None] | None = None,
    resolver: Callable[[Question, Path], Resolution] = ask_uv,
) -> list[Path]:
    """The cached wheels that, with `wheels`, let pip install `wheels` and `requirements` offline.

    The last answer serves again, unless `refresh` is set and the network may be used.
    `kept` has each `name===version` that is to stay if it can, with the hash that it must then have.
    """
    hashes = kept or {}
    wanted = sorted(map(_checked_requirement, requirements))
    own = [WheelMetadata(w.name, wheel_metadata(w)) if isinstance(w, Path) else w for w in wheels]
    question = Question(own, wanted, python, platform, indexes, preferred=list(hashes))
    fetched: list[Path] = []

    def fetch(pin: str, listed: Sequence[str] | None) -> Path:
        return fetch_wheel(
            pin,
            python,
            platform,
            progress,
            indexes=indexes,
            projects=question.projects,
            sha256=hashes.get(pin),
            current=listed,
        )

    def fetch_each(pins: Mapping[str, Sequence[str] | None]) -> dict[str, Future[Path]]:
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            # A new thread would not know of --offline.
            return {pin: pool.submit(copy_context().run, fetch, pin, pins[pin]) for pin in pins}

    def resolve(folder: Path) -> None:
        require_network("the list of dependencies")
        progress.say(f"Resolving dependencies for Python {python} on {platform}")
        narrowed = question
        while True:
            with tempfile.TemporaryDirectory(prefix="packager-") as scratch:
                fetches = fetch_each(resolver(narrowed, Path(scratch)))
            limits = _limits_after(fetches)
            if not limits:
                break
            narrowed = replace(narrowed, limits=[*narrowed.limits, *limits])
        fetched.extend(one.result() for one in fetches.values())
        (folder / "pins.json").write_text(json.dumps(list(fetches)), encoding="utf-8")

    metadata = sorted((wheel.filename, wheel.metadata) for wheel in own)
    key = hashlib.sha256(repr((_SCHEMA, python, platform, wanted, *indexes, metadata)).encode()).hexdigest()
    is_asked_again = refresh and not is_offline()
    folder = cached_folder("pypi", f"resolution-{key[:16]}", resolve, checked=True, refresh=is_asked_again)
    if fetched:
        return fetched
    pins = json.loads((folder / "pins.json").read_bytes())
    return [one.result() for one in fetch_each(dict.fromkeys(pins)).values()]


def _limits_after(fetches: Mapping[str, Future[Path]]) -> list[str]:
    """Constraints that rule out the chosen versions that have no wheel for the target.

    Neither resolver can be told every tag, so each is given a wider one, and pip has the last word.
    """
    limits = []
    for pin, fetch in fetches.items():
        error = fetch.exception()
        if isinstance(error, NoWheelError):
            name, version = parse_pin(pin)
            older = [other for other in error.versions if other < Version(version)]
            if not older:
                raise error
            limits.append(f"{name}<={max(older).public},!={version}")
    return limits


def _checked_requirement(text: str) -> str:
    hint = "write a name on the index, as in `pandas` or `numpy>=2`"
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise InputError(f"`{text}` is not a requirement", hint) from error
    if requirement.url:
        raise InputError(f"the requirement for {requirement.name} is a URL", hint)
    return str(requirement)
