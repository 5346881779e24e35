"""What `build` and `lock` share: from a recipe and the command line's changes to a plan."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from packager.assemble.choose.payloads import payload_kinds
from packager.assemble.choose.source_wheels import keep_metadata
from packager.assemble.compressor import Compressor
from packager.assemble.plan import Plan
from packager.assemble.planner import Planner
from packager.assemble.pythons import refuse_same_archive
from packager.assemble.scan import RememberingScanner, Scanner
from packager.assemble.workers import Workers
from packager.cache import cache_root
from packager.cache.upkeep import using_cache
from packager.errors import InputError
from packager.lock.file import Lock
from packager.progress import Progress
from packager.recipe.load import load_release
from packager.recipe.parts import listed_pythons
from packager.recipe.pythons import chosen_pythons, with_python
from packager.recipe.release import Release
from packager.sources.kinds import source_kinds
from packager.sources.network import offline_if
from packager.sources.resolve import Sources, override_sources

DEFAULT_OUT = Path("wheelhouse")


@dataclass(frozen=True, kw_only=True)
class Inputs:
    recipe: Path
    sources: Mapping[str, str] = field(default_factory=dict)
    targets: Sequence[str] = ()
    values: Mapping[str, str] = field(default_factory=dict)
    python: str | Sequence[str] | None = None
    sample: bool = False
    refresh: bool = False
    offline: bool = False
    lock: Lock | None = None
    jobs: int | None = None
    level: int | None = None
    """Of compression, if the plan is to be written: new files are then compressed while it is made."""


@dataclass(frozen=True)
class Planned:
    release: Release
    sources: Sources
    plan: Plan
    workers: Workers
    others: tuple["Planned", ...] = ()
    """For the release's further Pythons."""
    compressor: Compressor | None = None

    @property
    def each(self) -> tuple["Planned", ...]:
        return (self, *self.others)


@contextmanager
def planning(inputs: Inputs, outputs: Sequence[Path], progress: Progress) -> Iterator[Planned]:
    """The plan's files can be read until the block ends. `outputs` never count as part of a source."""
    if inputs.offline and inputs.refresh:
        raise InputError("--refresh needs the network, which --offline forbids", "leave one of them out")
    pythons = chosen_pythons(inputs.python) or listed_pythons(inputs.recipe)
    releases = [_load(inputs, python, len(pythons) > 1) for python in pythons or [None]]
    refuse_same_archive(releases)
    with offline_if(inputs.offline), using_cache(), Workers(inputs.jobs) as workers:
        scanner = RememberingScanner(workers) if releases[1:] else Scanner(workers)
        compressor = Compressor(workers, inputs.level) if inputs.level else None
        when_new = compressor.start if compressor else None
        done: list[Planned] = []
        for release in releases:
            if releases[1:]:
                progress.say(f"Planning for Python {release.python}")
            if inputs.sample:
                release = _with_samples(release, progress)
            sources = Sources(
                release,
                progress,
                refresh=inputs.refresh,
                skip=[*outputs, DEFAULT_OUT, cache_root()],
                locked=inputs.lock.for_python(release.python).sources if inputs.lock else None,
                earlier=[planned.sources for planned in done],
            )
            release, followed = keep_metadata(release, sources)
            plan = Planner(release, sources, workers, progress, scanner, when_new).plan(sample=inputs.sample)
            plan = replace(
                plan, recipe=inputs.recipe.stem, python=release.python, findings=(*followed, *plan.findings)
            )
            done.append(Planned(release, sources, plan, workers))
        if compressor:
            # A file that was edited or dropped on the way is not shipped as it was read.
            compressor.keep_only(f.scan.fingerprint for one in done for f in one.plan.packed_files())
        yield replace(done[0], others=tuple(done[1:]), compressor=compressor)


def _load(inputs: Inputs, python: str | None, is_one_of_several: bool) -> Release:
    release = load_release(
        inputs.recipe,
        source_kinds=source_kinds(),
        payload_kinds=payload_kinds(),
        targets=inputs.targets,
        values=inputs.values,
        python=python,
        is_one_of_several=is_one_of_several,
    )
    return override_sources(
        release, {name: with_python(place, release.python) for name, place in inputs.sources.items()}
    )


def _with_samples(release: Release, progress: Progress) -> Release:
    from packager.sample.named import cached_sample

    marked = [source for source in release.sources.values() if source.sample]
    if not marked:
        raise InputError(
            "this recipe has no source that --sample could replace",
            "set `sample = true` on a source that is laid out like `packager sample DIR`",
        )
    # One that was given on the command line has no place, and stays.
    samples = {
        source.name: f"path:{cached_sample(source.sample, release.python, release.platform, progress)}"
        for source in marked
        if source.place
    }
    return override_sources(release, samples)
