"""One of the two releases, read as the audit reads it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packager.assemble.scan import digest_of
from packager.assemble.wheels.sbom import SBOM_NAME
from packager.assemble.writing.readme import README_NAME, readme_title
from packager.assemble.writing.write import generated_names
from packager.audit.archive import read_wheel
from packager.audit.coverage import Component
from packager.audit.gather import Gatherer
from packager.audit.image import InstallImage, Member, Wheel
from packager.audit.needs import version_of
from packager.audit.run import audit_image
from packager.errors import InputError
from packager.grouping import grouped
from packager.progress import Progress
from packager.recipe.info import RELEASE_INFO_NAME, Policy, ReleaseInfo
from packager.sources.tree import read_tree
from packager.wheelfile.names import misnamed

# These only repeat the other changes.
_DERIVED = (RELEASE_INFO_NAME, SBOM_NAME)


@dataclass(frozen=True)
class Installation:
    """The wheels together, or the files beside them, which run without the wheels."""

    image: InstallImage
    policy: Policy
    components: tuple[Component, ...]


@dataclass(frozen=True)
class Side:
    wheels: Installation
    loose: Installation | None
    """None for bare wheels, which have no place for other files."""
    hashes: Mapping[Wheel, str]
    generated: frozenset[str] = frozenset()
    """The files beside the wheels that packager wrote."""


def read_side(path: Path, scratch: Path, progress: Progress) -> Side:
    """`scratch` must stay in place while the result is in use."""
    gatherer = Gatherer(scratch, progress)
    gatherer.add(path)
    wheels = [read_wheel(file, progress, filename=name) for name, file in gatherer.wheels.items()]
    # What could not be read would pass for removed.
    faults = [*gatherer.findings, *(problem for wheel in wheels for problem in wheel.problems)]
    if unreadable := [fault for fault in faults if fault.code in ("archive-invalid", "path-conflict")]:
        raise InputError.from_findings(unreadable)
    _check_one_version_each(wheels, path)

    release, is_zip = gatherer.release, path.is_file() and path.suffix.lower() == ".zip"
    loose = list(gatherer.loose.values()) or (list(_files_beside_wheels(path, progress)) if is_zip else [])
    image = InstallImage.of(
        wheels,
        (file for file in loose if file.name not in _DERIVED),
        (),
        release.platform if release else None,
    )
    policy = release.policy if release else Policy()
    components = audit_image(image, policy).coverage.components
    beside = Installation(
        image.loose or InstallImage((), ()), policy, tuple(c for c in components if not c.wheel)
    )
    return Side(
        Installation(image, policy, tuple(component for component in components if component.wheel)),
        beside if loose or is_zip or release else None,
        {wheel: gatherer.sha256(wheel.filename) for wheel in wheels},
        frozenset(_generated(release, loose) if release else ()),
    )


def _generated(release: ReleaseInfo, files: Sequence[Member]) -> Iterator[str]:
    """A recipe's own README takes the generated one's place."""
    names = generated_names(release, release.with_dependencies)
    yield from (name for name in names if name != README_NAME)
    title = readme_title(release).encode()
    yield from (file.name for file in files if file.name == README_NAME and file.read(len(title)) == title)


def _check_one_version_each(wheels: Iterable[Wheel], path: Path) -> None:
    for name, group in grouped((wheel.parts.project, wheel) for wheel in wheels).items():
        if odd := next((wheel for wheel in group if wheel.parts.tag.count("-") < 2), None):
            raise misnamed(odd.filename)
        if len(set(map(version_of, group))) > 1:
            raise InputError(
                f"{path} has several versions of {name}: {', '.join(sorted(w.filename for w in group))}",
                "name one wheel, or put each release in a folder of its own",
            )


def _files_beside_wheels(archive: Path, progress: Progress) -> Iterator[Member]:
    """The audit has no use for them in a zip without binaries."""
    tree = read_tree(archive.name, archive, progress)
    for name, path in tree.below(tree.tops[0], ""):
        if not name.lower().endswith((".whl", ".zip")):
            content = tree.files[path]
            yield Member(name, content.size, digest_of(content.chunks())[0].sha256, None, content.open)
