"""Calls of row functions."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from numbact.core.definition import RowFunction
from numbact.core.dtypes import Array, Shape
from numbact.core.operands import check_broadcast, checked_axis, format_of
from numbact.cpu import rows as host_rows
from numbact.dispatch.targets import call_for, submit

_ndarray = np.ndarray


def call(
    function: RowFunction,
    grad: Any,
    x: Any,
    axis: Any,
    where: Any,
    keepdims: Any,
    out: Any,
    dim: Any = None,
) -> Array:
    """Without `grad` it is the forward."""
    if (
        type(x) is _ndarray
        and type(axis) is int
        and out is where is dim is None
        and keepdims is False
        and (grad is None or (type(grad) is _ndarray and grad.flags.carray))
        and x.flags.carray
    ):
        like = None if grad is None else (grad.shape, grad.dtype)
        if common := host_rows.dense_job(function, like, x.shape, x.dtype, axis):
            job, shape = common
            job.run(result := np.empty(shape, x.dtype), x if grad is None else grad, x, x)
            return result
    return cast(Array, RowRequest(function, grad, x, axis, where, keepdims, out, dim).submit())


def checked_axes(axis: Any, ndim: int) -> Shape:
    """The axes of a row, counted from the front and in order."""
    if axis is None:
        return tuple(range(ndim))
    if not isinstance(axis, tuple | int | np.integer) or isinstance(axis, bool):
        raise TypeError(f"axis must be an integer, a tuple of integers or None; got {axis!r}")
    if ndim == 0 and axis in (0, -1):  # a number is a row of one, as for NumPy's sum
        return ()
    axes = [checked_axis(each, ndim) for each in (axis if isinstance(axis, tuple) else [axis])]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis must name each axis at most once; got {axis}")
    return tuple(sorted(axes))


def check_mask(mask: Any, shape: Shape) -> None:
    if mask.dtype != bool:
        raise TypeError(f"where must hold booleans; got dtype {mask.dtype}")
    check_broadcast("where", mask, shape)


class RowRequest(NamedTuple):
    function: RowFunction
    grad: Any
    x: Any
    axis: Any
    where: Any
    keepdims: Any
    out: Any
    dim: Any = None  # the axes by name, for a container to translate

    def submit(self) -> Any:
        return submit(self, self.x, self.grad, self.where, self.out)

    def operands(self) -> dict[str, Any]:
        return {"x": self.x, "grad": self.grad, "where": self.where}

    def with_operands(self, operands: Mapping[str, Any]) -> "RowRequest":
        return self._replace(**operands)

    def axes(self, ndim: int) -> Shape:
        if self.dim is not None:
            raise TypeError(f"dim is for xarray's named dimensions; got {self.dim!r}: use axis")
        return checked_axes(self.axis, ndim)

    def dropped(self, axes: Shape) -> Shape:
        """The axes that the forward's result lacks."""
        if not isinstance(self.keepdims, int | np.bool_):
            raise TypeError(f"keepdims must be True or False; got {self.keepdims!r}")
        return axes if self.function.forward.reduces and not self.keepdims else ()

    def forward_shape(self, shape: Shape, axes: Shape) -> Shape:
        if not self.function.forward.reduces:
            return shape
        dropped = self.dropped(axes)
        return tuple(1 if a in axes else n for a, n in enumerate(shape) if a not in dropped)

    def run(self) -> Any:
        function, call = self.function, call_for(self.x, self.grad, self.where, self.out)
        x = call.array("x", self.x)
        fmt, axes = format_of(x), self.axes(x.ndim)
        shape, dropped = self.forward_shape(x.shape, axes), self.dropped(axes)
        mask = None if self.where is None else call.mask(self.where)
        if mask is not None:
            check_mask(mask, x.shape)
        grad = None if self.grad is None else call.grad(self.grad, shape, fmt.compute)
        if grad is not None:
            grad, shape, dropped = call.with_axes(grad, dropped, x.ndim), x.shape, ()
        result = None if self.out is None else call.out(self.out, shape, fmt.dtype)
        with call:
            result = call.empty(x, fmt.dtype, shape) if result is None else result
            kept = call.with_axes(result, dropped, x.ndim)
            own = function.forward if grad is None else function.backward
            call.rows(own, function.sign, fmt, axes, kept, grad, x, mask)
        return call.returned(result, self.out)
