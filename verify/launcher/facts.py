"""The facts of this release."""

from __future__ import annotations

import fnmatch
import re
from dataclasses import dataclass
from typing import Any

# Filled in when the release is built, from the same data as release.json.
RELEASE_FACTS: dict[str, Any] = {}


@dataclass(frozen=True)
class Target:
    name: str
    label: str
    arch: str | None
    candidates: list[str]
    """What `arch` may turn out to be, while it is unknown."""
    adapters: list[str]


@dataclass(frozen=True)
class Provider:
    name: str
    """Its key in genai_config.json."""
    options: dict[str, str]
    ep_name: str
    package: str
    library: str
    path_variable: str


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    file: str
    sha256: str


@dataclass(frozen=True)
class Binary:
    name: str
    exports: list[str]
    loads: list[str | list[str]]
    """Patterns for the libraries that it loads by name. Of an inner list, one is enough."""


@dataclass(frozen=True)
class Release:
    version: str
    python: str
    platform: str
    sample: bool
    wheels: list[Wheel]
    helpers: list[str]
    targets: list[Target]
    driver: list[str]
    """Patterns for the libraries that the graphics driver supplies."""
    binaries: list[Binary]
    provider: Provider

    def from_driver(self, library: str) -> bool:
        return any(name_matches(library, pattern) for pattern in self.driver)


def read_release(facts: dict[str, Any]) -> Release:
    policy = facts["policy"]
    return Release(
        version=facts["version"],
        python=facts["python"],
        platform=facts["platform"],
        sample=facts["sample"],
        wheels=[Wheel(**wheel) for wheel in facts["wheels"]],
        helpers=facts["helpers"],
        targets=[Target(**target) for target in policy["targets"]],
        driver=policy["driver"],
        binaries=[Binary(**binary) for binary in policy["binaries"]],
        provider=Provider(**policy["provider"]),
    )


def canonical_name(distribution: str) -> str:
    """The name as a wheel's file name spells it."""
    return re.sub(r"[-_.]+", "_", distribution).lower()


def name_matches(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name.lower(), pattern.lower())
