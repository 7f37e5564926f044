"""PyTorch's and JAX's own functions and autograd in float32, by the same measure, on a sample."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from bench.jax_peers import ACTIVATIONS
from devtools import ulps
from devtools.array_reference import approximate_results
from devtools.errors.findings import Finding, Task, finding
from devtools.reference import REFERENCES
from numbact.core.definition import REGISTRY

# A prime, so that the sample meets every pattern of low bits.
_STRIDE = 4099


def _torch_function(label: str) -> Callable[[Any], Any] | None:
    activation, parameters = REGISTRY[label], REFERENCES[label].parameters
    function = getattr(torch.nn.functional, activation.name, getattr(torch, activation.name, None))
    function = torch.special.log_ndtr if label == "log_ndtr" else function
    if function is None or label == "gelu_sigmoid":
        return None
    if label == "prelu":
        return lambda x: function(x, torch.tensor([parameters["weight"]]))
    # Where there are defaults, they are PyTorch's own.
    given = parameters if label in ("threshold", "clamp") else activation.options
    return lambda x: function(x, **given)


def _jax_function(label: str) -> Callable[[Any], Any] | None:
    function = jax.scipy.special.log_ndtr if label == "log_ndtr" else ACTIVATIONS[label]
    return function if getattr(function, "func", function).__module__.startswith("jax") else None


def has(library: str, label: str) -> bool:
    return (_torch_function if library == "torch" else _jax_function)(label) is not None


def _results(task: Task, x: np.ndarray) -> np.ndarray:
    if task.library == "jax":
        function = _jax_function(task.label)
        chosen = jax.grad(lambda x: function(x).sum()) if task.is_slope else function
        return np.asarray(jax.jit(chosen)(x))
    tensor = torch.from_numpy(x).requires_grad_()
    y = _torch_function(task.label)(tensor)
    return (torch.autograd.grad(y.sum(), tensor)[0] if task.is_slope else y).detach().numpy()


def sample(task: Task) -> Finding:
    """Without subnormal inputs and results, which JAX flushes by design, or NaN results."""
    label, is_slope, info = task.label, task.is_slope, np.finfo(np.float32)
    x = ulps.finite(np.arange(0, 2**32, _STRIDE, dtype=np.uint32).view(np.float32))
    head, _, exponent = approximate_results(label, is_slope, x)
    low, high = REGISTRY[label].domain
    x = x[(abs(x) >= info.tiny) & (x > low) & (x < high) & ((head == 0) | (exponent > info.minexp))]
    exact = approximate_results(label, is_slope, x)
    errors = ulps.errors(label, is_slope, x, _results(task, x), exact)
    return finding(x, errors, ulps.bound(label, is_slope, np.float32))
