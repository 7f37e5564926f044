"""The rules of reading and writing at an index."""

import math
import operator
from types import EllipsisType
from typing import SupportsIndex, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from numbact.autograd.rules import frozen, linear
from numbact.autograd.summation import MAX_SEQUENTIAL_TERMS, sum_at
from numbact.autograd.trace import Traced, apply, implements
from numbact.autograd.types import Index, IndexPart, Operand, Value
from numbact.autograd.views import apply_view
from numbact.core.dtypes import Array, Shape
from numbact.core.operands import namespace


def _is_integer_like(part: ArrayLike) -> TypeGuard[SupportsIndex]:
    return hasattr(part, "__index__") and not np.ndim(part)


def _frozen_part(part: IndexPart | ArrayLike) -> IndexPart:
    """A copy of one part of an index, which later changes to the original cannot affect."""
    if isinstance(part, int | np.integer | EllipsisType | None):
        return part
    if isinstance(part, slice):
        bounds = part.start, part.stop, part.step
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if isinstance(part, Traced):
        raise TypeError("an index must be integers, slices or a mask; got a watched value")
    if isinstance(part, np.ndarray):
        return np.array(part)  # even without axes, an array selects a copy and not a view
    if namespace(part) is np and _is_integer_like(part):
        return operator.index(part)
    array: Array = frozen(part)
    return (
        array.astype(np.intp)
        if isinstance(part, list | tuple | range) and not array.size
        else array
    )


def _is_basic(index: Index) -> bool:
    return all(isinstance(part, int | np.integer | slice | EllipsisType | None) for part in index)


@implements(operator.getitem)
def gather(a: Value, index: Index | IndexPart | ArrayLike) -> Value:
    parts, shape = tuple(map(_frozen_part, index if isinstance(index, tuple) else [index])), a.shape
    return apply_view(lambda x: x[parts], linear(lambda g, _: _scatter(g, parts, shape)), a)


def _has_axes(part: IndexPart) -> TypeGuard[Array]:
    return getattr(part, "ndim", 0) > 0


def _has_few_repeats(index: Index) -> bool:
    """Whether a cheap test shows that no element is indexed more than a few times."""
    arrays = [part for part in index if _has_axes(part) and part.dtype != bool]
    count = math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
    return count <= MAX_SEQUENTIAL_TERMS or any(
        namespace(array) is np
        and np.unique(array, return_counts=True)[1].max() * count
        <= MAX_SEQUENTIAL_TERMS * array.size
        for array in arrays
    )


def _scatter(values: Value, index: Index, shape: Shape) -> Value:
    """Zeros of `shape`, with `values` added at `index`."""

    def scatter(array: Array) -> Array:
        if not _is_basic(index):
            return sum_at(array, index, shape, has_few_terms=_has_few_repeats(index))
        result: Array = namespace(array).zeros(shape, array.dtype)
        result[index] = array
        return result

    return apply(scatter, linear(lambda g, _: g[index]), values)


def assign(a: Value, index: Index, values: Operand) -> Value:
    """A copy of `a` in the same layout, with `values` at `index`, which has no duplicates."""

    def assigned(array: Array, values: Array | float) -> Array:
        # `[...]` turns a NumPy scalar into an array, which can be written to.
        result = array[...].copy("K")
        result[index] = values
        return result

    return apply(assigned, linear(lambda g, n: g[index] if n else assign(g, index, 0)), a, values)
