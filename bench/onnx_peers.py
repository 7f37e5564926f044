"""Each forward that ONNX Runtime has as one operator, at the benchmark's parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import numbact

# The operator, its attributes, and its further inputs.
OPERATORS: dict[str, tuple[Any, ...]] = {
    "relu": ("Relu", {}),
    "relu6": ("Clip", {}, 0, 6),
    "leaky_relu": ("LeakyRelu", {"alpha": 0.01}),
    "prelu": ("PRelu", {}, 0.25),
    "hardtanh": ("Clip", {}, -1, 1),
    "clamp": ("Clip", {}, -0.5, 1.5),
    "hardsigmoid": ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
    "hardswish": ("HardSwish", {}),
    "hardshrink": ("Shrink", {"lambd": 0.5}),
    "softshrink": ("Shrink", {"lambd": 0.5, "bias": 0.5}),
    "elu": ("Elu", {}),
    "celu": ("Celu", {}),
    "selu": ("Selu", {}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "softsign": ("Softsign", {}),
    "softplus": ("Softplus", {}),
    "gelu": ("Gelu", {}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "gelu_sigmoid": ("QuickGelu", {"alpha": 1.702, "domain": "com.microsoft"}),
    "silu": ("QuickGelu", {"alpha": 1.0, "domain": "com.microsoft"}),
    "mish": ("Mish", {}),
    "softmax": ("Softmax", {}),
    "log_softmax": ("LogSoftmax", {}),
}
_OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]

onnxruntime.set_default_logger_severity(4)


def onnx_forward(label: str, x: np.ndarray, **more: Any) -> Callable[[], Any] | None:
    """None if it has no kernel for this dtype. It takes no bfloat16 from NumPy."""
    if label not in OPERATORS or x.dtype == numbact.bfloat16:
        return None
    name, attributes, *numbers = OPERATORS[label]
    constants = [numpy_helper.from_array(np.array(v, x.dtype), f"c{v}") for v in numbers]
    node = helper.make_node(name, ["x", *(c.name for c in constants)], ["y"], **attributes, **more)
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    ends = ([helper.make_tensor_value_info(end, kind, x.shape)] for end in "xy")
    graph = helper.make_graph([node], label, *ends, constants)
    model = helper.make_model(graph, opset_imports=_OPSETS, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = numbact.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except (InvalidGraph, NoKernel):
        return None
    # `session.run` adds microseconds of checks in Python. The result is in the session's own arena.
    run, given = session._sess.run, {"x": x}
    return lambda: run(["y"], given, None)[0]
