"""`init`: draft a recipe, try it, and write it once it builds."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packager.assemble.build import BuildResult, build
from packager.assemble.plan import AdoptedWheel
from packager.audit.wording import listed
from packager.cache.upkeep import using_cache
from packager.draft.document import render
from packager.draft.outline import Learned, Outline
from packager.draft.policy import driver_libraries, found_targets, waivers_for
from packager.draft.suite import draft_suite
from packager.draft.survey import survey
from packager.draft.wheels import payload_of
from packager.errors import InputError
from packager.files import InputWatch
from packager.findings import Finding
from packager.progress import SILENT, Progress
from packager.recipe.info import Waiver


@dataclass(frozen=True, slots=True)
class DraftedWheel:
    file: str
    adopted: bool
    files: int


@dataclass(frozen=True)
class Draft:
    recipe: Path
    wheels: tuple[DraftedWheel, ...]
    targets: tuple[str, ...]
    external: tuple[str, ...]
    """The libraries that the recipe leaves to the machine."""
    left_out: tuple[str, ...]
    """Copies of those that the payload has, and the recipe does not ship."""
    waivers: tuple[Waiver, ...]
    findings: tuple[Finding, ...]
    """What a build of it reports, and any file that it cannot reproduce."""


def init(path: Path, recipe: Path, *, progress: Progress = SILENT) -> Draft:
    """Write a recipe for a payload folder, a wheel or a release zip. `recipe` must not exist yet."""
    if os.path.lexists(recipe):
        raise _exists(recipe)
    with using_cache(), InputWatch() as watch:
        outline = Outline(survey(path, recipe, watch, progress), recipe)
        progress.say("Trying the draft")
        learned, trial = _settle(outline)
    suite = draft_suite(outline.found.release, recipe)
    for file, text in suite.files:
        _write_new(file, text)
    _write_new(recipe, render(outline.tables(replace(learned, suite=suite.name)), recipe.parent))
    policy = outline.policy
    return Draft(
        recipe=recipe,
        wheels=tuple(
            DraftedWheel(wheel.filename, isinstance(wheel, AdoptedWheel), len(wheel.as_wheel().members))
            for wheel in trial.plan.wheels
        ),
        targets=tuple(target.name for target in trial.report.coverage.targets),
        external=(*policy.driver, *policy.dependency, *learned.driver),
        left_out=tuple(outline.left_to_driver),
        waivers=(*policy.waivers, *learned.waivers),
        findings=(*outline.found.withheld, *trial.report.findings, *_files_not_rebuilt(outline, trial)),
    )


def _settle(outline: Outline) -> tuple[Learned, BuildResult]:
    """The first trial shows the targets and the driver's libraries, the second what must still be waived."""
    trial = _try(outline, Learned())
    members = [member for wheel in trial.plan.wheels for member in wheel.as_wheel().members]
    members += (file.as_member() for file in trial.plan.files)
    complete, partial = (
        ([], []) if outline.policy.targets else found_targets(trial.report.coverage.components)
    )
    learned = Learned(
        targets=complete,
        partial_targets=partial,
        driver=driver_libraries(
            members, outline.left_to_driver, (*outline.policy.driver, *outline.policy.dependency)
        ),
    )
    if learned.targets or learned.driver:
        trial = _try(outline, learned)
    if faults := _waivable_errors(trial):
        learned = replace(learned, waivers=waivers_for(faults))
        trial = _try(outline, learned)
    if _waivable_errors(trial):
        raise InputError.from_findings(trial.report.findings)
    return learned, trial


def _waivable_errors(trial: BuildResult) -> list[Finding]:
    """Only a person may decide that a credential is to be shipped."""
    return [f for f in trial.report.findings if f.severity == "error" and f.code != "credential-shipped"]


def _try(outline: Outline, learned: Learned) -> BuildResult:
    with tempfile.TemporaryDirectory(prefix="packager-init-") as folder:
        recipe = Path(folder, "draft.toml")
        recipe.write_bytes(render(outline.tables(learned), recipe.parent).encode())
        try:
            return build(recipe, dry_run=True)
        except InputError as error:
            raise InputError(
                f"no recipe can be drafted from {outline.found.path}: {error.message}", error.hint
            ) from error


def _files_not_rebuilt(outline: Outline, trial: BuildResult) -> Iterator[Finding]:
    def inside(name: str) -> str:
        top, slash, rest = name.partition("/")
        return f".data/{rest}" if slash and top.endswith(".data") else name

    planned = {inside(member.name) for wheel in trial.plan.wheels for member in wheel.as_wheel().members}
    for each in outline.rebuilt:
        if lost := [name for name in payload_of(each.wheel) if inside(name) not in planned]:
            message = f"the draft does not ship {listed(lost)}"
            hint = "builds leave out credentials, and litter such as .DS_Store; adopt the wheel to keep it"
            yield each.wheel.finding("file-dropped", "warning", message, hint)


def _write_new(recipe: Path, text: str) -> None:
    try:
        recipe.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"cannot write {recipe}: {recipe.parent} is not a folder") from error
    try:
        stream = recipe.open("xb")
    except FileExistsError as error:
        raise _exists(recipe) from error
    try:
        with stream:
            stream.write(text.encode())
    except BaseException:
        recipe.unlink()
        raise


def _exists(recipe: Path) -> InputError:
    return InputError(f"{recipe} already exists, and was left as it is", "name a new file after --recipe")
