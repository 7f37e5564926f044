"""The rules of operations that move elements about."""

import operator
from collections.abc import Sequence
from itertools import accumulate
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numbact.autograd.rules import as_array, each, pass_through, refuse
from numbact.autograd.trace import Traced, apply, implements
from numbact.dtypes import Shape
from numbact.operands import namespace


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: Any = "C", **rest: Any) -> Any:
    # "A" and "K" follow the memory layout, which a gradient does not share.
    refuse("reshape", order=None if order in ("C", "F") else order, **rest)
    pullback = each(lambda g, y, x: g.reshape(x.shape, order=order))
    return apply(lambda x: x.reshape(shape, order=order), pullback, a)


@implements(np.ravel)
def ravel(a: Any, order: Any = "C") -> Any:
    return reshape(a, -1, order)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    order = normalize_axis_tuple(range(a.ndim)[::-1] if axes is None else axes, a.ndim)
    pullback = each(lambda g, *_: g.transpose([order.index(axis) for axis in range(g.ndim)]))
    return apply(lambda x: x.transpose(order), pullback, a)


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    return apply(lambda x: np.broadcast_to(x, shape), pass_through, array)


@implements(operator.getitem)
def gather(a: Any, index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, Traced) for part in parts):
        raise TypeError("an index must be integers, slices or a mask; got a watched value")
    return apply(lambda x: x[index], each(lambda g, y, x: _scatter(g, parts, x.shape)), a)


def _scatter(values: Any, index: tuple[Any, ...], shape: Shape) -> Any:
    """Zeros of `shape`, with `values` added at `index`."""

    def scatter(array: Any) -> Any:
        result = namespace(array).zeros(shape, array.dtype)
        if all(isinstance(part, int | slice | EllipsisType | None) for part in index):
            result[index] = array
        else:  # an index array may name a place twice
            namespace(array).add.at(result, index, array)
        return result

    return apply(scatter, each(lambda g, *_: g[index]), values)


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, out: Any = None, **rest: Any) -> Any:
    refuse("concatenate", out=out, **rest)
    parts = [as_array(array).ravel() if axis is None else as_array(array) for array in arrays]

    def split(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
        along = normalize_axis_index(axis or 0, g.ndim)
        edges = [0, *accumulate(operand.shape[along] for operand in operands)]
        return [g[(slice(None),) * along + (slice(*edges[i : i + 2]),)] for i in positions]

    return apply(lambda *operands: np.concatenate(operands, axis or 0), split, *parts)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, **rest: Any) -> Any:
    refuse("stack", out=out, **rest)

    def unstack(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
        return [g[(slice(None),) * (axis % g.ndim) + (position,)] for position in positions]

    return apply(lambda *operands: np.stack(operands, axis), unstack, *map(as_array, arrays))
