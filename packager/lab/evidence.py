"""Evidence: what one machine observed when it installed and ran one archive."""

import hashlib
import json
import re
from datetime import UTC
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, StringConstraints, ValidationError

from packager.errors import InputError
from packager.files import display_path, read_text, write_atomically
from packager.lab.suite import Suite
from packager.recipe.info import ReleaseInfo, Strict, Target

MAX_EVIDENCE_BYTES = 64 << 20
NO_TARGET = "no-target"

Kind = Literal["hardware", "rehearsal"]
Status = Literal["passed", "failed", "not run"]
Step = Literal[
    "archive",
    "machine",
    "install",
    "doctor",
    "numbers",
    "select",
    "placement",
    "agreement",
    "benchmark",
    "speed",
]
MeasureName = Literal["tokens_per_second", "first_token_ms", "memory_mb"]
Finite = Annotated[float, Field(allow_inf_nan=False)]

MACHINE_STEPS: tuple[Step, ...] = ("archive", "machine", "install", "doctor", "numbers")
MODEL_STEPS: tuple[Step, ...] = ("select", "placement", "agreement")
BENCHMARK_STEPS: tuple[Step, ...] = ("benchmark", "speed")
STEPS = (*MACHINE_STEPS, *MODEL_STEPS, *BENCHMARK_STEPS)


class Subject(Strict):
    """The archive, with enough of its release.json to report on it where it is not at hand."""

    name: str
    sha256: Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
    version: str
    sample: bool
    targets: tuple[Target, ...]
    required_suite: str | None

    @classmethod
    def of(cls, name: str, sha256: str, info: ReleaseInfo) -> "Subject":
        return cls(
            name=name,
            sha256=sha256,
            version=info.version,
            sample=info.sample,
            targets=info.policy.targets,
            required_suite=info.suite,
        )


class Gpu(Strict):
    name: str
    arch: str | None = None


class Machine(Strict):
    host: str
    os: str = ""
    python: str = ""
    driver: str = ""
    gpu: Gpu | None = None
    """The one that the provider uses."""
    is_target: bool = False
    """Whether that GPU was seen to be the target's."""
    wine: bool = False
    stand_in: bool = False
    """Whether the provider or the driver said that it is the sample's."""
    arch_override: str | None = None


class Model(Strict):
    name: str
    kind: Literal["e2e", "vlm"]
    """The benchmark that it suits."""
    path: str
    fingerprint: str
    """A hash of its weight files' names and sizes, which tells a changed model from a changed release."""


class Measure(Strict):
    name: MeasureName
    median: Finite
    spread: Finite
    """The standard error of the median, or 0 where the benchmark gave one figure."""
    samples: int
    floor: Finite | None = None
    baseline: Finite | None = None
    allowed: Finite | None = None
    """The worst median that the baseline allows."""
    passed: bool = True


class Check(Strict):
    step: Step
    model: str | None = None
    benchmark: str | None = None
    """The label of one of the suite's benchmarks."""
    status: Literal["passed", "failed", "not run", "not applicable"]
    summary: str
    code: str = ""
    """The cause, where it did not pass."""
    hint: str = ""
    seconds: Finite = 0
    log: str = ""
    observed: dict[str, Any] = Field(default_factory=dict)
    """For a benchmark, the JSON that the script wrote, under its own keys."""
    measures: tuple[Measure, ...] = ()

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.step, self.model, self.benchmark)))

    @property
    def is_fine(self) -> bool:
        return self.status == "passed" or (self.status, self.step) == ("not applicable", "agreement")


