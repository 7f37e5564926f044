"""The rules of sum, mean, max and min. 16-bit sums accumulate in float32 and round once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from numbact.autograd.graph import RESULT, Rule
from numbact.autograd.operations.composition import by_formula
from numbact.autograd.operations.derivatives import nan_where
from numbact.autograd.rules import cast, linear, refuse, widened
from numbact.autograd.summation import spread
from numbact.autograd.trace import apply, implements, plain
from numbact.autograd.types import Gradients, Like, Value
from numbact.core.dtypes import Array, Shape

Axis = int | Sequence[int] | None

_BOUNDS: dict[object, np.ufunc] = {np.max: np.maximum, np.min: np.minimum}


def _axes(x: Value, axis: Axis) -> tuple[Shape, Shape]:
    """The axes to reduce, and the shape that the result has with keepdims=True."""
    # Only what is sure to be valid is cached, since 1.0 is equal to 1.
    find = _cached_axes if axis is None or type(axis) is int else _axes_of
    return find(x.shape, axis)


def _axes_of(shape: Shape, axis: Axis) -> tuple[Shape, Shape]:
    if axis is None or (not shape and axis in (0, -1)):  # NumPy allows these for a scalar
        axes = tuple(range(len(shape)))
    else:
        axes = normalize_axis_tuple(axis, len(shape))
    return axes, tuple(1 if each in axes else length for each, length in enumerate(shape))


_cached_axes: Callable[[Shape, Axis], tuple[Shape, Shape]] = lru_cache(256)(_axes_of)


@lru_cache(256)
def _sum_rule(shape: Shape, kept_shape: Shape, count: int, is_mean: bool) -> Rule:
    return linear(lambda g, _: spread((g / count if is_mean else g).reshape(kept_shape), shape))


def _sum(x: Value, axis: Axis, keepdims: bool, *, is_mean: bool) -> Value:
    shape, (axes, kept_shape) = x.shape, _axes(x, axis)
    count = math.prod(map(shape.__getitem__, axes))

    def forward(array: Like) -> Like:
        total = array.sum(axes, keepdims=keepdims)
        return total / count if is_mean else total

    rule = _sum_rule(shape, kept_shape, count, is_mean)
    return cast(apply(forward, rule, widened(x)), x.dtype)


def _with_options(
    function: Callable[..., Like], a: Value, axis: Axis, keepdims: bool, options: Mapping[str, Like]
) -> Value:
    """A reduction with `where=` or `initial=`."""

    def formula(
        a: Like, axis: Axis, keepdims: bool, where: Like = True, initial: Like = None
    ) -> Like:
        where, bound = np.broadcast_to(where, a.shape), _BOUNDS.get(function)
        if bound is None:
            total = np.where(where, a, 0).sum(axis)
            return (
                total / where.sum(axis)
                if function is np.mean
                else total + (0 if initial is None else initial)
            )
        if not a.size:
            return np.broadcast_to(initial, a.sum(axis).shape)
        extreme = function(np.where(where, a, -np.inf if bound is np.maximum else np.inf), axis)
        return extreme if initial is None else bound(extreme, initial)

    result: Value = by_formula(function, formula, a, axis, keepdims=keepdims, **options)
    return result


@implements(np.sum)
def reduce_sum(
    a: Value,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: object = None,
    keepdims: bool = False,
    **rest: Like,
) -> Value:
    refuse("sum", out=out)
    a = a if dtype is None else cast(a, dtype)
    if rest:
        return _with_options(np.sum, a, axis, keepdims, rest)
    return _sum(a, axis, keepdims, is_mean=False)


@implements(np.mean)
def mean(
    a: Value,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: object = None,
    keepdims: bool = False,
    **rest: Like,
) -> Value:
    refuse("mean", out=out)
    a = a if dtype is None else cast(a, dtype)
    if rest:
        return _with_options(np.mean, a, axis, keepdims, rest)
    return _sum(a, axis, keepdims, is_mean=True)


def _extremum_rule(function: Callable[..., Array]) -> Callable[..., Value]:
    def extremum(
        a: Value, axis: Axis = None, out: object = None, keepdims: bool = False, **rest: Like
    ) -> Value:
        refuse(function.__name__, out=out)
        if rest:
            return _with_options(function, a, axis, keepdims, rest)
        axes, kept_shape = _axes(a, axis)

        def share_among_ties(
            g: Value, y: Value, operands: Sequence[Value], _: Sequence[int]
        ) -> Gradients:
            x, y = widened(plain(operands[0])), widened(plain(y)).reshape(kept_shape)
            is_extremum = (x == y) | np.isnan(y)
            count = is_extremum.sum(axes, keepdims=True).astype(g.dtype)
            return [np.where(is_extremum, nan_where(np.isnan(y), g.reshape(kept_shape)) / count, 0)]

        rule = Rule(share_among_ties, lambda _: (0, RESULT))
        return apply(lambda x: function(x, axes, keepdims=keepdims), rule, a)

    return extremum


implements(np.max, np.amax)(_extremum_rule(np.max))
implements(np.min, np.amin)(_extremum_rule(np.min))
