"""An in-toto statement with SLSA provenance for one zip and its wheels."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from packager.assemble.writing.origins import Material, Origins
from packager.evidence.privacy import Redactor
from packager.publish.publication import Asset
from packager.sources.download import shown_url

_BUILDER = "pkg:generic/hipep-packager"
_BUILD_TYPE = "urn:hipep-packager:build:1"


def statement(subjects: Sequence[Asset], origins: Origins, redactor: Redactor) -> bytes:
    """It holds no time, so one build always gives the same bytes."""
    options: dict[str, Any] = dict(origins.options)
    if "set" in options:
        options["set"] = {name: redactor.text(shown_url(value)) for name, value in options["set"].items()}
    document = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": asset.name, "digest": {"sha256": asset.sha256}} for asset in subjects],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": _BUILD_TYPE,
                "externalParameters": {"recipe": origins.recipe.name, **options},
                "resolvedDependencies": list(_dependencies(origins)),
            },
            "runDetails": {"builder": {"id": _BUILDER, "version": {"packager": origins.packager}}},
        },
    }
    return json.dumps(document, indent=1).encode() + b"\n"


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
