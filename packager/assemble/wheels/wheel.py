"""Completes a wheel's payload with its __init__.py, licences and metadata."""

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from packager.assemble.choose.licenses import wheel_licenses
from packager.assemble.plan import AssembledWheel, Origin, PlannedFile, generated
from packager.assemble.scan import Scanner
from packager.assemble.stand_in import sample_version
from packager.assemble.wheels.dist_info import wheel_file, wheel_tag, with_record
from packager.assemble.wheels.hook_runner import HookRunner
from packager.assemble.wheels.kept import kept_files
from packager.assemble.wheels.metadata import run_hatchling
from packager.assemble.wheels.modules import package_modules
from packager.assemble.wheels.sbom import wheel_sbom
from packager.files import display_path
from packager.findings import Finding
from packager.recipe.release import SCRIPT_GROUPS, Release, WheelRecipe
from packager.sources.content import read_content
from packager.wheelfile.metadata import read_headers
from packager.wheelfile.names import WheelName, required_name


class WheelMaker:
    def __init__(
        self, release: Release, scanner: Scanner, sample: bool, hooks: HookRunner | None = None
    ) -> None:
        self._release, self._scanner, self._sample, self._hooks = release, scanner, sample, hooks

    def make(
        self, recipe: WheelRecipe, payload: Sequence[PlannedFile], isolated: Sequence[PlannedFile]
    ) -> tuple[AssembledWheel, list[Finding]]:
        """`isolated` holds the DLLs that delvewheel is to add under new names."""
        release = self._release
        licenses, findings = wheel_licenses(recipe, [*payload, *isolated], release, self._scanner)
        is_owner = recipe.folder and release.owner_of(recipe).name == recipe.name
        modules = package_modules(recipe, payload) if is_owner else []
        replaced = {module.path.lower() for module in modules}
        filename = self.filename(recipe, payload)
        parts = WheelName.of(filename)
        stem, dist_info = f"{parts.name}-{parts.version}", parts.dist_info
        kept: list[PlannedFile] = []
        files = [
            *(file for file in payload if file.path.lower() not in replaced),
            *run_hatchling(self._project(recipe), modules, licenses, self._hooks),
        ]
        if recipe.kept:
            files, kept, remarks = self._with_kept(recipe, files, stem)
            findings += remarks
        files.append(wheel_file(dist_info, parts.tag, *_kept_wheel_fields(recipe, parts.tag)))
        if isolated:
            from packager.assemble.wheels.delvewheel import repair_wheel

            files = repair_wheel(with_record(filename, dist_info, files), isolated, self._scanner)
        # Only now, since delvewheel passes over a wheel that has its DELVEWHEEL file.
        files = list({file.path: file for file in (*kept, *files)}.values())
        wheel = with_record(
            filename, dist_info, _with_sbom(wheel_sbom(filename, dist_info, files, release), files)
        )
        remedy = (
            "add its folder to `search`" if recipe.table.vendor else 'set `vendor = "shared"` and `search`'
        )
        advice = f"{remedy} in {display_path(recipe.place.file)}, or list it under [external]"
        return replace(wheel, advice=advice), findings

    def _with_kept(
        self, recipe: WheelRecipe, files: list[PlannedFile], stem: str
    ) -> tuple[list[PlannedFile], list[PlannedFile], list[Finding]]:
        """`files` with the merged metadata, and apart from them the source's other `.dist-info` files."""
        assert recipe.kept
        folder, source = f"{stem}.dist-info/", recipe.kept.source
        own = {file.path.removeprefix(folder): file for file in files if file.path.startswith(folder)}
        pins = {
            other.name: (read_headers(other.kept.files["METADATA"])["version"][0], self._version(other))
            for other in self._release.wheels
            if other.kept
        }
        contents = {name: read_content(file.content) for name, file in own.items()}
        merged, findings = kept_files(recipe, contents, pins, self._sample)
        # Installers know the .data folder by the wheel's name and version.
        result = [
            replace(file, path=re.sub(r"^[^/]+-[^/]+\.data/", f"{stem}.data/", file.path))
            for file in files
            if not file.path.startswith(folder)
        ]
        origin = next((f.origin for f in files if f.origin and f.origin.tree.name == source), None)
        others = []
        for name, data in merged.items():
            file = generated(folder + name, data, f"metadata kept from {source}")
            if name in own:
                result.append(own[name] if data == contents[name] else file)
            elif origin and name in recipe.kept.files:
                place = Origin(origin.tree, f"{recipe.kept.folder}/{name}", origin.source)
                others.append(replace(file, origin=place))
            else:
                others.append(file)
        return result, others, findings

    def filename(self, recipe: WheelRecipe, payload: Sequence[PlannedFile]) -> str:
        tag = recipe.table.tag or wheel_tag(payload, self._release.python, self._release.platform)
        return str(WheelName(recipe.name, self._version(recipe), tag, _kept_wheel_fields(recipe, tag)[0]))

    def pin_on(self, recipe: WheelRecipe) -> str:
        return f"{recipe.name}=={self._version(recipe)}"

    def _version(self, recipe: WheelRecipe) -> str:
        version = recipe.version_in(self._release)
        return sample_version(version) if self._sample else version

    def _project(self, recipe: WheelRecipe) -> dict[str, object]:
        table, owner = recipe.table, self._release.owner_of(recipe)
        requires = self._requirements(recipe, table.requires)
        if owner.name not in (recipe.name, *map(required_name, requires)):
            requires.append(self.pin_on(owner))
        requires = list(dict.fromkeys((*requires, *recipe.added_requires)))
        extras = (
            {canonicalize_name(name): texts for name, texts in table.extras.items()}
            if recipe.added_extras
            else table.extras
        )
        project = {
            "name": table.name,
            "version": self._version(recipe),
            "description": table.summary,
            "license": table.license,
            "requires-python": table.requires_python,
            "dependencies": requires,
            "optional-dependencies": {
                name: self._requirements(recipe, (*extras.get(name, ()), *recipe.added_extras.get(name, ())))
                for name in (*extras, *recipe.added_extras)
            },
            "scripts": table.entry_points.get("console_scripts"),
            "gui-scripts": table.entry_points.get("gui_scripts"),
            "entry-points": {
                group: named for group, named in table.entry_points.items() if group not in SCRIPT_GROUPS
            },
            "urls": table.urls,
            "readme": table.readme
            and {"text": recipe.readme.replace("{arch}", recipe.word), "content-type": table.readme.markup},
            "authors": [person.model_dump(exclude_none=True) for person in table.authors],
            "maintainers": [person.model_dump(exclude_none=True) for person in table.maintainers],
            "keywords": list(table.keywords),
            "classifiers": list(table.classifiers),
            "import-names": list(table.import_names),
            "import-namespaces": list(table.import_namespaces),
        }
        if self._sample:
            project |= {
                "description": f"A stand-in from packager's sample, not the real {table.name}",
                "urls": None,
                # PyPI refuses a wheel with this classifier.
                "classifiers": ["Private :: Do Not Upload", *table.classifiers],
            }
        return {key: value for key, value in project.items() if value}

    def _requirements(self, recipe: WheelRecipe, texts: Sequence[str]) -> list[str]:
        """One with `{arch}` is repeated for each of the wheel's own GPUs, or else each settled target."""
        architectures = recipe.archs or [
            a for target in self._release.policy.targets for a in target.processors
        ]
        each = (
            text.replace("{arch}", arch)
            for text in texts
            for arch in (architectures if "{arch}" in text else [""])
        )
        return list(dict.fromkeys(map(self._requirement, each)))

    def _requirement(self, text: str) -> str:
        # A pin on a sibling follows its mark; a requirement on anything else must not.
        siblings = {wheel.name for wheel in self._release.wheels if not wheel.table.adopt}
        version = self._release.version
        is_marked = (
            self._sample and required_name(text) in siblings and "=={version}" in text.replace(" ", "")
        )
        text = text.replace("{version}", sample_version(version) if is_marked else version)
        # Hatchling would read a brace as one of its own fields.
        return text.replace("{", "{{").replace("}", "}}")


def _kept_wheel_fields(recipe: WheelRecipe, tag: str) -> tuple[str, bool]:
    """The source's build tag, and whether the wheel still installs as pure Python."""
    fields = read_headers(recipe.kept.files.get("WHEEL", b"") if recipe.kept else b"")
    build, is_pure = "".join(fields.get("build", ())), fields.get("root-is-purelib") == ["true"]
    return build if re.fullmatch(r"[0-9][A-Za-z0-9_.]*", build) else "", is_pure and tag.endswith("-any")


def _with_sbom(sbom: PlannedFile, files: list[PlannedFile]) -> list[PlannedFile]:
    """It takes the place of an earlier build's, and makes way for anyone else's of the same name."""
    if any(f.path == sbom.path and b'"hipep-packager"' not in read_content(f.content) for f in files):
        sbom = replace(sbom, path=sbom.path.replace("/sboms/", "/sboms/packager."))
    return [*(file for file in files if file.path != sbom.path), sbom]
