"""The rules of operations that copy, reshape and join arrays."""

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from numbact.autograd.rules import PASS_THROUGH, as_array, linear, reads_nothing, refuse
from numbact.autograd.trace import Rule, apply, implements
from numbact.autograd.types import Gradients, Order, ShapeLike, Value
from numbact.autograd.views import apply_view, is_number
from numbact.core.dtypes import Array, Shape

ReshapeOrder = Literal["C", "F", "A"]


@implements("astype", np.astype)
def astype(x: Value, dtype: DTypeLike, *, copy: bool = True, order: Order = "K") -> Value:
    def astype(array: Array) -> Array:
        converted = array.astype(dtype, order=order)
        return converted[()] if is_number(x) else converted

    return x if not copy and x.dtype == dtype else apply(astype, PASS_THROUGH, x)


def _reshaping(name: str, a: Value, order: Order, forward: Callable[[Array], Array]) -> Value:
    # "A" and "K" follow the memory layout, which a gradient does not share.
    refuse(name, order=None if order in ("C", "F") else order)
    shape = a.shape
    return apply_view(
        forward, linear(lambda g, _: g.reshape(shape, order="F" if order == "F" else "C")), a
    )


@implements(np.reshape)
def reshape(a: Value, shape: ShapeLike, order: ReshapeOrder = "C", **rest: object) -> Value:
    refuse("reshape", **rest)
    lengths = _lengths(shape)
    return _reshaping("reshape", a, order, lambda x: x.reshape(lengths, order=order))


def _lengths(shape: ShapeLike) -> Shape:
    """Copy a shape, because a view is recomputed after an update and a list may have changed."""
    return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))


@implements(np.ravel)
def ravel(a: Value, order: Order = "C") -> Value:
    return _reshaping("ravel", a, order, lambda x: x.ravel(order))


@implements(np.transpose)
def transpose(a: Value, axes: Sequence[int] | None = None) -> Value:
    order = normalize_axis_tuple(range(a.ndim)[::-1] if axes is None else axes, a.ndim)
    rule = linear(lambda g, _: g.transpose([order.index(axis) for axis in range(g.ndim)]))
    return apply_view(lambda x: x.transpose(order), rule, a)


@implements(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


@implements(np.broadcast_to)
def broadcast_to(array: Value, shape: ShapeLike) -> Value:
    lengths = _lengths(shape)
    return apply_view(lambda x: np.broadcast_to(x, lengths), PASS_THROUGH, array, writable=False)


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[ArrayLike], axis: int | None = 0, out: object = None, **rest: object
) -> Value:
    refuse("concatenate", out=out, **rest)
    parts = [as_array(array).ravel() if axis is None else as_array(array) for array in arrays]

    shapes = [part.shape for part in parts]

    def split(g: Value, y: Value, operands: Sequence[Value], positions: Sequence[int]) -> Gradients:
        along = normalize_axis_index(axis or 0, g.ndim)
        edges = [0, *accumulate(shape[along] for shape in shapes)]
        return [g[(slice(None),) * along + (slice(*edges[i : i + 2]),)] for i in positions]

    rule = Rule(split, reads_nothing)
    return apply(lambda *operands: np.concatenate(operands, axis or 0), rule, *parts)


@implements(np.stack)
def stack(arrays: Iterable[ArrayLike], axis: int = 0, out: object = None, **rest: object) -> Value:
    refuse("stack", out=out, **rest)
    rule = linear(lambda g, position: g[(slice(None),) * (axis % g.ndim) + (position,)])
    return apply(lambda *operands: np.stack(operands, axis), rule, *map(as_array, arrays))
