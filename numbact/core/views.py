"""Where an array's elements are, on the host or on a device."""

import math
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from numbact.core.dtypes import Array, DType, Shape
from numbact.core.layout import broadcast_strides, overlap, with_ones


class View(NamedTuple):
    address: int  # of the first element
    shape: Shape
    strides: Shape  # in bytes
    dtype: DType
    slot: int = 0  # which of a plan's arrays it is a view of
    is_writable: bool = True
    host_array: Array | None = None  # where the host can read an argument's elements
    is_constant: bool = False  # the plan holds its one element, and is for that value alone
    number: float | None = None  # the Python number that it stands for, where that matters

    @classmethod
    def of(cls, array: Array, slot: int, is_constant: bool = False) -> "View":
        layout = array.ctypes.data, array.shape, array.strides, array.dtype
        return cls(*layout, slot, array.flags.writeable, array, is_constant)

    @classmethod
    def of_none(cls, slot: int) -> "View":
        """A result that is the None which the caller passed as that argument."""
        return cls(0, (), (), np.dtype(object), slot)

    @property
    def is_none(self) -> bool:
        return self.dtype.hasobject

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_aligned(self) -> bool:
        return math.gcd(self.address, *self.strides) % self.dtype.itemsize == 0

    def strides_in(self, ndim: int) -> Shape:
        """Its strides once it is broadcast to so many axes."""
        return broadcast_strides(self.shape, self.strides, ndim)

    def reshape(self, shape: Shape) -> "View":
        """To a shape that differs only in axes of length 1."""
        steps = (step for n, step in zip(self.shape, self.strides, strict=True) if n != 1)
        strides = tuple(0 if length == 1 else next(steps) for length in shape)
        array = None if self.host_array is None else self.host_array.reshape(shape)
        return self._replace(shape=shape, strides=strides, host_array=array)

    def with_axes(self, axes: Shape, ndim: int) -> "View":
        """With length 1 at each of `axes`, and in front."""
        return self.reshape(with_ones(self.shape, axes, ndim))

    def broadcast_to(self, shape: Shape) -> "View":
        return self._replace(shape=shape, strides=self.strides_in(len(shape)), host_array=None)

    def unstacked(self) -> list["View"]:
        """Its parts along the first axis."""
        first = self._replace(shape=self.shape[1:], strides=self.strides[1:], host_array=None)
        steps = (number * self.strides[0] for number in range(self.shape[0]))
        return [first._replace(address=self.address + step) for step in steps]

    def halves(self, axis: int) -> tuple["View", "View"]:
        half = self.shape[axis] // 2
        shape = (*self.shape[:axis], half, *self.shape[axis + 1 :])
        first = self._replace(shape=shape, host_array=None)
        return first, first._replace(address=self.address + half * self.strides[axis])

    def is_disturbed_by(self, out: "View") -> bool:
        """Whether writing one element of `out` may change what another is computed from."""
        return self._layout() != out._layout() and self.overlaps(out)

    def _layout(self) -> tuple[object, ...]:
        return self.address, self.dtype.itemsize, self.shape, self.strides_in(self.ndim)

    def may_overlap(self, other: "View") -> bool:
        """By their lowest and highest addresses alone."""
        (start, end), (other_start, other_end) = self._extent(), other._extent()
        return start < other_end and other_start < end and 0 not in self.shape + other.shape

    def overlaps(self, other: "View") -> bool:
        return self.may_overlap(other) and overlap(self._outline(), other._outline())

    def _outline(self) -> Array:
        """A NumPy array at the same addresses, for its layout alone. It must never be read."""
        layout = {"shape": self.shape, "strides": self.strides, "data": (self.address, True)}
        interface = {**layout, "version": 3, "typestr": f"|V{self.dtype.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def _extent(self) -> tuple[int, int]:
        below, above = span(self.shape, self.strides)
        return self.address + below, self.address + above + self.dtype.itemsize


# What a kernel reads: an array, or a number that is already rounded to the compute type.
Input = View | float
# What a call gives.
Results = View | tuple[View, ...]


@lru_cache(256)
def span(shape: Shape, strides: Shape) -> tuple[int, int]:
    """The least and the greatest offset of an element."""
    spans = [(length - 1) * step for length, step in zip(shape, strides, strict=True)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
