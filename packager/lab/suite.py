"""Suites: which benchmarks to run on which models, what counts as a pass, and how long to wait."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from packager.bundled import bundled_folder
from packager.errors import InputError
from packager.recipe.info import Strict, Text
from packager.recipe.targets import target_key
from packager.recipe.toml_file import load_toml, suggest

DEFAULT_SUITE = "guide"
_OWN_SUITES = Path("recipes", "suites")

Count = Annotated[int, Field(ge=1, le=10_000_000, strict=True)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, le=1)]
Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]


def one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _any_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


class Floors(Strict):
    """The worst medians that pass."""

    min_tokens_per_second: Positive | None = None
    max_first_token_ms: Positive | None = None
    max_memory_mb: Positive | None = None

    def _covers(self, other: "Floors") -> bool:
        for name, wanted in other.model_dump(exclude_none=True).items():
            own = getattr(self, name)
            if own is None or (own < wanted if name.startswith("min_") else own > wanted):
                return False
        return True


class Benchmark(Strict):
    kind: Annotated[Literal["e2e", "vlm"], BeforeValidator(_any_case)]
    models: Annotated[tuple[Text, ...], BeforeValidator(one_or_many)] = ()
    """Patterns for folder names, each of which must match a model. By default all models of this kind."""
    prompt_length: Count = 128
    generation_length: Count = 128
    max_length: Count | None = None
    warmup: Annotated[int, Field(ge=0, le=1000, strict=True)] = 1
    repetitions: Count = 10
    floors: Floors = Field(default_factory=Floors)
    target_floors: dict[Annotated[str, AfterValidator(target_key)], Floors] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        if self.kind == "vlm" and self.prompt_length != Benchmark.model_fields["prompt_length"].default:
            raise ValueError("the image decides a vlm prompt's length", "remove `prompt_length`")
        if self.kind == "e2e" and self.max_length and self.max_length <= self.prompt_length:
            raise ValueError("`max_length` leaves no room to generate", "make it larger than `prompt_length`")
        return self

    @property
    def label(self) -> str:
        """Names the workload, so only results with one label can be compared."""
        prompt = f"{self.prompt_length}+" if self.kind == "e2e" else "image+"
        limit = f" of {self.max_length}" if self.max_length else ""
        return f"{self.kind} {prompt}{self.generation_length}{limit}"

    def floors_for(self, target: str) -> Floors:
        own = self.target_floors.get(target, Floors())
        return self.floors.model_copy(update=own.model_dump(exclude_none=True))

    def _covers(self, other: "Benchmark", target: str) -> bool:
        return (
            self.label == other.label
            and set(self.models) >= set(other.models)
            and self.warmup >= other.warmup
            and self.repetitions >= other.repetitions
            and self.floors_for(target)._covers(other.floors_for(target))
        )


class Thresholds(Strict):
    min_provider_share: Share = 0.5
    """Of the decoder's node time."""
    min_agreement: Share = 0.6
    """The mean share of the CPU's five likeliest tokens that are also among the provider's."""
    max_regression: Share = 0.2
    """How much worse than the baseline a median may be, beyond the measured spread."""


class TimeLimits(Strict):
    """In seconds, for one step."""

    queue: Seconds = 4 * 3600
    """For another job to leave the GPU."""
    install: Seconds = 1200
    check: Seconds = 600
    """For each step that loads no model of the user's."""
    model: Seconds = 3600
    """For each step that does. The provider compiles a model when it first loads it."""


class _SuiteFile(Strict):
    schema_version: Literal[1] = Field(alias="schema")
    benchmarks: tuple[Benchmark, ...] = Field(min_length=1, max_length=200)
    thresholds: Thresholds = Field(default_factory=Thresholds)
    time_limits: TimeLimits = Field(default_factory=TimeLimits)


class Suite(_SuiteFile):
    name: str
    """Its file's name, without `.toml`."""

    def shortfall(self, required: "Suite", target: str) -> str | None:
        """In what way this suite asks less of `target` than `required` does. Names play no part."""
        for wanted in required.benchmarks:
            if not any(benchmark._covers(wanted, target) for benchmark in self.benchmarks):
                has_workload = any(benchmark.label == wanted.label for benchmark in self.benchmarks)
                fault = "asks less of" if has_workload else "lacks"
                return f"it {fault} the benchmark `{wanted.label}`"
        own, needed = self.thresholds, required.thresholds
        weaker = {
            "min_provider_share": own.min_provider_share < needed.min_provider_share,
            "min_agreement": own.min_agreement < needed.min_agreement,
            "max_regression": own.max_regression > needed.max_regression,
        }
        return next((f"it relaxes `{key}`" for key, is_weaker in weaker.items() if is_weaker), None)


def read_suite(path: Path) -> Suite:
    written, top = load_toml(path, _SuiteFile)
    seen = set()
    for index, benchmark in enumerate(written.benchmarks):
        for key in [(benchmark.label, model.casefold()) for model in benchmark.models or ("*",)]:
            if key in seen:
                problem = top.at("benchmarks", index).problem(
                    f"the benchmark `{benchmark.label}` is given twice", "give each its own `models`"
                )
                raise InputError.from_findings([problem])
            seen.add(key)
    return Suite.model_validate({**written.model_dump(), "name": path.stem})


def named_suite(name: str) -> Suite:
    """A bundled suite, or else one in ./recipes/suites. No file can take the place of a bundled one."""
    files = {
        path.stem.casefold(): path
        for folder in (_OWN_SUITES, bundled_folder("verify") / "suites")
        for path in (folder.iterdir() if folder.is_dir() else ())
        if path.suffix.lower() == ".toml"
    }
    if name.casefold() not in files:
        raise InputError(
            f"there is no suite `{name}`, neither bundled nor in {_OWN_SUITES}",
            suggest(name, files, "suites"),
        )
    return read_suite(files[name.casefold()])


def find_suite(word: str) -> Suite:
    """The suite in a file, or the one with that name."""
    is_path = re.search(r"[/\\]|\.toml$", word, re.IGNORECASE)
    return read_suite(Path(word)) if is_path else named_suite(word)
