"""What the user asked to have verified, and on which hosts."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packager.errors import InputError
from packager.files import display_path
from packager.lab.evidence import Evidence, default_evidence_folder, load_evidence
from packager.lab.hosts import Host, read_lab, release_target
from packager.lab.local import check_platform
from packager.recipe.info import ReleaseInfo

_SAMPLE_MODELS = ("tiny-text-external", "tiny-vlm-qwen2_5_vl")


@dataclass(frozen=True, slots=True)
class Request:
    """The options of `packager verify`."""

    archive: Path
    models: Sequence[Path] = ()
    image: Path | None = None
    target: str | None = None
    python: str | None = None
    wine: bool = False
    lab: Path | None = None
    again: bool = False
    suite: str | None = None
    baselines: Sequence[Path] = ()
    evidence: Path | None = None

    def __post_init__(self) -> None:
        local = {"model": self.models, "image": self.image, "python": self.python, "wine": self.wine}
        for flag, value in local.items():
            if self.lab and value:
                raise InputError(
                    f"--{flag} does not go with --lab", "each host in the lab file names its own"
                )
        if self.wine and self.python:
            raise InputError("--python does not go with --wine", "Wine's Python is set up for you")

    @property
    def folder(self) -> Path:
        return self.evidence or default_evidence_folder(self.archive)

    def hosts(self, info: ReleaseInfo) -> list[Host]:
        target = release_target(self.target, info) if self.target else None
        if not self.lab:
            return [self._this_machine(info, target)]
        hosts = [host for host in read_lab(self.lab, info) if target in (None, host.target)]
        if not hosts:
            raise InputError(f"no host in {display_path(self.lab)} is {target}")
        return hosts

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

    def _this_machine(self, info: ReleaseInfo, target: str | None) -> Host:
        """A sample release gets the tiny models and the image that it is not given."""
        check_platform(info, wine=self.wine)
        models, image = self.models, self.image
        for model in models:
            if not (model / "genai_config.json").is_file():
                problem = "has no genai_config.json" if model.is_dir() else "is not a folder"
                hint = "give the folder of a model made for ONNX Runtime GenAI"
                raise InputError(f"the model {display_path(model)} {problem}", hint)
        if image and not image.is_file():
            raise InputError(f"there is no image at {display_path(image)}")
        if info.sample and not (models and image):
            from packager.sample.models import cached_models

            tiny = cached_models()
            models, image = models or [tiny / name for name in _SAMPLE_MODELS], image or tiny / "image.png"
        if not models:
            raise InputError(
                "no model was given", "add --model DIR for each model, and --image FILE for a VLM"
            )
        return Host(
            name="wine" if self.wine else platform.node() or "localhost",
            transport="wine" if self.wine else "local",
            target=target,
            models=tuple(str(model.absolute()) for model in models),
            image=str(image.absolute()) if image else None,
            python=(self.python,) if self.python else (),
        )
