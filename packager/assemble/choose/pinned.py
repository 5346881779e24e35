"""Which of a folder's files a lock pins."""

import re

from packager.assemble.choose.wildcards import Wildcards
from packager.assemble.plan import AdoptedWheel, Plan
from packager.recipe.release import Release
from packager.sources.tree import Tree

_BUILD_OUTPUT = r"(wheels|evidence|previous)/.+|[^/]+\.(zip|cdx\.json)|manifest\.json|SHA256SUMS"


def pinned_paths(release: Release, plan: Plan, tree: Tree) -> list[str]:
    """All but those that no wildcard takes and the recipe does not name, such as `.git` and `.venv`."""
    groups = [*release.groups, *(group for wheel in release.wheels for group in wheel.groups)]
    patterns = [
        text for group in groups for text in (*group.table.root, *group.table.include, *group.table.one_of)
    ]
    spelt_out = "/".join(dict.fromkeys(patterns))
    # Some files are shipped with no pattern, such as an adopted wheel or a library that another imports.
    files = [*plan.packed_files(), *(wheel.file for wheel in plan.wheels if isinstance(wheel, AdoptedWheel))]
    shipped = {file.origin.path for file in files if file.origin and file.origin.tree is tree}
    wildcards, outputs = Wildcards(tree), _build_outputs(tree)
    return [
        path
        for path in tree.files
        if path in shipped or not (path in outputs or wildcards.obstacle(path, spelt_out))
    ]


def _build_outputs(tree: Tree) -> set[str]:
    """A build passes over its own output folder, and `lock` is not told which that is."""
    listings = (path for path in tree.files if path.endswith("/SHA256SUMS"))
    folders = [path.removesuffix("SHA256SUMS") for path in listings]
    return {
        path
        for folder in folders
        if f"{folder}manifest.json" in tree.files
        for relative, path in tree.below(folder, "")
        if re.fullmatch(_BUILD_OUTPUT, relative)
    }
