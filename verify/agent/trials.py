"""The steps for each model: selection, placement, agreement with the CPU, and the benchmarks."""

from __future__ import annotations

import fnmatch
import json
import re
from pathlib import Path
from typing import Any

from .diagnosis import DOCTOR_OVERHEAD_SECONDS, JUDGED_HERE, Diagnosis, ask_doctor
from .models import UserModel, make_view, model_names, read_model, user_path
from .session import Session, StepError, check_exit

_SCRIPTS = {"e2e": "benchmark_e2e.py", "vlm": "vlm_benchmark.py"}
_KIND_NAMES = {"e2e": "text model", "vlm": "vision-language model"}
_MOST_RESULT_BYTES = 8 << 20


def plan_trials(session: Session) -> list[tuple[UserModel, list[dict[str, Any]]]]:
    """Each model with its benchmarks. What is missing fails now, not after hours of other work."""
    job = session.job
    models = []
    for name, given in dict(zip(model_names(job.models), job.models)).items():
        try:
            models.append(read_model(name, given))
        except StepError as error:
            _fail_at_once(session, error, "select", model=name)
    plan: list[tuple[UserModel, list[dict[str, Any]]]] = [(model, []) for model in models]
    for benchmark in job.suite["benchmarks"]:
        try:
            chosen = _models_for(benchmark, models, job.image)
        except StepError as error:
            _fail_at_once(session, error, "benchmark", benchmark=benchmark["label"])
            continue
        for model, benchmarks in plan:
            if model.name in chosen:
                benchmarks.append(benchmark)
    return [(model, benchmarks) for model, benchmarks in plan if benchmarks]


def _fail_at_once(session: Session, error: StepError, name: str, **key: object) -> None:
    with session.step(name, session.job.limit("check"), **key):
        raise error


def _models_for(benchmark: dict[str, Any], models: list[UserModel], image: str | None) -> set[str]:
    kind, chosen = benchmark["kind"], set()
    for pattern in benchmark["models"] or ["*"]:
        matching = {
            model.name
            for model in models
            if model.kind == kind
            and any(fnmatch.fnmatchcase(n.lower(), pattern.lower()) for n in (model.name, model.folder.name))
        }
        if not matching:
            named = "" if pattern == "*" else f" named {pattern}"
            message = f"the suite needs a {_KIND_NAMES[kind]}{named}, and there is none"
            raise StepError("model-missing", message, "give one with --model, or in the host's `models`")
        chosen |= matching
    if kind == "vlm" and not (image and user_path(image).is_file()):
        message = f"there is no image at {user_path(image)}" if image else "no image was given"
        raise StepError("image-missing", message, "give one with --image, or as the host's `image`")
    return chosen


def try_model(session: Session, model: UserModel, benchmarks: list[dict[str, Any]], view: Path) -> None:
    job = session.job
    with session.step("select", job.limit("check"), model=model.name) as step:
        facts = {"kind": model.kind, "path": str(model.folder), "fingerprint": model.fingerprint()}
        session.tell("model", name=model.name, **facts)
        step.summary = (
            f"{job.provider['name']} is selected; {make_view(model, view, job.provider)} to the weights"
        )
        step.log = (view / "genai_config.json").read_text(encoding="utf-8")
    if step.passed and _prove(session, model, view):
        for benchmark in benchmarks:
            _run_benchmark(session, model, view, benchmark)


def _prove(session: Session, model: UserModel, view: Path) -> bool:
    """One untimed run gives both the profile and the predictions. Returns whether timing is worthwhile."""
    job = session.job
    limit, thresholds = job.limit("model"), job.suite["thresholds"]
    with session.step("placement", 2 * limit + DOCTOR_OVERHEAD_SECONDS, model=model.name) as placement:
        arguments = [view, "--compare-cpu", "--timeout", limit]
        diagnosis = ask_doctor(session, placement, [job.python], arguments, {"HIPDNN_EP_STRICT": "1"})
        diagnosis.raise_first_error(lambda code: code not in JUDGED_HERE)
        placement.observed = diagnosis.observed["model"]["placement"]
        placement.summary = judge_placement(placement.observed["decoder"], thresholds["min_provider_share"])
    # Where the provider ran nothing, the CPU would only agree with itself.
    if not (placement.observed and placement.observed["decoder"]["nodes"]):
        return False
    with session.step("agreement", limit, model=model.name) as agreement:
        agreement.observed = diagnosis.observed["model"]["agreement"] or {}
        agreement.summary = judge_agreement(diagnosis, thresholds["min_agreement"])
    return placement.passed and (agreement.passed or not agreement.observed)


