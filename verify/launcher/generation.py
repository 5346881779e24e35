"""Generating a few tokens with a GenAI model, to see where its nodes run and what it predicts."""

from __future__ import annotations

import gc
import importlib
import json
import struct
import zlib
from pathlib import Path
from typing import Any, Callable

from .genai_config import ModelConfig, read_model_config
from .placement import read_placement
from .problems import Finding

_QUESTION = "Name three things that are found near the sea."
_LOAD_ORDER = ("vision", "speech", "embedding")  # The decoder comes last.
_STEPS = 8
_TOP_K = 5
# Quantized kernels reorder close candidates on a healthy GPU; a broken one shares almost none.
_LEAST_AGREEMENT = 0.6
_WRONG_NUMBERS_HINT = "update the graphics driver; if it persists, report it"


def profile_model(folder: str, stage: Callable[[str], None]) -> dict[str, Any]:
    """Generate twice with profiling, which writes into the working folder, and judge the second time."""
    og = importlib.import_module("onnxruntime_genai")
    settings = read_model_config(Path(folder))
    stage("loading the model")
    config = og.Config(folder)
    config.overlay(json.dumps({"model": _profiling_overlay(settings)}))
    model = og.Model(config)
    device = model.device_type
    stage("generating with the model")
    _predict(og, model, settings, None)
    predictions = _predict(og, model, settings, None)
    del model  # The profiles are written when the sessions end.
    gc.collect()
    return {"device": device, "placement": _read_profiles(settings), "predictions": predictions}


def predict_on_cpu(folder: str, tokens: list[int], stage: Callable[[str], None]) -> dict[str, Any]:
    """The CPU's predictions along the text that the provider wrote."""
    og = importlib.import_module("onnxruntime_genai")
    stage("running the model on the CPU")
    config = og.Config(folder)
    config.clear_providers()
    return {"predictions": _predict(og, og.Model(config), read_model_config(Path(folder)), tokens)}


def _profiling_overlay(settings: ModelConfig) -> dict[str, Any]:
    """A part that inherits the decoder's options gets none of its own, which would move it to the CPU."""
    return {
        name: {"session_options": {"enable_profiling": f"profile-{name}"}}
        for name, part in settings.parts.items()
        if name == "decoder" or "session_options" in part
    }


def _read_profiles(settings: ModelConfig) -> dict[str, Any]:
    """Parts that inherit write under the decoder's name. The time in the file names tells them apart."""
    separate = _profiling_overlay(settings)
    heirs = [name for name in _LOAD_ORDER if name in settings.parts and name not in separate]
    placement = {}
    for owner in separate:
        names = [*heirs, owner] if owner == "decoder" else [owner]
        profiles = sorted(Path().glob(f"profile-{owner}_*.json"))
        if len(profiles) == len(names):
            placement.update({name: read_placement(p, warmed_up=True) for name, p in zip(names, profiles)})
    return placement


def _predict(og: Any, model: Any, settings: ModelConfig, forced: list[int] | None) -> list[dict[str, Any]]:
    """For each step, the likeliest tokens and the one taken: the model's choice, or the next of `forced`.

    A step whose logits hold NaN has no likeliest tokens.
    """
    numpy = importlib.import_module("numpy")
    tokenizer = og.Tokenizer(model)
    inputs = _image_inputs(og, model, tokenizer) if "vision" in settings.parts else None
    prompt = tokenizer.encode(_QUESTION)
    length = (len(prompt) if inputs is None else inputs["input_ids"].shape()[-1]) + _STEPS
    params = og.GeneratorParams(model)
    params.set_search_options(do_sample=False, min_length=length, max_length=length)
    generator = og.Generator(model, params)
    if inputs is None:
        generator.append_tokens(prompt)
    else:
        generator.set_inputs(inputs)
    steps: list[dict[str, Any]] = []
    while len(steps) < (_STEPS if forced is None else len(forced)) and not generator.is_done():
        logits = numpy.array(generator.get_logits(), dtype="float32")
        best = numpy.argsort(-logits.ravel(), kind="stable")[:_TOP_K].tolist()
        broken = bool(numpy.isnan(logits).any())
        if forced is not None:
            logits.fill(-1e4)
            logits.flat[forced[len(steps)]] = 1e4
            generator.set_logits(logits)
        generator.generate_next_token()
        steps.append({"token": int(generator.get_next_tokens()[0]), "best": [] if broken else best})
    return steps


def _image_inputs(og: Any, model: Any, tokenizer: Any) -> Any:
    if model.type in ("phi3v", "phi4mm"):
        prompt = f"<|user|>\n<|image_1|>\n{_QUESTION}<|end|>\n<|assistant|>\n"
    else:
        content = [{"type": "image"}, {"type": "text", "text": _QUESTION}]
        prompt = tokenizer.apply_chat_template(json.dumps([{"role": "user", "content": content}]))
    return model.create_multimodal_processor()(prompt, images=og.Images.open_bytes(_gradient_png()))


def _gradient_png() -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    size = 224
    rows = b"".join(b"\0" + bytes(v for x in range(size) for v in (x, y, 200)) for y in range(size))
    header = b"IHDR" + struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


def measure_agreement(ours: list[dict[str, Any]], cpu: list[dict[str, Any]]) -> dict[str, Any]:
    """The share of the CPU's likeliest tokens that are among the provider's too, over all steps."""
    shared = sum(len(set(a["best"]) & set(b["best"])) for a, b in zip(ours, cpu))
    return {"top_k": _TOP_K, "steps": len(cpu), "share": shared / max(sum(len(b["best"]) for b in cpu), 1)}


def check_predictions(predictions: list[dict[str, Any]], provider: str) -> list[Finding]:
    """What is wrong whether or not the CPU can run the model."""
    if all(step["best"] for step in predictions):
        return []
    return [Finding("numbers-invalid", "error", f"on {provider}, the model gives NaN", _WRONG_NUMBERS_HINT)]


def check_agreement(agreement: dict[str, Any], provider: str) -> list[Finding]:
    if agreement["share"] >= _LEAST_AGREEMENT:
        return []
    message = f"{provider} and the CPU share only {agreement['share']:.0%} of the model's likeliest tokens"
    return [Finding("numbers-wrong", "error", message, _WRONG_NUMBERS_HINT)]
