"""Shapes and strides, for either target."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numbact.core.dtypes import Array, Shape

# Enough for NumPy to tell any usual views apart, in under a millisecond.
_OVERLAP_EFFORT: Any = 10_000


class Axis(NamedTuple):
    length: int
    strides: Shape  # one for each operand


def merged_axes(shape: Shape, strides: Sequence[Shape], order: Sequence[int]) -> list[Axis]:
    """The axes in `order`, innermost first, joined wherever every operand allows."""
    axes: list[Axis] = []
    for axis in reversed(order):
        length, steps = shape[axis], tuple(each[axis] for each in strides)
        if length < 2:
            continue
        if axes and steps == tuple(axes[-1].length * step for step in axes[-1].strides):
            axes[-1] = Axis(axes[-1].length * length, axes[-1].strides)
        else:
            axes.append(Axis(length, steps))
    return axes


def by_stride(axes: Sequence[int], strides: Shape) -> Shape:
    return tuple(sorted(axes, key=lambda axis: -abs(strides[axis])))


def overlap(first: Array, second: Array) -> bool:
    """Whether they may have a byte in common. The halves of an array's last axis have none."""
    try:
        return np.shares_memory(first, second, _OVERLAP_EFFORT)
    except np.exceptions.TooHardError:
        return True


def with_ones(values: Shape, axes: Shape, ndim: int, filler: int = 1) -> Shape:
    """A shape, or strides, with a filler at each of `axes`, and as many in front as make `ndim`."""
    own = iter((filler,) * (ndim - len(axes) - len(values)) + values)
    return tuple(filler if axis in axes else next(own) for axis in range(ndim))


def broadcast_strides(shape: Shape, strides: Shape, ndim: int) -> Shape:
    own = [step if length > 1 else 0 for length, step in zip(shape, strides, strict=True)]
    return (0,) * (ndim - len(own)) + tuple(own)


@lru_cache(256)
def dense_strides(shape: Shape, itemsize: int, order: Shape | None = None) -> Shape:
    """Those of a contiguous array whose axes lie in `order`, outermost first; by default C's."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def memory_order(shape: Shape, strides: Shape) -> Shape | None:
    """The order of axes that a result takes from its input. None is C's."""
    steps = [abs(step) for length, step in zip(shape, strides, strict=True) if length > 1]
    if 0 in steps or steps == sorted(steps, reverse=True):
        return None
    return by_stride(range(len(shape)), strides)
