"""What only a build can say, because it knows the recipe as well as the wheels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from packager.assemble.adopt import suits_release
from packager.assemble.plan import Plan, name_and_version
from packager.files import display_path
from packager.findings import Finding
from packager.recipe.info import RELEASE_INFO_NAME
from packager.recipe.release import Release


def plan_findings(plan: Plan, release: Release) -> Iterator[Finding]:
    for wheel in plan.wheels:
        if not suits_release(wheel.filename, release):
            yield Finding(
                "tag-mismatch",
                "error",
                f"{wheel.filename} does not install on Python {release.python} for {release.platform}",
                "use a wheel for the release's `python` and `platform`",
                name_and_version(wheel.filename)[0],
            )
    taken = {RELEASE_INFO_NAME, "wheels", (release.launcher or "").lower()}
    taken |= {f"wheels/{wheel.filename}".lower() for wheel in plan.wheels}
    for file in plan.files:
        if file.origin and file.path.lower() in taken:
            message = f"{file.origin} would take the place of another file in the archive"
            hint = "exclude it; to ship your own launcher, remove `release.launcher`"
            yield Finding("path-conflict", "error", message, hint, path=file.path)
        taken.add(file.path.lower())


def with_recipe_hints(findings: Iterable[Finding], release: Release) -> tuple[Finding, ...]:
    """The audit knows no recipe, so its hint for a missing DLL cannot name the file to edit."""
    recipes = {recipe.name: recipe for recipe in release.wheels if not recipe.table.adopt}

    def improved(finding: Finding) -> Finding:
        recipe = recipes.get(finding.wheel or "")
        if finding.code != "dll-missing" or not recipe or "`search`" not in finding.hint:
            return finding
        remedy = (
            "add its folder to `search`" if recipe.table.vendor else 'set `vendor = "shared"` and `search`'
        )
        return replace(
            finding, hint=f"{remedy} in {display_path(recipe.place.file)}, or list it under [external]"
        )

    return tuple(map(improved, findings))
