"""Add up the gradients that reach a node, at a cost that is linear in their own sizes.

A loop that reads or assigns one row at a time would otherwise make a whole array for each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple
from typing import cast as typed

import numpy as np

from numbact.autograd.graph import Node, Pullback, Rule
from numbact.autograd.rules import cast, linear
from numbact.autograd.summation import MAX_SEQUENTIAL_TERMS, PairwiseSum, sum_at
from numbact.autograd.trace import apply, plain
from numbact.autograd.types import Index, Operand, Value
from numbact.core.dtypes import Array, DType, Shape
from numbact.core.operands import namespace

# Parts that cover this share of the array on average are made dense one by one.
_DENSE_SHARE = 1 / 8
# Parts are merged once they hold twice the array's elements and this many more, to bound memory.
_SPARE_ELEMENTS = 4096
# To pass a sparse part on takes as long as to add so many elements.
_COST_OF_A_PART = 16_384


class Sparse(NamedTuple):
    """A gradient that is 0 but at an index."""

    where: Index
    values: Value


class Owned(NamedTuple):
    """A gradient that nothing else refers to, and that may therefore be changed in place."""

    value: Value


def is_basic(index: Index) -> bool:
    return not any(hasattr(part, "ndim") and not isinstance(part, np.integer) for part in index)


def index_arrays(index: Index) -> list[Array]:
    """The parts that can name an element twice."""
    arrays = [typed(Array, part) for part in index if getattr(part, "ndim", 0)]
    return [part for part in arrays if part.dtype != bool]


def _has_few_repeats(index: Index) -> bool:
    """Whether a cheap test shows that no element is indexed more than a few times."""
    arrays = index_arrays(index)
    count = math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
    return count <= MAX_SEQUENTIAL_TERMS or any(
        namespace(array) is np
        and np.bincount(array.ravel() - array.min()).max() * count
        <= MAX_SEQUENTIAL_TERMS * array.size
        for array in (each.astype(np.intp, copy=False) for each in arrays)
    )


def scatter(values: Value, index: Index, shape: Shape) -> Value:
    """Zeros of `shape`, with `values` added at `index`."""

    def scattered(array: Array) -> Array:
        if not is_basic(index):
            return sum_at(array, index, shape, has_few_terms=_has_few_repeats(index))
        result: Array = namespace(array).zeros(shape, array.dtype)
        result[index] = array
        return result

    return apply(scattered, linear(lambda g, _: g[index]), values)


def copy_at(a: Value, index: Index) -> Value:
    """`a[index]`, in memory of its own."""
    return apply(lambda x: x[index].copy(), linear(lambda g, _: Sparse(index, g)), a)


class Overwrite(NamedTuple):
    """The pullback of `assign`. The backward pass gives it a gradient that it may change."""

    where: Index

    def __call__(
        self, g: Value, y: object, operands: object, positions: Sequence[int]
    ) -> list[Value | Owned]:
        of_values = [copy_at(g, self.where)] if 1 in positions else []
        of_array = [Owned(assign(g, self.where, 0, in_place=True))] if 0 in positions else []
        return [*of_array, *of_values]


def assign(a: Value, index: Index, values: Operand, *, in_place: bool = False) -> Value:
    """`a` with `values` at `index`. Unless it is in place, that is a copy in the same layout.

    Where an index repeats, each of its values gets the gradient.
    """

    def assigned(array: Array, values: Array | float) -> Array:
        # `[...]` turns a NumPy scalar into an array, which can be written to.
        result = array[...] if in_place else array[...].copy("K")
        result[index] = values
        return array if in_place and isinstance(array, np.ndarray) else result

    return apply(assigned, Rule(typed(Pullback, Overwrite(index)), None), a, values)


def _add_in_place(a: Value, index: Index, values: Value) -> Value:
    def added(array: Array, terms: Array) -> Array:
        array = array if array.ndim else array[...]
        if index_arrays(index):
            namespace(array).add.at(array, index, terms)
        else:
            array[index] += terms
        return array

    return apply(added, linear(lambda g, n: copy_at(g, index) if n else g), a, values)


class Positions:
    """The flat positions in arrays of any shape. They share memory, so most cost nothing."""

    _all = np.arange(0)

    def of(self, shape: Shape) -> Array:
        if (size := math.prod(shape)) > len(self._all):
            self._all = np.arange(max(size, 2 * len(self._all)))
        return self._all[:size].reshape(shape)


def _unravelled(flat: Array, shape: Shape) -> Index:
    # NumPy 2.4's unravel_index is wrong for over 8,192 positions whose last axis has length 1.
    return tuple(each.reshape(flat.shape)[()] for each in np.unravel_index(flat.ravel(), shape))


class Accumulator:
    __slots__ = ("_dense", "_dtype", "_owned", "_shape", "_sparse", "_sparse_size")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self._shape, self._dtype, self._sparse_size = shape, dtype, 0
        self._dense: PairwiseSum | None = None
        self._owned: Value | None = None
        self._sparse: list[Sparse] = []

    def add(self, part: Value | Sparse | Owned) -> None:
        if isinstance(part, Sparse):
            self._sparse.append(part)
            self._sparse_size += part.values.size
            if self._sparse_size > 2 * math.prod(self._shape) + _SPARE_ELEMENTS:
                self._merge()
        elif isinstance(part, Owned) and self._owned is None:
            self._owned = part.value
        else:
            self._add_dense(part.value if isinstance(part, Owned) else part)

    def _add_dense(self, part: Value) -> None:
        if self._dense is None:
            self._dense = PairwiseSum(part)
        else:
            self._dense.add(part)

    def _merge(self) -> None:
        """Make the sparse parts dense: a few large ones one by one, and many small ones at once."""
        parts, size = self._sparse, math.prod(self._shape)
        is_large = self._sparse_size >= _DENSE_SHARE * size * len(parts)
        self._sparse, self._sparse_size = [], 0
        if len(parts) <= 2 or is_large or namespace(plain(parts[0].values)) is not np:
            for index, values in parts:
                self._add_dense(scatter(values, index, self._shape))
            return
        numbers = np.arange(size).reshape(self._shape)
        positions = np.concatenate([numbers[index] for index, _ in parts], axis=None)
        values = np.concatenate([values for _, values in parts], axis=None)
        self._add_dense(scatter(values, (positions,), (size,)).reshape(self._shape))

    def passed_on(self, node: Node, positions: Positions) -> list[tuple[Node, Sparse]]:
        """A few sparse gradients of a selection as those of its operand. Otherwise it is empty.

        So `x[k][i]` and `x.T[i]` cost as much as a row, and not as the view between.
        """
        if self._dense is not None or self._owned is not None or node.step is None:
            return []
        cost = self._sparse_size / _DENSE_SHARE + _COST_OF_A_PART * len(self._sparse)
        rule, _, _, *parents = node.step
        if cost >= math.prod(self._shape) or not isinstance(rule, Rule) or not rule.selection:
            return []
        if namespace(plain(self._sparse[0].values)) is not np:
            return []
        (parent,) = parents
        origins = rule.selection(positions.of(shape := parent.shape)).reshape(self._shape)
        return [(parent, Sparse(_unravelled(origins[at], shape), g)) for at, g in self._sparse]

    def total(self) -> Value | Owned:
        if self._owned is not None and self._dense is None:
            for index, values in self._sparse:
                self._owned = _add_in_place(self._owned, index, values)
            return Owned(self._owned)
        if self._sparse:
            self._merge()
        if self._owned is not None:
            self._add_dense(self._owned)
        assert self._dense is not None
        return cast(self._dense.total(), self._dtype)
