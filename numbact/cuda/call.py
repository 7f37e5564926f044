"""One call's operands on a device. `cpu/call.py` is its twin, so each check is written once."""

from typing import Any, Self

import numpy as np

from numbact.core.dtypes import Shape, converted
from numbact.core.layout import with_ones
from numbact.core.operands import check_broadcast, check_out, is_on_device, real_array
from numbact.cuda import gated, rows
from numbact.cuda.libraries import mark_written, view_of
from numbact.cuda.queue import Queue
from numbact.cuda.routes import Operand
from numbact.cuda.views import View, memory_order


def _mixed(name: str, value: Any) -> TypeError:
    return TypeError(
        f"{name} must be a CUDA array, as another operand is; got {type(value).__name__}, "
        "on the host: nothing is copied between the two unasked"
    )


class DeviceCall:
    """First take the operands, then enter it, allocate and run."""

    overlap, part = staticmethod(View.overlaps), staticmethod(View.part)

    def __init__(self) -> None:
        self._views: dict[str, View] = {}

    def __enter__(self) -> Self:
        self.queue = Queue(self._views).__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.queue.__exit__(*exception)

    def array(self, name: str, value: Any) -> View:
        if not is_on_device(value):
            raise _mixed(name, value)
        view = self._views[name] = view_of(name, value)
        return view

    def operand(self, name: str, value: Any, shape: Shape, owner: str) -> Any:
        """A view that broadcasts to `owner`'s shape, or a host array of one number."""
        if is_on_device(value):
            check_broadcast(name, view := self.array(name, value), shape, owner)
            return view
        if (number := real_array(name, value)).ndim:
            raise _mixed(name, value)
        return number

    def grad(
        self, value: Any, shape: Shape, compute: np.dtype[Any], owner: str = "the result"
    ) -> Operand:
        grad = self.operand("grad", value, shape, owner)
        return grad if type(grad) is View else float(converted(grad, compute))

    def mask(self, value: Any) -> Any:
        """None for a bare True, which is NumPy's way to ask for no mask."""
        return None if value is True else self.array("where", value)

    def with_axes(self, view: Operand, axes: Shape, ndim: int) -> Operand:
        if not isinstance(view, View):
            return view
        return view._replace(
            shape=with_ones(view.shape, axes, ndim), strides=with_ones(view.strides, axes, ndim, 0)
        )

    def out(self, value: Any, shape: Shape, dtype: np.dtype[Any], name: str = "out") -> View:
        view = self.array(name, value)
        check_out(view, view.is_writable, shape, dtype, name)
        return view

    def empty(self, like: View, dtype: np.dtype[Any], shape: Shape | None = None) -> View:
        shape = like.shape if shape is None else shape
        order = memory_order(like.shape, like.strides) if len(shape) == like.ndim else None
        return self.queue.empty(shape, dtype, order)

    def gated(self, *arguments: Any) -> None:
        gated.run(self.queue, *arguments)

    def rows(self, *arguments: Any) -> None:
        rows.run(self.queue, *arguments)

    def returned(self, result: View, out: Any) -> Any:
        if out is not None:
            mark_written(out)
        return result.array
