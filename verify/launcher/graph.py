"""Running one ONNX graph on the provider, and comparing its numbers with the CPU's."""

from __future__ import annotations

import importlib
import math
import struct
from pathlib import Path
from typing import Any, Callable

from .facts import Provider
from .placement import read_placement
from .problems import EXIT_BAD_INPUT, EXIT_FAILED, Finding, LauncherError

# A GPU sums in another order and often in half precision. Real faults are far larger than this.
_TOLERANCE = 0.01
_NUMPY_TYPES = {"float": "float32", "double": "float64", "float16": "float16", "bool": "bool"}
_NUMPY_TYPES.update(
    {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


def _protobuf(*fields: tuple[int, int | str | bytes]) -> bytes:
    def varint(number: int) -> bytes:
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts.append(varint(number << 3) + varint(value))
        else:
            data = value.encode() if isinstance(value, str) else value
            parts.append(varint(number << 3 | 2) + varint(len(data)) + data)
    return b"".join(parts)


def _built_in_graph() -> bytes:
    """The ONNX model `y = x @ w + x` on 64 by 64 floats. The numbers are onnx.proto's field numbers."""
    size, float_type = 64, 1
    dimension = _protobuf((1, size))
    tensor = _protobuf((1, _protobuf((1, float_type), (2, _protobuf((1, dimension), (1, dimension))))))
    weights = struct.pack(f"<{size * size}f", *(math.sin(index * index) for index in range(size * size)))
    graph = _protobuf(
        (1, _protobuf((1, "x"), (1, "w"), (2, "product"), (3, "multiply"), (4, "MatMul"))),
        (1, _protobuf((1, "product"), (1, "x"), (2, "y"), (3, "add"), (4, "Add"))),
        (2, "doctor"),
        (5, _protobuf((1, size), (1, size), (2, float_type), (8, "w"), (9, weights))),
        (11, _protobuf((1, "x"), (2, tensor))),
        (12, _protobuf((1, "y"), (2, tensor))),
    )
    return _protobuf((1, 8), (7, graph), (8, _protobuf((2, 17))))


def run_graph(
    provider: Provider, library: Path, model: str | None, compare: bool, stage: Callable[[str], None]
) -> dict[str, Any]:
    """Run a model on random inputs with no help from the CPU, or with none given the built-in graph."""
    title = Path(model).name if model else "a small test graph"
    source = model or _built_in_graph()
    ort = importlib.import_module("onnxruntime")
    stage(f"loading {library.name}")
    devices = _register(ort, provider, library)
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = "graph"
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1" if model else "0")
    options.add_provider_for_devices(devices[:1], provider.options)

    stage(f"running {title} on {provider.name}")
    session = _open_session(ort, source, options, provider)
    inputs = _random_inputs(session)
    outputs = session.run(None, inputs)
    results = [_describe_output(node.name, value) for node, value in zip(session.get_outputs(), outputs)]
    placement = read_placement(Path(session.end_profiling()))
    if compare:
        stage(f"running {title} on the CPU")
        reference = ort.InferenceSession(source, providers=["CPUExecutionProvider"])
        for result, actual, expected in zip(results, outputs, reference.run(None, inputs)):
            result.update(compare_values(actual, expected))
    return {
        "devices": [
            f"{device.ep_name} ({device.ep_vendor}, {device.device.type.name})" for device in devices
        ],
        "providers": session.get_providers(),
        "placement": placement,
        "outputs": results,
    }


def _register(ort: Any, provider: Provider, library: Path) -> list[Any]:
    built_in = {device.ep_name for device in ort.get_ep_devices()}
    ort.register_execution_provider_library(provider.ep_name, str(library))
    devices = [device for device in ort.get_ep_devices() if device.ep_name not in built_in]
    if not devices:
        message = f"{library.name} loads, but offers no device"
        raise LauncherError(EXIT_FAILED, "provider-no-device", message, "check the GPU and update its driver")
    return devices


def _open_session(ort: Any, model: str | bytes, options: Any, provider: Provider) -> Any:
    try:
        # Python's own fallback would answer any failure by quietly starting again on the CPU.
        return ort.InferenceSession(model, options, enable_fallback=False)
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            message = f"{provider.name} does not take every node of the model, and CPU fallback is off"
            raise LauncherError(
                EXIT_FAILED, "cpu-fallback", message, "--doctor tests the provider alone"
            ) from error
        if type(error).__name__ in ("InvalidProtobuf", "InvalidGraph") or "Load model from" in str(error):
            raise LauncherError(EXIT_BAD_INPUT, "input-invalid", " ".join(str(error).split())) from error
        raise


def _random_inputs(session: Any) -> dict[str, Any]:
    """Free dimensions are 1, floats lie in [0, 1), and integers are 0 or 1."""
    numpy = importlib.import_module("numpy")
    generator = numpy.random.default_rng(0)
    inputs = {}
    for node in session.get_inputs():
        dtype = _NUMPY_TYPES.get(node.type[len("tensor(") : -1])
        if dtype is None:
            message = f"cannot make a random {node.type} for the input {node.name}"
            raise LauncherError(EXIT_BAD_INPUT, "input-invalid", message)
        shape = [size if isinstance(size, int) and size >= 0 else 1 for size in node.shape]
        values = generator.random(shape) if dtype.startswith("float") else generator.integers(0, 2, shape)
        inputs[node.name] = numpy.asarray(values, dtype)
    return inputs


def _describe_output(name: str, value: Any) -> dict[str, Any]:
    shape = list(value.shape) if hasattr(value, "shape") else None
    return {"name": name, "shape": shape, "dtype": str(getattr(value, "dtype", type(value).__name__))}


def compare_values(actual: Any, expected: Any) -> dict[str, Any]:
    """`difference` is the largest one, as a share of the CPU's largest value; None if there is no measure."""
    difference = _difference(actual, expected)
    return {
        "matches": difference <= _TOLERANCE,
        "difference": difference if math.isfinite(difference) else None,
    }


def _difference(actual: Any, expected: Any) -> float:
    numpy = importlib.import_module("numpy")
    if isinstance(expected, dict):
        same_keys = actual.keys() == expected.keys()
        return (
            _difference([actual[key] for key in expected], list(expected.values())) if same_keys else math.inf
        )
    if isinstance(expected, list):
        return (
            max(map(_difference, actual, expected), default=0.0) if len(actual) == len(expected) else math.inf
        )
    actual, expected = numpy.asarray(actual), numpy.asarray(expected)
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return 0.0 if numpy.array_equal(actual, expected) else math.inf
    finite = numpy.isfinite(expected)
    if not numpy.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    actual, expected = actual[finite].astype("float64"), expected[finite].astype("float64")
    largest = float(numpy.abs(actual - expected).max(initial=0))
    return math.inf if math.isnan(largest) else largest / max(float(numpy.abs(expected).max(initial=0)), 1e-4)


def check_numbers(outputs: list[dict[str, Any]], provider: str, subject: str) -> list[Finding]:
    findings = []
    for output in outputs:
        if output.get("matches") is False:
            amount = "" if output["difference"] is None else f" by {output['difference']:.1%}"
            message = (
                f"on {provider}, the output {output['name']} of {subject} differs from the CPU's{amount}"
            )
            hint = "update the graphics driver and check that the GPU is a target; if it persists, report it"
            findings.append(Finding("numbers-wrong", "error", message, hint))
    return findings
