"""One call's operands on the host. `cuda/call.py` is its twin, so each check is written once."""

from typing import Any, Self

import numpy as np

from numbact.core.dtypes import Array, Shape
from numbact.core.layout import overlap, with_ones
from numbact.core.operands import as_array, check_broadcast, real_array, writable_out
from numbact.cpu import gated, rows


def fresh_like(x: Array, dtype: np.dtype[Any], shape: Shape | None = None) -> Array:
    """With x's order of axes."""
    # An axis that x only repeats would count as its innermost.
    repeats = 0 in x.strides and not x.flags.forc
    return np.empty_like(x, dtype, "C" if repeats else "K", shape=shape)


class HostCall:
    """First take the operands, then enter it, allocate and run."""

    array, out = staticmethod(real_array), staticmethod(writable_out)
    empty, overlap = staticmethod(fresh_like), staticmethod(overlap)
    gated, rows = staticmethod(gated.run), staticmethod(rows.run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def grad(self, value: Any, shape: Shape, compute: np.dtype[Any]) -> Array:
        check_broadcast("grad", grad := real_array("grad", value), shape, "the result")
        return grad

    def mask(self, value: Any) -> Array:
        return as_array("where", value)

    def with_axes(self, array: Array, axes: Shape, ndim: int) -> Array:
        return array.reshape(with_ones(array.shape, axes, ndim)) if axes else array

    def part(self, array: Array, axis: int, start: int, length: int) -> Array:
        return array[(slice(None),) * axis + (slice(start, start + length),)]

    def returned(self, result: Array, out: Any) -> Any:
        return out if out is not None else result if result.ndim else result[()]
