"""One call's operands on a device. `cpu/call.py` is its twin, so each check is written once."""

from typing import Any, Self

import numpy as np

from numbact.cuda import gated, rows
from numbact.cuda.libraries import mark_written, view_of
from numbact.cuda.queue import Queue
from numbact.cuda.routes import Operand
from numbact.cuda.views import View, memory_order
from numbact.dtypes import Shape, converted
from numbact.layout import with_ones
from numbact.operands import check_broadcast, check_out, is_on_device, real_array


def mixed(name: str, value: Any) -> TypeError:
    return TypeError(
        f"{name} must be a CUDA array, as another operand is; got {type(value).__name__}, "
        "on the host: nothing is copied between the two unasked"
    )


def on_device(name: str, value: Any) -> View:
    if not is_on_device(value):
        raise mixed(name, value)
    return view_of(name, value)


class DeviceCall:
    """First take the operands, then enter it, allocate and run."""

    overlap, part = staticmethod(View.overlaps), staticmethod(View.part)

    def __init__(self) -> None:
        self._views: dict[str, View] = {}

    def __enter__(self) -> Self:
        self._queue = Queue(self._views).__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._queue.__exit__(*exception)

    def array(self, name: str, value: Any) -> View:
        view = self._views[name] = on_device(name, value)
        return view

    def grad(self, value: Any, shape: Shape, compute: np.dtype[Any]) -> Operand:
        if is_on_device(value):
            check_broadcast("grad", view := self.array("grad", value), shape, "the result")
            return view
        if (number := real_array("grad", value)).ndim:
            raise mixed("grad", value)
        return float(converted(number, compute))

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
        return self._queue.empty(shape, dtype, order)

    def gated(self, *arguments: Any) -> None:
        gated.run(self._queue, *arguments)

    def rows(self, *arguments: Any) -> None:
        rows.run(self._queue, *arguments)

    def returned(self, result: View, out: Any) -> Any:
        if out is not None:
            mark_written(out)
        return result.array
