"""Finds the licence texts of the sources that a wheel takes files from."""

import re
from collections.abc import Iterable

from packager.assemble.choose.patterns import compile_patterns
from packager.assemble.choose.wildcards import Wildcards, names
from packager.assemble.plan import Origin, PlannedFile, generated
from packager.assemble.scan import Scanner
from packager.findings import Finding
from packager.recipe.release import Release, WheelRecipe
from packager.sources.tree import Tree

_NAMES = ("LICEN[CS]E*", "COPYING*", "NOTICE*", "Third*Party*Notices*")
_USUAL_PLACES = (*_NAMES, "licen[cs]es/**", "*.dist-info/licenses/**", *(f"*.dist-info/{n}" for n in _NAMES))
_ANYWHERE = (*_USUAL_PLACES, *(f"**/{name}" for name in _NAMES))
# LicenseManager.dll is no licence, and license.key may be a secret.
_NO_TEXT = re.compile(r"(?i)\.(dll|exe|pyd|pdb|lib|a|so[.\d]*|pyc?|h|c|cpp|bin|dat|key|lic|pem|pfx)$")


def wheel_licenses(
    recipe: WheelRecipe, files: Iterable[PlannedFile], release: Release, scanner: Scanner
) -> tuple[list[PlannedFile], list[Finding]]:
    """The recipe's own texts and its sources'. A wheel whose metadata is kept keeps its texts in place."""
    kept = recipe.kept.source if recipe.kept else None
    own = {group.table.source for group in recipe.groups if recipe.license_files}
    by_source = {file.origin.source: file for file in files if file.origin}
    needed = []
    for source, file in by_source.items():
        assert file.origin
        tree = file.origin.tree
        if release.sources[source].license_files:
            is_covered = False
        elif tree.name == kept:
            is_covered = source in own or bool(_texts_in(tree, _ANYWHERE, release))
        else:
            is_covered = source in own and not _texts_in(tree, _USUAL_PLACES, release)
        needed += [] if is_covered else [file]
    texts, warnings = find_licenses(recipe.name, needed, release, scanner)
    given = recipe.license_files.items()
    texts += (generated(_plain(name), path.read_bytes(), "the recipe's licence") for name, path in given)
    return texts, warnings


def find_licenses(
    wheel: str, files: Iterable[PlannedFile], release: Release, scanner: Scanner
) -> tuple[list[PlannedFile], list[Finding]]:
    """The texts, under paths that start with their source's name, and a warning for each source with none."""
    used = {file.origin.source: file.origin.tree for file in files if file.origin}
    texts: dict[str, PlannedFile] = {}
    withheld: list[Finding] = []
    for source, tree in used.items():
        wildcards, patterns = Wildcards(tree), release.sources[source].license_files or _USUAL_PLACES
        for relative, path in _texts_in(tree, patterns, release):
            origin = Origin(tree, path, source)
            short = re.sub(r"(?i)^[^/]+\.dist-info/(licenses/)?", "", relative)
            name = f"{tree.name}/{_plain(short)}"
            while name in texts and str(texts[name].origin) != str(origin):
                name += "_"
            spelt = "/".join(release.sources[source].license_files or ())
            if not (obstacle := wildcards.obstacle(path, spelt)):
                scan = scanner.scan(name, origin.content)
                obstacle = None if names(spelt, path) else wildcards.secret(path, scan.credential)
            if obstacle:
                withheld.append(obstacle.finding(tree.name, "license_files"))
            else:
                texts[name] = PlannedFile(name, origin.content, scan, origin, f"licence of {tree.name}")
    licensed = {file.origin.tree for file in texts.values() if file.origin}
    warnings = [
        Finding(
            "license-missing",
            "warning",
            f"the source `{tree.name}` has no licence file to ship with its files",
            f"put a LICENSE file at its top, or set `license_files` under [sources.{tree.name}]",
            wheel,
        )
        for tree in dict.fromkeys(used.values())
        if tree not in licensed and release.sources[tree.name].kind != "bundled"
    ]
    return list(texts.values()), [*withheld, *warnings]


def _plain(path: str) -> str:
    """Core metadata reads these paths as patterns, and allows only these characters."""
    return re.sub(r"[^A-Za-z0-9_./-]", "_", path)


def _texts_in(tree: Tree, patterns: Iterable[str], release: Release) -> list[tuple[str, str]]:
    wanted = compile_patterns(pattern.replace("{version}", release.version) for pattern in patterns)
    found = (
        [pair for pair in tree.below(top, "") if wanted.fullmatch(pair[0]) and not _NO_TEXT.search(pair[0])]
        for top in tree.tops
    )
    return next(filter(None, found), [])
