"""An in-toto statement with SLSA provenance for one zip and its wheels."""

import json
from collections.abc import Iterator, Sequence
from typing import cast
from urllib.parse import unquote

from packager.assemble.writing.origins import Material, Origins
from packager.errors import CheckError
from packager.publish.ownership import sbom_in
from packager.publish.publication import Asset
from packager.recipe.private_values import looks_like_token, public_url, recorded_values
from packager.secret_text import is_secret_name

_BUILDER = "pkg:generic/hipep-packager"
_BUILD_TYPE = "urn:hipep-packager:build:1"


def statement(subjects: Sequence[Asset], origins: Origins) -> bytes:
    """`subjects` are the zip and then its wheels. It holds no time, so one build gives the same bytes."""
    origins = _without_values(origins, subjects[0])
    document = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": asset.name, "digest": {"sha256": asset.sha256}} for asset in subjects],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": _BUILD_TYPE,
                "externalParameters": {"recipe": origins.recipe.name, **origins.options},
                "resolvedDependencies": list(_dependencies(origins)),
            },
            "runDetails": {"builder": {"id": _BUILDER, "version": {"packager": origins.packager}}},
        },
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def _without_values(origins: Origins, archive: Asset) -> Origins:
    """Version 0.1.0 recorded each `--set` value, and the URLs that held them."""
    values = cast(dict[str, str], origins.options.get("set", {}))
    sources = tuple(
        source.model_copy(update={"uri": _public_uri(source.uri, values, archive)})
        for source in origins.sources
    )
    options = origins.options | ({"set": recorded_values(values)} if values else {})
    return origins.model_copy(update={"sources": sources, "options": options})


def _public_uri(uri: str | None, values: dict[str, str], archive: Asset) -> str | None:
    if not uri:
        return None
    used = {name: value for name, value in values.items() if name != "version" and _holds(uri, value)}
    for name, value in used.items():
        if (is_secret_name(name) or looks_like_token(value)) and uri.encode() in sbom_in(archive.path):
            raise CheckError(
                f"the SBOM in {archive.name} has a URL with the value of `--set {name}`",
                "build the release again: this version of packager leaves such URLs out",
            )
    if used:
        return None
    # That version kept a URL's fragment, and quoted its mark.
    return uri if uri.startswith("pkg:") else public_url(uri.partition("%23")[0])


def _holds(uri: str, value: str) -> bool:
    """A value may itself be a URL, which was recorded without its password and its query."""
    kept = value.rpartition("@")[2].partition("?")[0]
    return any(part and unquote(part) in unquote(uri) for part in (value, kept))


def _dependencies(origins: Origins) -> Iterator[dict[str, object]]:
    yield _descriptor("recipe", origins.recipe)
    yield from (_descriptor("include", material) for material in origins.includes)
    if origins.lock:
        yield _descriptor("lock", origins.lock)
    if origins.commit:
        annotations = {"role": "commit", "modified": origins.is_modified}
        yield {"name": "repository", "digest": {"gitCommit": origins.commit}, "annotations": annotations}
    yield from (_descriptor("source", material) for material in origins.sources)


def _descriptor(role: str, material: Material) -> dict[str, object]:
    digests = {"sha256": material.sha256, "dirHash": material.shipped}
    return {
        "name": material.name,
        **({"uri": material.uri} if material.uri else {}),
        "digest": {kind: value for kind, value in digests.items() if value},
        "annotations": {"role": role},
    }
