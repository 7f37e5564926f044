"""Bring operands into a state that a loop can take: clear of the results, and in dense blocks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numbact.core.dtypes import Array
from numbact.core.layout import by_stride, overlap
from numbact.cpu import pool
from numbact.cpu.blocks import Blocks
from numbact.cpu.float_mode import ieee_mode

# Scratch blocks of this many elements stay in the L2 cache.
_BLOCK = 1 << 16


def clear_of(operand: Array, *outs: Array) -> Array:
    """`operand`, copied if writing one element of an out could change another's input."""
    for out in outs:
        if operand is not out and overlap(operand, out) and _layout(operand) != _layout(out):
            return operand.copy(order="K")
    return operand


def _layout(array: Array) -> object:
    return array.ctypes.data, array.itemsize, array.shape, array.strides


def in_memory_order(out: Array, operands: Sequence[Array]) -> list[Array]:
    """Views of one shape, with at least one axis, and with axes in the order of out's strides."""
    views = [out, *(o if o.shape == out.shape else np.broadcast_to(o, out.shape) for o in operands)]
    if out.ndim == 0:
        return [view.reshape(1) for view in views]
    if out.flags.c_contiguous:
        return views
    order = by_stride(range(out.ndim), out.strides)
    return [view.transpose(order) for view in views]


def fill_blocks(fill: Callable[..., None], outs: Sequence[Array], inputs: Sequence[Array]) -> None:
    """Call `fill` with C-contiguous results and the inputs' blocks, on several threads."""
    blocks = Blocks(outs[0].shape, _BLOCK)

    def fill_numbered(number: int) -> None:
        index = blocks[number]
        targets = [out[index] for out in outs]
        results = [t if t.flags.c_contiguous else np.empty(t.shape, t.dtype) for t in targets]
        with ieee_mode():
            fill(*results, *(each[index] for each in inputs))
        for target, result in zip(targets, results, strict=True):
            if result is not target:
                target[...] = result

    pool.share(fill_numbered, len(blocks))


def flat_range(array: Array, start: int, stop: int, dtype: np.dtype[Any]) -> Array:
    """`array.flat[start:stop]` in `dtype`, as a view or by whole slices, which is much faster."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return array.reshape(-1)[start:stop]
    result, done = np.empty(stop - start, dtype), 0
    with np.errstate(all="ignore"):
        for part in _slices(array, start, stop):
            result[done : done + part.size].reshape(part.shape)[...] = part
            done += part.size
    return result


def _slices(array: Array, start: int, stop: int) -> Iterator[Array]:
    """Views that hold a range of the elements, in C order."""
    row_size = array.size // len(array)
    while start < stop:
        row, offset = divmod(start, row_size)
        if offset or stop - start < row_size:
            end = min(stop, start - offset + row_size)
            yield from _slices(array[row], offset, offset + end - start)
        else:
            end = stop - stop % row_size
            yield array[row : end // row_size]
        start = end
