"""Merges a recipe with the files that it includes, and checks what refers from one part to another."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from packager.errors import InputError
from packager.files import display_path
from packager.findings import Finding
from packager.recipe.info import Policy, Target
from packager.recipe.model import FilesTable, RecipeFile, ReleaseTable, SourceTable, WheelTable
from packager.recipe.release import SAME_AS, FileGroup, Release, Source, WheelRecipe
from packager.recipe.targets import find_target, known_targets, resolve_targets, targets_from_tables
from packager.recipe.toml_file import Place, load_toml, suggest

_Part = tuple[RecipeFile, Place]
_SOURCE_OPTIONS = ("sha256", "sample", "license_files")


def load_release(
    path: Path,
    *,
    source_kinds: Collection[str],
    payload_kinds: Collection[str],
    targets: Sequence[str] = (),
) -> Release:
    """Read the recipe at `path`. `targets` are the command line's `--target` words."""
    problems: list[Finding] = []
    parts = list(_read_parts(path, set(), problems))
    _stop_on(problems)
    table, places = _release_table(parts, problems)
    _stop_on(problems)
    assert table.version and table.python and table.platform and table.archive

    written = {name: (t, top.at("sources", name)) for file, top in parts for name, t in file.sources.items()}
    sources = {
        name: _source(name, source, place, table.version, source_kinds, problems)
        for name, (source, place) in written.items()
    }
    wheels = tuple(
        _wheel(wheel, top.at("wheels", index))
        for file, top in parts
        for index, wheel in enumerate(file.wheels)
    )
    groups = tuple(group for file, top in parts for group in _groups(file.files, top))
    chosen = _targets(table.targets, places.get("targets"), parts, targets, problems)
    policy = _policy([file for file, _ in parts], chosen, table.max_wheel_size)

    every_group = [*groups, *(group for wheel in wheels for group in wheel.groups)]
    problems += _source_reference_problems(sources, wheels, every_group)
    problems += _group_problems(every_group, payload_kinds, chosen)
    problems += _wheel_problems(wheels, parts[-1][1])
    if table.launcher and not policy.provider:
        problems.append(places["launcher"].problem("the launcher needs a provider", "add a [provider] table"))
    _stop_on(problems)
    return Release(
        version=table.version,
        python=table.python,
        platform=table.platform,
        archive=table.archive,
        launcher=table.launcher,
        helpers=table.helpers,
        suite=table.suite,
        sources=sources,
        wheels=wheels,
        groups=groups,
        policy=policy,
    )


def _stop_on(problems: list[Finding]) -> None:
    if problems:
        raise InputError.from_findings(problems)


def _beside(place: Place, name: str) -> Path:
    return place.file.parent / name.replace("\\", "/")


def _read_parts(path: Path, seen: set[Path], problems: list[Finding]) -> Iterator[_Part]:
    """Each file once, and after those that it includes."""
    seen.add(path.resolve())
    try:
        file, top = load_toml(path, RecipeFile)
    except InputError as error:
        problems += error.findings
        return
    for index, name in enumerate(file.include):
        included = _beside(top, name)
        if not included.is_file():
            others = (other.name for other in included.parent.glob("*.toml"))
            hint = suggest(included.name, others, "TOML files there")
            problems.append(top.at("include", index).problem(f"there is no file `{name}` to include", hint))
        elif included.resolve() not in seen:
            yield from _read_parts(included, seen, problems)
    yield file, top


def _release_table(parts: list[_Part], problems: list[Finding]) -> tuple[ReleaseTable, dict[str, Place]]:
    main, main_top = parts[-1]
    if main.schema_version is None:
        problems.append(main_top.problem("the recipe does not give its format", "start it with `schema = 1`"))
    given = [(key, file.release, top) for file, top in parts for key in file.release.model_fields_set]
    table = main.release.model_copy(update={key: getattr(part, key) for key, part, _ in given})
    for key in ("version", "python", "platform", "archive"):
        if getattr(table, key) is None:
            message = f"`release` lacks the key `{key}`"
            problems.append(main_top.at("release").problem(message, f"add `{key} = ...` under [release]"))
    return table, {key: top.at("release", key) for key, _, top in given}


def _source(
    name: str, table: SourceTable, place: Place, version: str, kinds: Collection[str], problems: list[Finding]
) -> Source:
    locations = {key: value for key, value in table if value is not None and key not in _SOURCE_OPTIONS}
    known = [*kinds, SAME_AS]
    unknown = [key for key in locations if key not in known]
    for key in unknown:
        hint = suggest(key, [*known, *_SOURCE_OPTIONS], "keys here")
        problems.append(place.at(key).problem(f"unknown key `sources.{name}.{key}`", hint))
    if len(locations) != 1 and not unknown:
        message = f"the source `{name}` has {len(locations) or 'no'} locations"
        problems.append(place.problem(message, f"give it exactly one of {', '.join(known)}"))
    kind, location = next(iter(locations.items()), ("", ""))
    location = str(location).replace("{version}", version)
    return Source(
        name, kind, location, place.file.parent, place, table.sha256, table.sample, table.license_files
    )


