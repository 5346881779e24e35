"""Merges the files of a recipe into one release."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from packager.errors import InputError, suggest
from packager.findings import Finding
from packager.recipe.info import Policy, Target
from packager.recipe.model import RecipeFile, ReleaseTable, SourceTable, WheelTable
from packager.recipe.parts import Part, beside, listed_pythons, read_parts
from packager.recipe.per_gpu import with_gpu_wheels
from packager.recipe.pythons import python_values
from packager.recipe.references import reference_problems
from packager.recipe.release import SAME_AS, FileGroup, Release, Search, Source, WheelRecipe
from packager.recipe.signers import recipe_signers
from packager.recipe.suite import Suite, shipped_suite
from packager.recipe.targets import find_target, known_targets, resolve_targets, targets_from_tables
from packager.recipe.texts import license_paths, readme_text
from packager.recipe.toml_file import Place
from packager.secret_text import secret_in

_SOURCE_OPTIONS = ("sha256", "member", "sample", "version", "license", "license_files")


def load_release(
    path: Path,
    *,
    source_kinds: Collection[str],
    payload_kinds: Collection[str],
    targets: Sequence[str] = (),
    values: Mapping[str, str] | None = None,
    python: str | None = None,
    is_one_of_several: bool = False,
) -> Release:
    """Read the recipe at `path` for one Python, by default its oldest.

    `targets` and `values` are the command line's `--target` and `--set`.
    """
    python, values = python or next(iter(listed_pythons(path)), ""), dict(values or {})
    new_version = values.pop("version", None)
    parts = read_parts(path, values, python_values(python or "3.0", is_one_of_several=is_one_of_several))
    files, main_top = [file for file, _ in parts], parts[-1][1]
    places = {
        key: top.at(name, key)
        for file, top in parts
        for name in ("release", "external")
        for key in getattr(file, name).model_fields_set
    }
    table = _release_table(parts)
    assert table.version and table.python and table.platform and table.archive

    problems: list[Finding] = []
    chosen, selection = _targets(table.targets, places.get("targets", main_top), parts, targets, problems)
    version = _version(table.version, new_version, selection)
    written = {name: (t, top.at("sources", name)) for file, top in parts for name, t in file.sources.items()}
    suite = _suite(table.suite, places["suite"], problems) if table.suite else None
    release = Release(
        version=version,
        python=python,
        platform=table.platform,
        archive=table.archive,
        launcher=table.launcher,
        helpers=table.helpers,
        indexes=table.indexes,
        suite=suite.name if suite else None,
        required_suite=suite,
        share_evidence=table.share_evidence,
        signers=recipe_signers(table.signers, places["signers"], problems) if table.signers else (),
        files=tuple(top.file for _, top in parts),
        dependency_wheels=next(filter(None, (file.external.dependency_wheels for file in files[::-1])), None),
        sources={
            name: _source(name, *source, version, values, source_kinds, problems)
            for name, source in written.items()
        },
        wheels=tuple(
            _wheel(t, top.at("wheels", i), problems) for file, top in parts for i, t in enumerate(file.wheels)
        ),
        groups=tuple(
            FileGroup(t, top.at("files", i), _search(t.search))
            for file, top in parts
            for i, t in enumerate(file.files)
        ),
        policy=_policy(files, chosen, table),
    )
    release = with_gpu_wheels(release, problems)
    problems += reference_problems(release, places, payload_kinds)
    if secret := secret_in(release.policy.model_dump_json()):
        message = f"the recipe would publish {secret} in release.json"
        problems.append(main_top.problem(message, "take it out of the waivers, [external] and [provider]"))
    if not release.groups and not any(file.wheels for file in files):
        problems.append(main_top.problem("the recipe has no wheels", "add a [[wheels]] table"))
    if problems:
        raise InputError.from_findings(problems)
    return release


def _version(written: str, given: str | None, selection: str) -> str:
    """A build for some of the targets keeps its mark under a new version."""
    text = written if given is None else given
    if "{targets}" in written and "+" not in text:
        text += "".join(written.partition("+")[1:])
    try:
        return str(Version(text.replace("{targets}", selection)))
    except InvalidVersion:
        raise InputError(f"`{given or text}` is not a version", "write it like --set version=1.2.3") from None


def _suite(word: str, place: Place, problems: list[Finding]) -> Suite | None:
    try:
        return shipped_suite(word, place.file.parent)
    except InputError as error:
        problems += [f if f.path else place.problem(f.message, f.hint) for f in error.findings]
        return None


def _release_table(parts: list[Part]) -> ReleaseTable:
    main, top = parts[-1]
    given = {key: getattr(file.release, key) for file, _ in parts for key in file.release.model_fields_set}
    problems = [
        top.at("release").problem(f"`release` lacks the key `{key}`", f"add `{key} = ...` under [release]")
        for key in ("version", "python", "platform", "archive")
        if key not in given
    ]
    if main.schema_version is None:
        problems.insert(0, top.problem("the recipe does not give its format", "start it with `schema = 1`"))
    if problems:
        raise InputError.from_findings(problems)
    return main.release.model_copy(update=given)


def _source(
    name: str,
    table: SourceTable,
    place: Place,
    version: str,
    values: Mapping[str, str],
    kinds: Collection[str],
    problems: list[Finding],
) -> Source:
    locations = {
        key: value for key, value in table if value is not None and key not in (*_SOURCE_OPTIONS, "optional")
    }
    known = [*kinds, SAME_AS]
    unknown = [key for key in locations if key not in known]
    for key in unknown:
        hint = suggest(key, [*known, *_SOURCE_OPTIONS], "keys here")
        problems.append(place.at(key).problem(f"unknown key `sources.{name}.{key}`", hint))
    if not unknown and (len(locations) > 1 or not (locations or table.optional)):
        message = f"the source `{name}` has {len(locations) or 'no'} locations"
        problems.append(place.problem(message, f"give it exactly one of {', '.join(known)}"))
    kind, location = next(iter(locations.items()), ("", ""))
    options = {key: getattr(table, key) for key in _SOURCE_OPTIONS}
    options |= {
        key: options[key].replace("{version}", version) for key in ("version", "member") if options[key]
    }
    options["has_set_value"] = any(value and value in str(location) for value in values.values())
    return Source(
        name, kind, str(location).replace("{version}", version), place.file.parent, place, **options
    )


def _search(entries: Iterable[str]) -> Search:
    pairs = (entry.replace("\\", "/").partition(":") for entry in entries)
    return tuple(
        (source, "/".join(part for part in folder.split("/") if part not in ("", ".")))
        for source, _, folder in pairs
    )


def _wheel(table: WheelTable, place: Place, problems: list[Finding]) -> WheelRecipe:
    groups = tuple(FileGroup(files, place.at("files", index)) for index, files in enumerate(table.files))
    init = beside(place.at("init"), table.init) if table.init else None
    readme, licenses = readme_text(table, place, problems), license_paths(table, place, problems)
    return WheelRecipe(table, place, groups, _search(table.search), init, readme, licenses)


def _targets(
    names: Sequence[str], place: Place, parts: list[Part], words: Sequence[str], problems: list[Finding]
) -> tuple[tuple[Target, ...], str]:
    """The targets, and what `{targets}` stands for: `all`, or those that the command line chose."""
    if not names and not words:
        return (), "all"
    known = known_targets(parts[-1][1].file.parent)
    for file, _ in parts:
        known |= targets_from_tables(file.targets)
    listed: dict[str, Target] = {}
    for index, name in enumerate(names):
        try:
            target = find_target(name, known)
            listed[target.name] = target
        except InputError as error:
            problems.append(place.at(index).problem(error.message, error.hint))
    chosen = resolve_targets(words, list(listed.values()), known)
    if {target.name for target in chosen} == set(listed):
        return chosen, "all"
    return chosen, ".".join(sorted({_local_version(a) for t in chosen for a in t.archs or [t.name]}))


def _local_version(name: str) -> str:
    return ".".join(re.findall("[a-z0-9]+", name.replace("_", ""))) or "unknown"


def _policy(files: list[RecipeFile], targets: tuple[Target, ...], release: ReleaseTable) -> Policy:
    return Policy(
        targets=targets,
        driver=tuple(name for file in files for name in file.external.driver),
        dependency=tuple(name for file in files for name in file.external.dependency),
        preloaded=tuple(name for file in files for name in file.external.preloaded),
        optional=tuple(name for file in files for name in file.external.optional),
        binaries=tuple(binary for file in files for binary in file.binaries),
        provider=next((file.provider for file in reversed(files) if file.provider), None),
        waivers=tuple(waiver for file in files for waiver in file.waive),
        max_wheel_bytes=release.max_wheel_size,
        compiles_kernels=release.compiles_kernels,
        links_at_run_time=release.links_at_run_time,
    )
