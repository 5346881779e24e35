"""The stand-ins that a recipe's `sample` key can name."""

from pathlib import Path

from packager.progress import Progress
from packager.sample.payload import cached_payload


def cached_sample(name: bool | str, python: str, platform: str, progress: Progress) -> Path:
    return cached_payload(python, platform, progress)
