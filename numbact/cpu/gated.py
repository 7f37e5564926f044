"""Gated functions: one SIMD loop over rows that may lie apart, as the halves of an array do."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from numbact.core.definition import Activation
from numbact.core.dtypes import Array, Format, Shape, converted, format_for
from numbact.core.layout import merged_axes
from numbact.cpu.host import codec_for, loop_codec
from numbact.cpu.launcher import Plan
from numbact.cpu.loops import compile_loop, mapping_for
from numbact.cpu.native import pointer_at
from numbact.cpu.plans import grain_of
from numbact.cpu.staging import clear_of, fill_blocks, in_memory_order
from numbact.elements import gated_element
from numbact.maths.primitives import scalar

_WORDS = np.dtype(np.int64)
# A shorter row would run in scalar code, and is better gathered.
_SHORTEST_ROW = 16
_ENDLESS = 1 << 62


@scalar
def _row_of(addresses: Any, layout: Any, array: int, row: int, like: Any) -> Any:
    return pointer_at(addresses[array] + row * layout[1 + array], like)


@cache
def _loop(activation: Activation, grad_fmt: Format | None, fmt: Format) -> int:
    """Its arrays are (y, a, b), or (da, db, grad, a, b). Its constants: a row's length, strides."""
    element = gated_element(activation, loop_codec(grad_fmt, fmt), grad_fmt and codec_for(grad_fmt))
    mapping, is_forward = mapping_for(grad_fmt, fmt), grad_fmt is None

    def loop(start: int, stop: int, like: Any, like_grad: Any, at: Any, layout: Any) -> None:
        length = layout[0]
        for row in range(start // length, (stop - 1) // length + 1):
            first, end = max(start - row * length, 0), min(stop - row * length, length)
            p, q = _row_of(at, layout, 0, row, like), _row_of(at, layout, 1, row, like)
            r = _row_of(at, layout, 2, row, like_grad)
            if is_forward:
                mapping(element, first, end, (p,), (q, r), ())
            else:
                a, b = _row_of(at, layout, 3, row, like), _row_of(at, layout, 4, row, like)
                mapping(element, first, end, (p, q), (r, a, b), ())

    dtypes = fmt.storage, (grad_fmt or fmt).storage, _WORDS, _WORDS
    return compile_loop(element.__name__, loop, *dtypes)


@lru_cache(128)
def plan_for(
    activation: Activation,
    grad_dtype: np.dtype[Any] | None,
    dtype: np.dtype[Any],
    rows: Shape = (_ENDLESS, 0, 0, 0, 0, 0),
) -> Plan | None:
    """By default for contiguous arrays. None where the loop cannot read these dtypes."""
    fmt = format_for(dtype)
    if dtype != fmt.dtype:
        return None
    if grad_dtype is not None and grad_dtype not in (dtype, fmt.compute):
        return None
    loop = _loop(activation, None if grad_dtype is None else format_for(grad_dtype), fmt)
    return Plan(loop, np.array(rows, _WORDS), grain_of(activation, fmt), arrays=5)


@lru_cache(128)
def _as_rows(shape: Shape, sizes: Shape, *strides: Shape) -> Shape | None:
    """(the length of a row, each array's stride from row to row), if that describes them."""
    axes = merged_axes(shape, strides, range(len(shape)))
    if len(axes) not in (1, 2) or axes[0].strides != sizes or axes[0].length < _SHORTEST_ROW:
        return None
    return axes[0].length, *axes[-1].strides


@lru_cache(128)
def split_plan(
    activation: Activation, is_backward: bool, shape: Shape, dtype: np.dtype[Any], axis: int
) -> tuple[Plan, Shape, int] | None:
    """For the halves of a C-contiguous array: (the plan, their shape, where the second starts)."""
    if not -len(shape) <= axis < len(shape) or shape[axis] % 2 or not all(shape):
        return None
    axis %= len(shape)
    length = math.prod(shape[axis:]) // 2
    half, whole = length * dtype.itemsize, 2 * length * dtype.itemsize
    strides = (whole, whole, half, whole, whole) if is_backward else (half, whole, whole, 0, 0)
    plan = length >= _SHORTEST_ROW and plan_for(
        activation, dtype if is_backward else None, dtype, (length, *strides)
    )
    return (plan, (*shape[:axis], shape[axis] // 2, *shape[axis + 1 :]), length) if plan else None


def _five(arrays: Sequence[Array]) -> Sequence[Array]:
    return (*arrays, *arrays)[:5]


def run(
    activation: Activation, fmt: Format, grad: Array | None, a: Array, b: Array, *outs: Array
) -> None:
    if a.size == 0:
        return
    inputs = [clear_of(each, *outs) for each in (grad, a, b) if each is not None]
    views = in_memory_order(outs[0], [*outs[1:], *inputs])
    grad_dtype = None if grad is None else fmt.grad_format(grad.dtype).dtype
    dtypes = [each for each in (grad_dtype, fmt.dtype, fmt.dtype) if each is not None]

    arrays = _five(views)
    rows = _as_rows(views[0].shape, tuple(v.itemsize for v in arrays), *(v.strides for v in arrays))
    if rows and [each.dtype for each in inputs] == dtypes:
        plan = plan_for(activation, grad_dtype, fmt.dtype, rows)
        assert plan is not None
        plan.run(a.size, *arrays)
        return

    dense = plan_for(activation, grad_dtype, fmt.dtype)
    assert dense is not None

    def fill(*blocks: Array) -> None:
        staged = map(converted, blocks[len(outs) :], dtypes)
        dense.run_alone(blocks[0].size, *_five([*blocks[: len(outs)], *staged]))

    fill_blocks(fill, views[: len(outs)], views[len(outs) :])
