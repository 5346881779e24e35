"""Each operator of the stand-in EP against ORT's CPU provider."""

import numpy as np
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

NAME = "StandInForOperators"


@pytest.fixture(scope="module")
def devices(native):
    ort.register_execution_provider_library(NAME, str(native.payload() / "bin" / native.library("hipgpu")))
    yield [device for device in ort.get_ep_devices() if device.ep_name == NAME]
    ort.unregister_execution_provider_library(NAME)


def floats(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def run(devices, operator, inputs, *, names=None, constants=(), **attributes):
    """Run one node on `devices` alone, or on the CPU if there are none."""
    feeds = dict(zip("abc", inputs, strict=False))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim)
        for name, value in feeds.items()
        if name not in constants
    ]
    node = helper.make_node(operator, names or list(feeds), ["y"], **attributes)
    weights = [numpy_helper.from_array(feeds.pop(name), name) for name in constants]
    graph = helper.make_graph([node], "one", declared, [helper.make_empty_tensor_value_info("y")], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = ort.SessionOptions()
    options.log_severity_level = 4
    if devices:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        options.add_provider_for_devices(devices, {})
    return ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False).run(None, feeds)[0]


@pytest.mark.parametrize(
    ("operator", "inputs", "options"),
    [
        ("Add", [floats(2, 1, 4), floats(3, 1)], {}),
        ("Add", [floats(0, 4), floats(4)], {}),
        ("Sub", [floats(4), floats(2, 4)], {"constants": "a"}),
        ("Sub", [floats(4), floats(2, 4)], {"names": ["b", "a"]}),
        ("Mul", [floats(2, 3)], {"names": ["a", "a"]}),
        ("Div", [floats(2, 3), floats()], {}),
        ("Relu", [floats(2, 3, 4)], {}),
        ("MatMul", [floats(2, 3, 4), floats(4, 5)], {"constants": "b"}),
        ("MatMul", [floats(4), floats(4, 5)], {}),
        ("Gemm", [floats(3, 4), floats(4, 5)], {"names": ["a", "b", ""]}),
        ("Gemm", [floats(3, 4), floats(5, 4), floats(5)], {"transB": 1}),
        ("Gemm", [floats(4, 3), floats(4, 5), floats(3, 1)], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
        ("Reshape", [floats(2, 3, 4), np.array([0, -1, 2])], {"constants": "b"}),
    ],
)
def test_it_agrees_with_the_cpu(devices, operator, inputs, options):
    found, expected = (run(where, operator, inputs, **options) for where in (devices, []))
    np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("operator", "inputs", "options"),
    [
        ("Add", [np.arange(3), np.arange(3)], {}),
        ("MatMul", [floats(2, 3, 4), floats(2, 4, 5)], {}),
        ("Reshape", [floats(0, 3), np.array([3, 0])], {"allowzero": 1}),
        ("Tanh", [floats(3)], {}),
    ],
)
def test_it_leaves_what_it_cannot_run(devices, operator, inputs, options):
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        run(devices, operator, inputs, **options)


@pytest.mark.parametrize(
    ("operator", "inputs"),
    [
        ("Add", [floats(3), floats(4)]),
        ("MatMul", [floats(2, 3), floats(4, 5)]),
        ("Gemm", [floats(2, 3), floats(3, 5), floats(4)]),
        ("Reshape", [floats(2, 3), np.array([4, -1])]),
    ],
)
def test_shapes_that_do_not_fit_are_an_error(devices, operator, inputs):
    with pytest.raises(Exception, match=f"do not suit {operator}"):
        run(devices, operator, inputs)
