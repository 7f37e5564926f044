"""The rules of operations that copy, reshape and join arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from numbact.autograd.graph import Rule
from numbact.autograd.rules import PASS_THROUGH, as_array, linear, refuse
from numbact.autograd.trace import apply, implements, plain
from numbact.autograd.types import Gradients, Like, Order, ShapeLike, Value
from numbact.autograd.views import apply_view, is_number
from numbact.core.dtypes import Array, Shape, is_float

ReshapeOrder = Literal["C", "F", "A"]


@implements("astype", np.astype)
def astype(x: Value, dtype: DTypeLike, *, copy: bool = True, order: Order = "K") -> Value:
    def astype(array: Array) -> Array:
        converted = array.astype(dtype, order=order)
        return converted[()] if is_number(x) else converted

    if not is_float(np.dtype(dtype)) and np.dtype(dtype).kind in "iub":
        return astype(plain(x))
    if not copy and x.dtype == dtype and (order == "K" or _is_in_order(plain(x), order)):
        return x
    return apply(astype, PASS_THROUGH, x)


def _is_in_order(array: Array, order: Order) -> bool:
    is_c, is_f = array.flags.c_contiguous, array.flags.f_contiguous
    return (is_c and order != "F") or (is_f and order != "C")


def _reshaping(name: str, a: Value, order: Order, forward: Callable[[Array], Array]) -> Value:
    # "A" and "K" follow the memory layout, which a gradient does not share.
    refuse(name, order=None if order in ("C", "F") else order)
    shape = a.shape
    rule = linear(lambda g, _: g.reshape(shape, order="F" if order == "F" else "C"), forward)
    return apply_view(forward, rule, a)


@implements(np.reshape)
def reshape(a: Value, shape: ShapeLike, order: ReshapeOrder = "C", **rest: Like) -> Value:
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
    forward = operator.methodcaller("transpose", order)
    rule = linear(lambda g, _: g.transpose([order.index(axis) for axis in range(g.ndim)]), forward)
    return apply_view(forward, rule, a)


@implements(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


@implements(np.moveaxis)
def moveaxis(a: Value, source: Like, destination: Like) -> Value:
    # An array whose axis n has length n shows where each axis goes.
    return transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


def _register_reshaping(function: Callable[..., Like], takes_several: bool = False) -> None:
    """For a function that only adds or removes axes of length 1."""

    def one(a: Like, *arguments: Like, **options: Like) -> Like:
        shape = function(np.broadcast_to(0, np.shape(a)), *arguments, **options).shape
        return np.reshape(a, shape)

    def several(*arrays: Like) -> Like:
        return tuple(map(one, arrays)) if arrays[1:] else one(*arrays)

    implements(function)(several if takes_several else one)


_register_reshaping(np.squeeze)
_register_reshaping(np.expand_dims)
for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _register_reshaping(_function, takes_several=True)
implements(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: swapaxes(x, -1, -2))
implements(np.copy)(lambda a, order="K", subok=False: astype(a, a.dtype, order=order))


@implements(np.broadcast_to)
def broadcast_to(array: Value, shape: ShapeLike) -> Value:
    lengths = _lengths(shape)
    return apply_view(lambda x: np.broadcast_to(x, lengths), PASS_THROUGH, array, writable=False)


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[ArrayLike], axis: int | None = 0, out: object = None, **rest: Like
) -> Value:
    refuse("concatenate", out=out)
    parts = [as_array(array).ravel() if axis is None else as_array(array) for array in arrays]

    shapes = [part.shape for part in parts]

    def split(g: Value, y: Value, operands: Sequence[Value], positions: Sequence[int]) -> Gradients:
        along = normalize_axis_index(axis or 0, g.ndim)
        edges = [0, *accumulate(shape[along] for shape in shapes)]
        return [g[(slice(None),) * along + (slice(*edges[i : i + 2]),)] for i in positions]

    rule = Rule(split, None)
    return apply(lambda *operands: np.concatenate(operands, axis or 0, **rest), rule, *parts)


@implements(np.stack)
def stack(arrays: Iterable[ArrayLike], axis: int = 0, out: object = None, **rest: Like) -> Value:
    refuse("stack", out=out)
    rule = linear(lambda g, position: g[(slice(None),) * (axis % g.ndim) + (position,)])
    return apply(lambda *operands: np.stack(operands, axis, **rest), rule, *map(as_array, arrays))
