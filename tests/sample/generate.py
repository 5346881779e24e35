"""Run by the tests on each platform: generate with some models, and print what happened as JSON.

usage: generate.py IMAGE PROVIDER MODEL...    PROVIDER is cpu, or AMDGPU for the decoder alone
"""

import json
import sys
from collections import Counter
from pathlib import Path

import onnxruntime_genai as og

NEW_TOKENS = 16


def generate(folder, provider, image):
    options = {"enable_profiling": f"{provider}-{folder.name}"}
    config = og.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    if provider != "cpu":
        config.append_provider(provider)
        config.set_provider_option(provider, "profile", "hip")
    model = og.Model(config)
    tokenizer = og.Tokenizer(model)
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(max_length=512)
    generator = og.Generator(model, parameters)

    if "vlm" in folder.name:
        content = [{"type": "image"}, {"type": "text", "text": "Describe it."}]
        prompt = tokenizer.apply_chat_template(json.dumps([{"role": "user", "content": content}]))
        generator.set_inputs(model.create_multimodal_processor()(prompt, images=og.Images.open(image)))
    else:
        generator.append_tokens(tokenizer.encode("Hello there"))
    for _ in range(NEW_TOKENS):
        generator.generate_next_token()
    return {"device": model.device_type, "text": tokenizer.decode(generator.get_sequence(0)[-NEW_TOKENS:])}


def read_profile(prefix):
    nodes, durations = Counter(), Counter()
    for profile in Path().glob(f"{prefix}_*.json"):
        for event in json.loads(profile.read_text(encoding="utf-8")):
            if event["cat"] == "Node" and not event["args"]["op_name"].startswith("Memcpy"):
                durations[event["args"]["provider"]] += event["dur"]
                nodes[event["args"]["provider"]] += 1
    return {"nodes": nodes, "microseconds": durations}


if __name__ == "__main__":
    image, provider, *folders = sys.argv[1:]
    results = {}
    for folder in map(Path, folders):
        results[folder.name] = generate(folder, provider, image)
        results[folder.name] |= read_profile(f"{provider}-{folder.name}")
    print(json.dumps(results))