class Evidence(Strict):
    """`kind` and `status` are written for readers, but always worked out again from the rest."""

    schema_version: Literal[1] = Field(alias="schema")
    archive: Subject
    target: str
    suite: Suite
    started: AwareDatetime
    finished: AwareDatetime
    machine: Machine
    given: tuple[str, ...] = ()
    """The models and the image, as the host was given them."""
    models: tuple[Model, ...] = ()
    checks: tuple[Check, ...]

    @property
    def rehearsal_reasons(self) -> tuple[str, ...]:
        machine = self.machine
        reasons = {
            "it ran under Wine": machine.wine,
            "the payload or the driver is the stand-in": self.archive.sample or machine.stand_in,
            "no target GPU was seen": not (machine.gpu and machine.is_target),
            f"the architecture is overridden ({machine.arch_override})": bool(machine.arch_override),
        }
        return tuple(reason for reason, holds in reasons.items() if holds)

    @property
    def kind(self) -> Kind:
        return "rehearsal" if self.rehearsal_reasons else "hardware"

    @property
    def status(self) -> Status:
        if any(check.status == "failed" for check in self.checks):
            return "failed"
        return "not run" if self.problem else "passed"

    @property
    def problem(self) -> str | None:
        """Why it is not a pass: the first failure, or else the first step that did not run."""
        unfine = [check for check in self.all_checks if not check.is_fine]
        first = min(unfine, key=lambda check: check.status != "failed", default=None)
        return f"{first.title}: {first.summary}" if first else None

    @property
    def all_checks(self) -> tuple[Check, ...]:
        """The checks, and then one for each step that the suite needs and that never started."""
        absent = (
            Check(step=step, model=model, benchmark=label, status="not run", summary="it did not run")
            for step, model, label in self._absent_steps()
        )
        return (*self.checks, *absent)

    def _absent_steps(self) -> list[tuple[Step, str | None, str | None]]:
        present = {(check.step, check.model, check.benchmark) for check in self.checks}
        needed: list[tuple[Step, str | None, str | None]] = [(step, None, None) for step in MACHINE_STEPS]
        for benchmark in self.suite.benchmarks:
            names = [check.model for check in self.checks if check.benchmark == benchmark.label]
            names += [
                model.name for model in self.models if model.kind == benchmark.kind and not benchmark.models
            ]
            for name in names or [None]:
                needed += [(step, name, None) for step in MODEL_STEPS if name]
                needed += [(step, name, benchmark.label) for step in BENCHMARK_STEPS]
        return [key for key in dict.fromkeys(needed) if key not in present]

    def to_json(self) -> dict[str, Any]:
        return {"schema": 1, "kind": self.kind, "status": self.status, **self.model_dump(mode="json")}


def default_evidence_folder(archive: Path) -> Path:
    return archive.parent / "evidence"


def save_evidence(evidence: Evidence, folder: Path) -> Path:
    """Every run gets a file of its own, so none replaces another, here or when folders are merged."""
    data = json.dumps(evidence.to_json(), indent=1).encode() + b"\n"
    target = re.sub(r"[^a-z0-9-]+", "_", evidence.target)[:60]
    stamp = f"{evidence.finished.astimezone(UTC):%Y%m%dT%H%M%SZ}-{hashlib.sha256(data).hexdigest()[:6]}"
    path = folder / f"{target}.{evidence.kind}.{stamp}.json"
    write_atomically(path, data)
    return path


def load_evidence(*places: Path) -> tuple[Evidence, ...]:
    """All the evidence in these files and below these folders, oldest first. An absent folder has none.

    Other JSON in a folder is passed over. A damaged file is an InputError, since it may record a failure.
    """
    found: dict[str, Evidence] = {}
    for place in places:
        for path in [place] if place.is_file() else sorted(place.rglob("*.[jJ][sS][oO][nN]")):
            if not path.is_file() or (path != place and path.name.startswith(".")):
                continue
            if evidence := _read(path):
                found[evidence.model_dump_json()] = evidence
            elif path == place:
                raise InputError(f"{display_path(path)} is not evidence", "`packager verify` writes it")
    return tuple(sorted(found.values(), key=lambda evidence: evidence.finished))


def _read(path: Path) -> Evidence | None:
    shown, hint = display_path(path), "copy it again from the machine that wrote it, or remove it"
    try:
        document = json.loads(read_text(path, MAX_EVIDENCE_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{shown} is not JSON: {error}", hint) from error
    if not isinstance(document, dict) or not {"schema", "target", "archive"} <= document.keys():
        return None
    if document["schema"] != 1:
        raise InputError(f"{shown} has schema {document['schema']}, and only 1 is known", "update packager")
    try:
        return Evidence.model_validate({k: v for k, v in document.items() if k not in ("kind", "status")})
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{shown} is damaged at `{where}`: {first['msg']}", hint) from error