def _groups(tables: Iterable[FilesTable], parent: Place) -> tuple[FileGroup, ...]:
    return tuple(FileGroup(table, parent.at("files", index)) for index, table in enumerate(tables))


def _wheel(table: WheelTable, place: Place) -> WheelRecipe:
    entries = (entry.replace("\\", "/").partition(":") for entry in table.search)
    search = tuple(
        (source, "/".join(part for part in folder.split("/") if part not in ("", ".")))
        for source, _, folder in entries
    )
    init = _beside(place, table.init) if table.init else None
    return WheelRecipe(table, place, _groups(table.files, place), search, init)


def _targets(
    names: Sequence[str],
    place: Place | None,
    parts: list[_Part],
    words: Sequence[str],
    problems: list[Finding],
) -> tuple[Target, ...]:
    if not names and not words:
        return ()
    known = known_targets(parts[-1][1].file.parent)
    for file, _ in parts:
        known |= targets_from_tables(file.targets)
    listed: dict[str, Target] = {}
    for index, name in enumerate(names):
        try:
            target = find_target(name, known)
            listed[target.name] = target
        except InputError as error:
            assert place
            problems.append(place.at(index).problem(error.message, error.hint))
    return resolve_targets(words, list(listed.values()), known)


def _policy(files: list[RecipeFile], targets: tuple[Target, ...], max_wheel_bytes: int | None) -> Policy:
    return Policy(
        targets=targets,
        driver=tuple(name for file in files for name in file.external.driver),
        preloaded=tuple(name for file in files for name in file.external.preloaded),
        binaries=tuple(binary for file in files for binary in file.binaries),
        provider=next((file.provider for file in reversed(files) if file.provider), None),
        waivers=tuple(waiver for file in files for waiver in file.waive),
        max_wheel_bytes=max_wheel_bytes,
    )


def _source_reference_problems(
    sources: dict[str, Source], wheels: Iterable[WheelRecipe], groups: Iterable[FileGroup]
) -> Iterator[Finding]:
    references = [(group.table.source, group.place.at("from")) for group in groups]
    for wheel in wheels:
        references += [
            (name, wheel.place.at("search", index)) for index, (name, _) in enumerate(wheel.search)
        ]
        if wheel.table.adopt:
            references.append((wheel.table.adopt, wheel.place.at("adopt")))
    for source in sources.values():
        if source.kind == SAME_AS and source.place:
            references.append((source.location, source.place.at(SAME_AS)))
            if _leads_to_itself(source, sources):
                message = f"the source `{source.name}` is the same as itself"
                yield source.place.at(SAME_AS).problem(message, "end the chain at a path or a URL")
    for name, place in references:
        if name not in sources:
            yield place.problem(f"there is no source `{name}`", suggest(name, sources, "sources"))


def _leads_to_itself(start: Source, sources: dict[str, Source]) -> bool:
    source: Source | None = start
    for _ in sources:
        source = sources.get(source.location) if source and source.kind == SAME_AS else None
        if source is start:
            return True
    return False


def _group_problems(
    groups: Iterable[FileGroup], payload_kinds: Collection[str], targets: Sequence[Target]
) -> Iterator[Finding]:
    for group in groups:
        kind = group.table.kind
        if kind and kind not in payload_kinds:
            hint = suggest(kind, payload_kinds, "payload kinds")
            yield group.place.at("kind").problem(f"unknown payload kind `{kind}`", hint)
        if group.varies_by_arch and not targets:
            yield group.place.problem(
                "`{arch}` is used, but the release has no targets", "add `release.targets`"
            )


def _wheel_problems(wheels: Sequence[WheelRecipe], top: Place) -> Iterator[Finding]:
    if not wheels:
        yield top.problem("the recipe has no wheels", "add a [[wheels]] table")
    first: dict[str, WheelRecipe] = {}
    owners: dict[str | None, WheelRecipe] = {}
    for wheel in wheels:
        table = wheel.table
        if (twin := first.setdefault(wheel.name, wheel)) is not wheel:
            message = f"the wheel `{table.name}` is already defined at {twin.place}"
            yield wheel.place.at("name").problem(message, "rename or remove one of them")
        owner = owners.setdefault(table.package, wheel)
        if wheel.init and owner is not wheel:
            message = f"{owner.table.name} owns the __init__.py of `{table.package}`"
            yield wheel.place.at("init").problem(
                message, "move `init` to the first wheel that names the package"
            )
        elif wheel.init and not wheel.init.is_file():
            message = f"there is no file {display_path(wheel.init)}"
            yield wheel.place.at("init").problem(message, "the path starts at this file's folder")
