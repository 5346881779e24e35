"""Compares a build's inputs with its lock, and a lock with the one before it."""

from collections.abc import Iterator

from packager.findings import Finding
from packager.lock.file import UNLOCKED_HINT, Lock


def drift_findings(locked: Lock, actual: Lock, place: str) -> list[Finding]:
    """`actual` needs no packages: they follow from the requirements, and are checked when fetched."""
    return [drift_finding(text, place) for text in _differences(locked, actual)]


def drift_finding(message: str, place: str) -> Finding:
    hint = f"if the change is meant, run `packager lock` with the options of this build; {UNLOCKED_HINT}"
    return Finding("lock-drift", "error", message, hint, path=place)


def _differences(locked: Lock, actual: Lock) -> Iterator[str]:
    was = f"Python {', '.join(lock.python for lock in locked.each)} on {locked.platform}"
    if locked.sample and not actual.sample:
        yield "the lock was made with --sample, and this build is not of the stand-in"
        return
    locked = locked.for_python(actual.python)
    if (locked.python, locked.platform) != (actual.python, actual.platform):
        yield f"the lock is for {was}, but the build is for Python {actual.python} on {actual.platform}"
        return
    if locked.indexes != actual.indexes:
        yield "the lock does not record the recipe's present `indexes`, so its pins may be from others"
    for name in sorted(actual.sources):
        if name not in locked.sources:
            yield f"the source `{name}` is not in the lock"
        elif locked.sources[name] != actual.sources[name]:
            yield f"the source `{name}` has changed: its hash is now {actual.sources[name]}"
    if added := sorted({*actual.requirements} - {*locked.requirements}):
        yield f"these requirements are not in the lock: {', '.join(added)}"
    # A build for some of the GPUs needs only a part of the lock.
    if not actual.targets:
        yield from unused_pins(locked, actual)


def unused_pins(locked: Lock, actual: Lock) -> Iterator[str]:
    for name in sorted(locked.sources.keys() - actual.sources.keys()):
        yield f"the lock pins the source `{name}`, which this build does not read"
    if removed := sorted({*locked.requirements} - {*actual.requirements}):
        yield f"these locked requirements are gone: {', '.join(removed)}"


def moved_pins(earlier: Lock, later: Lock) -> Iterator[str]:
    """What the later pins differently, or not at all."""
    for old in earlier.each:
        new = later.for_python(old.python)
        if new.python != old.python:
            yield f"Python {old.python} is no longer pinned"
            continue
        for name, sha256 in old.sources.items():
            if new.sources.get(name, sha256) != sha256:
                yield f"the source `{name}` has other bytes"
        packages = {package.name: package for package in new.packages}
        for was in old.packages:
            now = packages.get(was.name)
            if not now:
                yield f"{was.name} is no longer pinned"
            elif now.version != was.version:
                yield f"{was.name} goes from {was.version} to {now.version}"
            elif now.sha256 != was.sha256:
                yield f"{was.name} {was.version} has other bytes"
