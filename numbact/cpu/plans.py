"""All that a call with scalar parameters needs, worked out once and found again by one lookup."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from numbact.core.definition import Activation, Cost
from numbact.core.dtypes import Format, Shape, format_for
from numbact.core.layout import broadcast_strides, dense_strides
from numbact.core.operands import broadcasts_to
from numbact.core.parameters import are_plain, checked
from numbact.cpu import tables
from numbact.cpu.launcher import DensePlan, Plan
from numbact.cpu.loops import computing_loop, varying_loop
from numbact.cpu.walk import Layout, walking_plan

# A dense or a strided plan may keep a table of 256 KiB, so this holds the tables to 64 MiB.
MAX_PLANS = 128

# The least bytes of result worth a thread of their own: a few microseconds of work.
_GRAIN_BYTES = {Cost.SLIGHT: 1 << 16, Cost.EXPONENTIAL: 1 << 14, Cost.HEAVY: 1 << 14}


def grain_of(activation: Activation, fmt: Format) -> int:
    return _GRAIN_BYTES[activation.cost] // fmt.dtype.itemsize


def has_plan(
    grad_dtype: np.dtype[Any] | None, dtype: np.dtype[Any], values: Sequence[object]
) -> bool:
    """Whether the loops can take such operands as they are."""
    fmt = format_for(dtype)
    reads_grad = grad_dtype is None or grad_dtype in (fmt.dtype, fmt.compute)
    return dtype == fmt.dtype and reads_grad and are_plain(values)


@lru_cache(MAX_PLANS, typed=True)
def plan_for(
    activation: Activation, grad_dtype: np.dtype[Any] | None, dtype: np.dtype[Any], *values: object
) -> DensePlan:
    """The plan of the forward, or, given grad's dtype, that of the backward.

    Raises TypeError unless `has_plan` holds.
    """
    if not has_plan(grad_dtype, dtype, values):
        raise TypeError("a plan is for plain scalars, and for dtypes that a loop reads")
    fmt, grad_fmt = format_for(dtype), None if grad_dtype is None else format_for(grad_dtype)
    parameters = np.array(checked(activation.parameters, values, fmt, ()), fmt.compute)
    parameters[parameters == 0] = 0  # -0.0 finds the plan of 0.0, so both must give the same
    parameters[np.isnan(parameters)] = np.nan  # without a payload, as `loop_codec` needs
    grain, sizes = grain_of(activation, fmt), (dtype.itemsize, (grad_fmt or fmt).dtype.itemsize)
    if fmt.is_16_bit and tables.is_worth_a_table(activation):
        build = tables.value_table if grad_fmt is None else tables.slope_table
        if (table := build(activation, fmt, parameters)) is not None:
            return DensePlan(tables.lookup_loop(grad_fmt, fmt), table, grain, sizes)
    return DensePlan(computing_loop(activation, grad_fmt, fmt), parameters, grain, sizes)


@lru_cache(MAX_PLANS, typed=True)
def strided_plan(
    activation: Activation,
    grad_dtype: np.dtype[Any] | None,
    dtype: np.dtype[Any],
    shape: Shape,
    strides: tuple[Shape, Shape, Shape],
    *values: object,
) -> Plan:
    """The same, for five arrays, of which the first are out, grad and x, with these strides."""
    dense = plan_for(activation, grad_dtype, dtype, *values)
    layouts = _layouts(grad_dtype, dtype, strides)
    return walking_plan(dense.loop, dense.constants, dense.grain, shape, layouts)


@lru_cache(MAX_PLANS)
def varying_plan(
    activation: Activation,
    grad_dtype: np.dtype[Any] | None,
    dtype: np.dtype[Any],
    shape: Shape,
    strides: tuple[Shape, ...],
) -> Plan:
    """For out, grad, x and one or two parameters, which are arrays of the compute type."""
    fmt, grad_fmt = (
        format_for(dtype),
        None if grad_dtype is None else format_for(grad_dtype),
    )
    layouts = _layouts(grad_dtype, dtype, strides)
    layouts += [(fmt.compute.itemsize, each) for each in strides[3:]]
    loop = varying_loop(activation, grad_fmt, fmt)
    return walking_plan(loop, None, grain_of(activation, fmt), shape, layouts)


@lru_cache(MAX_PLANS)
def dense_varying_plan(
    activation: Activation,
    is_backward: bool,
    dtype: np.dtype[Any],
    shape: Shape,
    own_shape: Shape,
    own_strides: Shape,
) -> Plan | None:
    """For C-contiguous out, grad and x, and one parameter. None if there is more to check."""
    if dtype != format_for(dtype).dtype or not all(shape) or not broadcasts_to(own_shape, shape):
        return None
    strides = [dense_strides(shape, dtype.itemsize)] * 3
    strides.append(broadcast_strides(own_shape, own_strides, len(shape)))
    return varying_plan(activation, dtype if is_backward else None, dtype, shape, tuple(strides))


def _layouts(
    grad_dtype: np.dtype[Any] | None, dtype: np.dtype[Any], strides: tuple[Shape, ...]
) -> list[Layout | None]:
    grad = None if grad_dtype is None else (grad_dtype.itemsize, strides[1])
    return [(dtype.itemsize, strides[0]), grad, (dtype.itemsize, strides[2])]
