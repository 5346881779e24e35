"""What the user asked to have verified, and on which hosts."""

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from packager.errors import InputError, suggest
from packager.evidence.files import default_evidence_folder, load_evidence
from packager.evidence.model import Evidence
from packager.files import display_path
from packager.lab.hosts import Host, read_lab, release_target
from packager.lab.transports.lavapipe import lavapipe_variables
from packager.lab.transports.local import check_platform
from packager.progress import SILENT, Progress
from packager.recipe.info import ReleaseInfo
from packager.recipe.provider import provider_settings
from packager.recipe.pythons import with_python
from packager.recipe.suite import DEFAULT_SUITE, Suite, named_suite

_SAMPLE_MODELS = ("tiny-text-external", "tiny-vlm-qwen2_5_vl")


@dataclass(frozen=True, slots=True)
class Request:
    """The options of `packager verify`."""

    archive: Path
    """A zip, or a folder of them."""
    models: Sequence[Path] = ()
    image: Path | None = None
    target: str | None = None
    python: str | Sequence[str] | None = None
    wine: bool = False
    lab: Path | None = None
    again: bool = False
    suite: str | None = None
    baselines: Sequence[Path] = ()
    evidence: Path | None = None
    references: Mapping[str, Path] = field(default_factory=dict)
    """By a model's name, or `*` for the only model."""
    software_gpu: bool = False
    dependencies: Sequence[Path] = ()
    lock_file: Path | None = None
    offline: bool = False
    others: Sequence[Path] = ()
    """Further zips and folders of the same version."""
    sign: Path | None = None

    def __post_init__(self) -> None:
        local: dict[str, object] = {
            "model": self.models,
            "image": self.image,
            "python": self.python,
            "wine": self.wine,
        }
        local |= {"reference": self.references, "software-gpu": self.software_gpu}
        for flag, value in local.items():
            if self.lab and value:
                raise InputError(
                    f"--{flag} does not go with --lab", "each host in the lab file names its own"
                )
        if self.wine and self.python:
            raise InputError("--python does not go with --wine", "Wine's Python is set up for you")
        if self.wine and self.software_gpu:
            raise InputError("--software-gpu does not go with --wine", "lavapipe serves only Linux releases")

    @property
    def folder(self) -> Path:
        return self.evidence or default_evidence_folder(self.archive)

    @property
    def pythons(self) -> Sequence[str]:
        return [self.python] if self.python and isinstance(self.python, str) else self.python or ()

    def hosts(
        self,
        info: ReleaseInfo,
        suite: Suite | None = None,
        progress: Progress = SILENT,
        *,
        may_be_none: bool = False,
    ) -> list[Host]:
        suite = suite or named_suite(DEFAULT_SUITE)
        target = release_target(self.target, info) if self.target else None
        if not self.lab:
            return [self._this_machine(info, suite, target, progress)]
        lab = read_lab(self.lab, info, needs_models=bool(suite.benchmarks), archive=self.archive.name)
        hosts = [host for host in lab if target in (None, host.target)]
        if hosts or may_be_none:
            return hosts
        if lab:
            raise InputError(f"no host in {display_path(self.lab)} is {target}")
        message = f"no host in {display_path(self.lab)} runs {self.archive.name}"
        raise InputError(message, "add it to a host's `archives`, or name only the other zips")

    def read_baselines(self) -> list[Evidence]:
        runs: list[Evidence] = []
        for place in self.baselines:
            if not (passed := [run for run in load_evidence(place) if run.status == "passed"]):
                hint = "give the evidence folder of an earlier release, or one of its files"
                raise InputError(
                    f"the baseline {display_path(place)} holds no evidence of a passing run", hint
                )
            runs += passed
        return runs

    def _this_machine(self, info: ReleaseInfo, suite: Suite, target: str | None, progress: Progress) -> Host:
        """A sample release gets the tiny models and the image that it is not given."""
        check_platform(info, wine=self.wine)
        models, image = self.models, self.image
        for model in (*models, *self.references.values()):
            if not (model / "genai_config.json").is_file():
                problem = "has no genai_config.json" if model.is_dir() else "is not a folder"
                hint = "give the folder of a model made for ONNX Runtime GenAI"
                raise InputError(f"the model {display_path(model)} {problem}", hint)
        if image and not image.is_file():
            raise InputError(f"there is no image at {display_path(image)}")
        if info.sample and suite.benchmarks and not (models and image):
            from packager.sample.models import cached_models

            tiny = cached_models()
            models, image = models or [tiny / name for name in _SAMPLE_MODELS], image or tiny / "image.png"
        if suite.benchmarks and not models:
            raise InputError(
                "no model was given", "add --model DIR for each model, and --image FILE for a VLM"
            )
        return Host(
            name="wine" if self.wine else platform.node() or "localhost",
            transport="wine" if self.wine else "local",
            target=target,
            models=tuple(str(model.absolute()) for model in models),
            references=self._references(models),
            env=self._software_variables(info, progress) if self.software_gpu else {},
            image=str(image.absolute()) if image else None,
            python=tuple(with_python(program, info.python) for program in self.pythons),
        )

    def _references(self, models: Sequence[Path]) -> dict[str, str]:
        names = [Path(os.path.abspath(model)).name for model in models]
        for pattern in self.references:
            if pattern == "*" and len(models) > 1:
                raise InputError("--reference does not say which model it is for", "write it as MODEL=DIR")
            if not any(fnmatchcase(name.lower(), pattern.lower().rpartition("/")[2]) for name in names):
                raise InputError(
                    f"--reference is for `{pattern}`, which is no model here",
                    suggest(pattern, names, "models"),
                )
        return {pattern: str(path.absolute()) for pattern, path in self.references.items()}

    def _software_variables(self, info: ReleaseInfo, progress: Progress) -> dict[str, str]:
        provider = provider_settings(info.policy)
        if provider["pci_vendors"] and not provider["software_variables"]:
            hint = "leave it out; a recipe names what its provider needs for it in `software_variables`"
            raise InputError(
                "this release needs its vendor's runtime, so --software-gpu cannot serve it", hint
            )
        return {**lavapipe_variables(progress), **provider["software_variables"]}
