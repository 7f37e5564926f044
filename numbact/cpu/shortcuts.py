"""The next most common calls after the dense one, spared the full checks. Others give None."""

from typing import Any

import numpy as np

from numbact.core.definition import Activation
from numbact.core.dtypes import Array, format_for
from numbact.core.parameters import is_ready
from numbact.cpu.plans import dense_varying_plan, strided_plan


def on_view(
    activation: Activation, grad: Array | None, x: Array, parameters: tuple[Any, ...]
) -> Array | None:
    """Arrays of one shape with any strides, and scalar parameters that have a plan."""
    shape, steps = x.shape, x.strides
    other, grad_dtype = (x, None) if grad is None else (grad, grad.dtype)
    if not shape or 0 in steps or 0 in shape or other.shape != shape:
        return None
    result = np.empty_like(x)
    strides = result.strides, other.strides, steps
    plan = strided_plan(activation, grad_dtype, x.dtype, shape, strides, *parameters)
    plan.run(result.size, result, other, x, x, x)
    return result


def varying(
    activation: Activation, grad: Array | None, x: Array, parameters: tuple[Any, ...]
) -> Array | None:
    """Contiguous arrays, and an array as the only parameter."""
    other = x if grad is None else grad
    if len(parameters) != 1 or not (x.ndim and x.flags.c_contiguous and other.flags.c_contiguous):
        return None
    (value,), shape, dtype = parameters, x.shape, x.dtype
    if other.shape != shape or other.dtype != dtype:
        return None
    if not is_ready(activation.parameters[0], value, format_for(dtype)):
        return None
    plan = dense_varying_plan(
        activation, grad is not None, dtype, shape, value.shape, value.strides
    )
    if plan is None:
        return None
    plan.run(x.size, result := np.empty(shape, dtype), other, x, value, x)
    return result
