"""Accurate sums of gradients. The error of a plain loop grows with the number of terms."""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from numbact.autograd.kernels import fused, surveyor
from numbact.autograd.rules import linear, widened
from numbact.autograd.trace import apply
from numbact.autograd.types import Index, Value
from numbact.core.dtypes import Array, Shape
from numbact.core.layout import broadcast_strides, dense_strides
from numbact.core.operands import namespace

# Up to this many terms are added in a plain loop, whose error is then small.
MAX_SEQUENTIAL_TERMS = 8


@cache
def _adding() -> Callable[..., Value]:
    return fused(lambda a, b: a + b)


def _added(a: Value, b: Value) -> Value:
    return _adding()(a, b) if surveyor()(a, b) else a + b


@lru_cache(256)
def _summing(axes: Shape) -> Callable[[Array], Array]:
    return fused(lambda terms: terms.sum(axes, keepdims=True))


class PairwiseSum:
    """Pairwise summation of terms that come one at a time, with log₂(count) partial sums."""

    __slots__ = ("_count", "_partials")

    def __init__(self, first: Value) -> None:
        self._count, self._partials = 1, [first]

    def add(self, term: Value) -> None:
        count = self._count = self._count + 1
        while count % 2 == 0:
            term, count = _added(self._partials.pop(), term), count // 2
        self._partials.append(term)

    def total(self) -> Value:
        total = self._partials.pop()
        while self._partials:
            total = _added(self._partials.pop(), total)
        return total


def _accurate_sum(array: Array, axes: Shape) -> Array:
    """NumPy's own sum is pairwise only along the axis that is innermost in memory."""
    if surveyor()(array):
        return _summing(axes)(array)
    if array.dtype.itemsize < 8:
        wide: Array = array.sum(axes, np.float64, keepdims=True)
        return wide.astype(array.dtype)
    for axis in axes:
        before = (slice(None),) * axis
        while (length := array.shape[axis]) > MAX_SEQUENTIAL_TERMS:
            half = length // 2
            folded = array[*before, :half] + array[*before, half : 2 * half]
            if length % 2:
                folded[*before, -1:] += array[*before, -1:]
            array = folded
        array = array.sum(axis, keepdims=True)
    return array


def spread(g: Value, shape: Shape) -> Value:
    """The gradient of a sum's terms. `np.broadcast_to` takes as long as a whole step."""
    if type(g) is not np.ndarray or not g.flags.c_contiguous:
        return np.broadcast_to(g, shape)
    strides = _spread_strides(g.shape, g.itemsize)
    return np.ndarray(shape, g.dtype, g.data.toreadonly(), 0, strides)


@lru_cache(256)
def _spread_strides(shape: Shape, itemsize: int) -> Shape:
    return broadcast_strides(shape, dense_strides(shape, itemsize), len(shape))


def sum_over(value: Value, axes: Shape) -> Value:
    """The sum over `axes`, which keep a length of 1."""
    if type(value) is np.ndarray:  # most are, and making a rule takes as long as a small sum
        return _accurate_sum(value.astype(np.float32) if value.itemsize == 2 else value, axes)
    shape = value.shape
    rule = linear(lambda g, _: spread(g, shape))
    return apply(lambda array: _accurate_sum(array, axes), rule, widened(value))


@lru_cache(256)
def broadcast_axes(full: Shape, shape: Shape) -> Shape:
    padded = (1,) * (len(full) - len(shape)) + shape
    return tuple(axis for axis, length in enumerate(full) if length != padded[axis])


def sum_to(value: Value, shape: Shape) -> Value:
    """Undo broadcasting from `shape`."""
    if value.shape == shape:
        return value
    axes = broadcast_axes(value.shape, shape)
    return (sum_over(value, axes) if axes else value).reshape(shape)


def sum_at(values: Array, index: Index, shape: Shape, *, has_few_terms: bool) -> Array:
    """Zeros of `shape`, with the plain `values` added at `index`, which may have duplicates."""
    arrays = namespace(values)

    def added(terms: Array) -> Array:
        result: Array = arrays.zeros(shape, terms.dtype)
        arrays.add.at(result, index, terms)
        return result

    if has_few_terms:
        return added(values)
    if values.dtype != np.float64:
        return added(values.astype(np.float64)).astype(values.dtype)
    # Split each term into a high and a low part. The high parts are multiples of one ULP of a bound
    # on their element's total, so they add up exactly. The low parts are too small for their
    # rounding errors to matter.
    bound = 4 * added(np.abs(values))[index]
    is_finite = np.isfinite(bound)
    high = np.where(is_finite, (values + bound) - bound, values)
    return added(high) + added(np.where(is_finite, values - high, 0))
