"""The rule of reading at an index."""

import operator
from functools import lru_cache
from types import EllipsisType
from typing import NamedTuple, SupportsIndex, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from numbact.autograd.accumulation import Sparse
from numbact.autograd.graph import Rule
from numbact.autograd.rules import frozen, linear
from numbact.autograd.trace import Traced, implements
from numbact.autograd.types import Index, IndexPart, Like, Value
from numbact.autograd.views import apply_view
from numbact.core.dtypes import Array, Shape
from numbact.core.operands import namespace

_IMMUTABLE = int, np.integer, EllipsisType, type(None)
_ALL = slice(None)


def _is_integer_like(part: ArrayLike) -> TypeGuard[SupportsIndex]:
    return hasattr(part, "__index__") and not np.ndim(part)


def _frozen_part(part: IndexPart | ArrayLike) -> IndexPart:
    """A copy of one part of an index, which later changes to the original cannot affect."""
    if isinstance(part, _IMMUTABLE):
        return part
    if isinstance(part, slice):
        if part.start is part.stop is part.step is None:
            return _ALL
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


def frozen_index(index: Index | IndexPart | ArrayLike) -> Index:
    return tuple(map(_frozen_part, index)) if isinstance(index, tuple) else (_frozen_part(index),)


@implements(operator.getitem)
def gather(a: Value, index: Index | IndexPart | ArrayLike) -> Value:
    forward = operator.itemgetter(parts := frozen_index(index))
    for part in parts:
        if part is not None and part is not _ALL and part is not ...:
            pullback: Like = _AtIndex(parts)
            return apply_view(forward, Rule(pullback, None, None, forward), a)
    return apply_view(forward, _without_new_axes(a.shape), a)


class _AtIndex(NamedTuple):
    where: Index

    def __call__(self, g: Value, y: object, operands: object, positions: object) -> Like:
        return [Sparse(self.where, g)]


@lru_cache(256)
def _without_new_axes(shape: Shape) -> Rule:
    return linear(lambda g, _: g.reshape(shape), np.ravel)
