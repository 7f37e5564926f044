"""Where a device array's elements are. Nothing here touches them."""

import math
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from numbact.core.dtypes import Array, Shape
from numbact.core.layout import broadcast_strides, by_stride, overlap


class View(NamedTuple):
    address: int  # of the first element
    shape: Shape
    strides: Shape  # in bytes
    dtype: np.dtype[Any]
    array: Any  # keeps the memory alive
    device: int | None = None  # None where there is no element to tell by
    stream: int | None = None  # None where no work is pending
    is_writable: bool = True

    @property
    def is_cuda(self) -> bool:
        return True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_aligned(self) -> bool:
        return math.gcd(self.address, *self.strides) % self.dtype.itemsize == 0

    def reshape(self, shape: Shape) -> "View":
        """With axes of length 1 added at the end."""
        assert shape == self.shape + (1,) * (len(shape) - self.ndim)
        return self._replace(shape=shape, strides=self.strides + (0,) * (len(shape) - self.ndim))

    def broadcast_to(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        return self._replace(
            shape=shape, strides=broadcast_strides(self.shape, self.strides, len(shape))
        )

    def part(self, axis: int, start: int, length: int) -> "View":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self._replace(address=self.address + start * self.strides[axis], shape=shape)

    def is_disturbed_by(self, out: "View") -> bool:
        """Whether writing one element of `out` may change what another is computed from."""
        if self[:3] == out[:3] and self.dtype.itemsize == out.dtype.itemsize:
            return False
        return self.overlaps(out)

    def overlaps(self, other: "View") -> bool:
        (start, end), (other_start, other_end) = self._extent(), other._extent()
        if end <= other_start or other_end <= start or not (self.size and other.size):
            return False
        return overlap(self._outline(), other._outline())

    def _outline(self) -> Array:
        """A NumPy array at the same addresses, for its layout alone. It must never be read."""
        layout = {"shape": self.shape, "strides": self.strides, "data": (self.address, True)}
        interface = {**layout, "version": 3, "typestr": f"|V{self.dtype.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def _extent(self) -> tuple[int, int]:
        below, above = _reach(self.shape, self.strides)
        return self.address + below, self.address + above + self.dtype.itemsize


@lru_cache(256)
def _reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    spans = [(length - 1) * step for length, step in zip(shape, strides, strict=True)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)


@lru_cache(256)
def memory_order(shape: Shape, strides: Shape) -> Shape | None:
    """The order of axes that a result takes from its input. None is C's."""
    steps = [abs(step) for length, step in zip(shape, strides, strict=True) if length > 1]
    if 0 in steps or steps == sorted(steps, reverse=True):
        return None
    return by_stride(range(len(shape)), strides)
