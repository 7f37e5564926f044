"""Run a checked call: resolve overlap, choose a route for the layout, and share out the work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbact.core.definition import Activation
from numbact.core.dtypes import Array, Format, Shape, converted
from numbact.core.layout import broadcast_strides
from numbact.core.parameters import as_given
from numbact.cpu import ufuncs
from numbact.cpu.float_mode import ieee_mode
from numbact.cpu.launcher import Plan
from numbact.cpu.plans import plan_for, strided_plan, varying_plan
from numbact.cpu.staging import clear_of, fill_blocks, in_memory_order

# Up to this size an operand is converted, or given to a ufunc, whole.
_SMALL = 256
_MOST_WALKED_PARAMETERS = 2


def run(
    activation: Activation,
    fmt: Format,
    grad: Array | None,
    x: Array,
    parameters: Sequence[Array],
    out: Array,
) -> None:
    if out.size == 0:
        return
    inputs = [clear_of(operand, out) for operand in (grad, x) if operand is not None]
    grad_dtype = None if grad is None else fmt.grad_format(grad.dtype).dtype
    dtypes = [dtype for dtype in (grad_dtype, fmt.dtype) if dtype is not None]
    if grad is not None and grad.size <= _SMALL:
        inputs[0] = converted(inputs[0], dtypes[0])
    is_readable = [operand.dtype for operand in inputs] == dtypes

    if any(parameter.size > 1 for parameter in parameters):
        parameters = [clear_of(parameter, out) for parameter in parameters]
        is_readable &= all(each.dtype == fmt.compute for each in parameters)
        if is_readable and len(parameters) <= _MOST_WALKED_PARAMETERS:
            arrays = out, inputs[0], inputs[-1], *parameters
            plan = varying_plan(activation, grad_dtype, fmt.dtype, out.shape, _strides(arrays))
            plan.run(out.size, *(*arrays, out)[:5])
        else:
            _run_ufunc(activation, fmt, inputs, parameters, out)
        return

    values = as_given(activation.parameters, parameters)
    if is_readable:
        arrays = out, inputs[0], inputs[-1]
        plan = strided_plan(activation, grad_dtype, fmt.dtype, out.shape, _strides(arrays), *values)
        plan.run(out.size, *arrays, out, out)
    else:
        out, *inputs = in_memory_order(out, inputs)
        _run_staged(plan_for(activation, grad_dtype, fmt.dtype, *values), inputs, dtypes, out)


def _strides(arrays: Sequence[Array]) -> tuple[Shape, ...]:
    return tuple(broadcast_strides(each.shape, each.strides, arrays[0].ndim) for each in arrays)


def _run_staged(
    plan: Plan, inputs: Sequence[Array], dtypes: Sequence[np.dtype[Any]], out: Array
) -> None:
    """Convert each block into contiguous scratch, where the loop can take it."""

    def fill(result: Array, *blocks: Array) -> None:
        staged = list(map(converted, blocks, dtypes))
        plan.run_alone(result.size, result, staged[0], staged[-1])

    fill_blocks(fill, [out], inputs)


def _run_ufunc(
    activation: Activation,
    fmt: Format,
    inputs: Sequence[Array],
    parameters: Sequence[Array],
    out: Array,
) -> None:
    def fill(result: Array, *blocks: Array) -> None:
        # A ufunc's loop is vectorised only where every operand has unit stride.
        dense = [np.ascontiguousarray(block) for block in blocks]
        ufuncs.apply(activation, fmt, dense[: len(inputs)], dense[len(inputs) :], result)

    if out.size <= _SMALL and out.flags.c_contiguous:
        with ieee_mode():
            ufuncs.apply(activation, fmt, inputs, parameters, out)
    else:
        out, *operands = in_memory_order(out, [*inputs, *parameters])
        fill_blocks(fill, [out], operands)