def judge_placement(decoder: dict[str, Any], least_share: float) -> str:
    names = ", ".join(decoder["providers"]) or "no provider"
    hint = "the step's log has the node counts; `Device:` names the provider that was asked for, no more"
    if not decoder["nodes"]:
        message = f"the provider is selected but ran no node of the decoder; the profile shows {names}"
        raise StepError("provider-idle", message, hint)
    share = f"{decoder['time_share']:.0%} of the decoder's node time"
    if decoder["time_share"] < least_share:
        message = f"the provider has only {share}, and the suite asks for {least_share:.0%}"
        raise StepError("provider-partial", message, hint)
    return f"the provider has {share} ({decoder['nodes']} of {decoder['total_nodes']} nodes; seen: {names})"


def judge_agreement(diagnosis: Diagnosis, least_share: float) -> str:
    agreement = diagnosis.observed["model"]["agreement"]
    if not agreement:
        reason = next(f["message"] for f in diagnosis.findings if f["code"] == "cpu-unable")
        raise StepError("cpu-unable", reason, status="not applicable")
    share = f"{agreement['share']:.0%} of the top {agreement['top_k']} tokens agree with the CPU"
    if agreement["share"] < least_share:
        message = f"only {share}, and the suite asks for {least_share:.0%}"
        raise StepError("numbers-wrong", message, "update the graphics driver; if it persists, report it")
    return f"{share}, over {agreement['steps']} steps"


def _run_benchmark(session: Session, model: UserModel, view: Path, benchmark: dict[str, Any]) -> None:
    job, script = session.job, _SCRIPTS[benchmark["kind"]]
    key = {"model": model.name, "benchmark": benchmark["label"], "index": benchmark["index"]}
    with session.step("benchmark", job.limit("model"), **key) as step:
        results = job.folder / f"results-{view.name}-{benchmark['index']}.json"
        launcher = [job.python, job.unpacked / "run_onnx.py", "--benchmark", job.unpacked / script]
        status, stdout, stderr = session.run(
            step, [*launcher, *_arguments(benchmark, view, job.image, results)]
        )
        check_exit(script, status, stdout, stderr)
        # Not every script prints the line.
        device = re.search(r"^Device: (\S+)", stdout, re.MULTILINE)
        if device and device[1].lower() != job.provider["name"].lower():
            raise StepError("provider-not-selected", f"{script} ran on {device[1]}")
        step.observed = _read_results(results, script)
        step.summary = f"{script} finished {benchmark['repetitions']} timed runs"


def _arguments(benchmark: dict[str, Any], view: Path, image: str | None, results: Path) -> list[object]:
    """Only flags that the upstream scripts have too."""
    tokens, warmup, runs = (benchmark[key] for key in ("generation_length", "warmup", "repetitions"))
    flags: dict[str, object]
    if benchmark["kind"] == "e2e":
        flags = {"-i": view, "-l": benchmark["prompt_length"], "-g": tokens, "-w": warmup, "-r": runs}
        flags.update({"-m": benchmark["max_length"], "-pm": 1, "-o": results})
        flags["--chat_template"] = "{input}"  # Without one, upstream's script refuses most model types.
    else:
        flags = {"--model_path": view, "--image_path": user_path(image or ""), "--max_tokens": tokens}
        flags.update({"--max_length": benchmark["max_length"], "--num_iterations": runs})
        flags.update({"--warmup_iterations": warmup, "--output_json": results})
    words = [word for pair in flags.items() if pair[1] is not None for word in pair]
    return words if benchmark["kind"] == "e2e" else [*words, "--verbose"]


def _read_results(path: Path, script: str) -> dict[str, Any]:
    """The text benchmark writes a list with one record a case, and it was given one case."""
    try:
        with path.open("rb") as stream:
            results = json.loads(stream.read(_MOST_RESULT_BYTES), parse_constant=lambda _: None)
    except (OSError, ValueError) as error:
        raise StepError("results-invalid", f"{script} exited with 0 but left no results: {error}") from error
    record = results[0] if isinstance(results, list) and results else results
    if not isinstance(record, dict):
        raise StepError("results-invalid", f"{script} wrote no record of results")
    return record
