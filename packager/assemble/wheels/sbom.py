"""CycloneDX 1.6 documents. They hold no time and no random number, so builds stay reproducible."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote

from packager import __version__
from packager.assemble.plan import AdoptedWheel, Plan, PlannedFile, generated
from packager.formats.facts import FileFacts
from packager.formats.zipwrite import Digest
from packager.recipe.private_values import public_url
from packager.recipe.release import Release, Source
from packager.wheelfile.names import WheelName

SBOM_NAME = "sbom.cdx.json"

_Component = dict[str, object]


def wheel_sbom(filename: str, dist_info: str, files: Sequence[PlannedFile], release: Release) -> PlannedFile:
    """In the folder that PEP 770 reserves."""
    data = _document(_wheel(filename), _binaries(filename, files, release))
    return generated(f"{dist_info}/sboms/{SBOM_NAME}", data, "lists the vendored binaries")


def copies_sbom(
    filename: str, copies: Iterable[tuple[PlannedFile, str, str]], earlier: Iterable[_Component]
) -> bytes:
    """Each copy comes with its original's file name and SHA-256."""
    components = list(earlier)
    for file, name, sha256 in sorted(copies, key=lambda copy: copy[0].path):
        component = _binary(WheelName.of(filename).name, file.path, file.scan.sha256, file.scan.facts)
        if version := name.partition(".so.")[2]:
            component["version"] = version
        original = {"type": component["type"], "name": name, **_hashed(sha256)}
        components.append(component | {"pedigree": {"ancestors": [original]}})
    return _document(_wheel(filename), components)


def release_sbom(plan: Plan, release: Release, wheels: Mapping[str, Digest]) -> PlannedFile:
    components = []
    for wheel in plan.wheels:
        filename = wheel.filename
        component = _wheel(filename) | _hashed(wheels[f"wheels/{filename}"].sha256)
        if isinstance(wheel, AdoptedWheel):
            provenance = _provenance(wheel.file, (), release)
            component |= {key: provenance[key] for key in provenance if key != "version"}
            members = (member for member in wheel.wheel.members if _is_binary(member.facts))
            inside = [_binary(filename, member.name, member.sha256, member.facts) for member in members]
        else:
            inside = list(_binaries(filename, wheel.files, release))
        components.append(component | {"components": inside})
    components += _binaries(plan.archive, plan.files, release)
    subject: _Component = {
        "type": "application",
        "bom-ref": plan.archive,
        "name": plan.archive,
        "version": plan.version,
    }
    return generated(SBOM_NAME, _document(subject, components), "lists the wheels and their binaries")


def _document(subject: _Component, components: Iterable[_Component]) -> bytes:
    listed = list(components)
    tool = {"type": "application", "name": "hipep-packager", "version": __version__}
    head = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"tools": {"components": [tool]}, "component": subject},
        "dependencies": [{"ref": subject["bom-ref"], "dependsOn": [item["bom-ref"] for item in listed]}],
    }
    return json.dumps(head | {"components": listed}, indent=1).encode() + b"\n"


def _wheel(filename: str) -> _Component:
    name, version, *_ = WheelName.of(filename)
    purl = f"pkg:pypi/{WheelName.of(filename).project}@{quote(version)}"
    return {"type": "library", "bom-ref": filename, "name": name, "version": version, "purl": purl}


def _is_binary(facts: FileFacts | None) -> bool:
    return facts is not None and facts.kind != "other" and not facts.is_text


def _binaries(container: str, files: Sequence[PlannedFile], release: Release) -> Iterator[_Component]:
    texts = [file for file in files if ".dist-info/licenses/" in file.path and file.origin]
    for file in files:
        if _is_binary(file.scan.facts):
            yield _provenance(file, texts, release) | _binary(
                container, file.path, file.scan.sha256, file.scan.facts
            )


def _binary(container: str, path: str, sha256: str, facts: FileFacts | None) -> _Component:
    kind = "library" if facts and facts.kind in ("pe", "elf", "archive") else "file"
    component: _Component = {"type": kind, "bom-ref": f"{container}/{path}", "name": path, **_hashed(sha256)}
    if facts and facts.pe and facts.pe.version:
        component["version"] = ".".join(map(str, facts.pe.version))
    return component


def _hashed(sha256: str) -> _Component:
    return {"hashes": [{"alg": "SHA-256", "content": sha256}]}


def _provenance(file: PlannedFile, texts: Sequence[PlannedFile], release: Release) -> _Component:
    """What the file's source says of it. Where the recipe and the source say nothing, neither does this."""
    if not file.origin:
        return {}
    asked, actual = release.sources[file.origin.source], release.sources[file.origin.tree.name]
    component: _Component = {"properties": [{"name": "packager:source", "value": str(file.origin)}]}
    pinned = actual.location.partition("==")[2].strip() if actual.kind == "pypi" else None
    if version := asked.version or actual.version or pinned:
        component["version"] = version
    shipped = [text.path for text in texts if text.origin and text.origin.tree is file.origin.tree]
    if expression := asked.license or actual.license:
        component["licenses"] = [{"expression": expression}]
    elif shipped:
        component["licenses"] = [{"license": {"name": f"See {path}"}} for path in shipped]
    if url := public_location(actual):
        component["externalReferences"] = [{"type": "distribution", "url": url}]
    return component


def public_location(source: Source) -> str | None:
    """Only what the recipe itself says is recorded: the command line belongs to that machine."""
    if not source.place or source.has_set_value:
        return None
    if source.kind == "pypi":
        return f"pkg:pypi/{source.location.replace(' ', '').replace('==', '@')}"
    return public_url(source.location) if source.kind == "url" else None
