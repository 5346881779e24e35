"""Run by the tests on each platform: run a model wholly on an EP, and print how far it is from the CPU.

usage: run_plain.py LIBRARY MODEL
"""

import json
import sys

import numpy as np
import onnxruntime as ort

library, model = sys.argv[1:]
ort.register_execution_provider_library("MorphiZenEP", library)
devices = [device for device in ort.get_ep_devices() if device.ep_name == "MorphiZenEP"]
if not devices:
    sys.exit("the EP lists no device")

options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
options.add_provider_for_devices(devices, {})
session = ort.InferenceSession(model, options, enable_fallback=False)
inputs = {"input": np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)}
print("running", file=sys.stderr, flush=True)
(found,) = session.run(None, inputs)
(expected,) = ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, inputs)
print(json.dumps({"vendor": devices[0].ep_vendor, "error": float(abs(found - expected).max())}))
