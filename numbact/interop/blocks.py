"""The blocks of Dask arrays: how operands are cut to fit each other, and the task for a block."""

import math
from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np

from numbact.core.call import Call
from numbact.core.dtypes import Array, DType, Shape
from numbact.core.operands import Shaped
from numbact.cpu.thread_count import on_one_thread
from numbact.fusion.lowering import broadcast_shape
from numbact.interop.results import Foreign, lacking

Arrays = dict[str, da.Array]  # by the names of the operands; x comes first


class _OnDisk:
    """Hides a memory map's `copy`, which Dask would call."""

    def __init__(self, array: Array) -> None:
        self._array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        return np.asarray(self._array[index])


def cut(array: Foreign, chunks: object) -> da.Array:
    if isinstance(array, da.Array):
        return array.rechunk(chunks)
    base = array
    while isinstance(base, np.ndarray) and not isinstance(base, np.memmap):
        base = base.base
    return da.from_array(
        _OnDisk(array) if isinstance(base, np.memmap) else array, chunks, False, asarray=False
    )


def joint(arrays: Arrays, owner: str) -> da.Array:
    """An array without values, in the shape that these broadcast to, and cut as the first are."""
    lazy = [each for each in arrays.values() if isinstance(each, da.Array)]
    if not all(map(is_known, arrays.values())):
        return max(lazy, key=lambda each: each.ndim)
    shape = broadcast_shape({name: each.shape for name, each in arrays.items()}, owner)
    chunks: dict[int, object] = dict.fromkeys(range(len(shape)), "auto")
    for each in reversed(lazy):
        own = enumerate(each.chunks, len(shape) - each.ndim)
        chunks |= {axis: cuts for axis, cuts in own if sum(cuts) == shape[axis]}
    return da.empty(shape, chunks=chunks)


def is_known(array: Shaped) -> bool:
    return not any(map(math.isnan, array.shape))


def chunked_like(value: Foreign, x: da.Array) -> da.Array:
    """With x's axes and chunks, except that an axis of length 1 stays."""
    if not (is_known(x) and is_known(value)):
        return da.asarray(value)
    value = value[(None,) * (x.ndim - value.ndim) + (...,)]
    chunks = tuple((1,) if n == 1 else own for n, own in zip(value.shape, x.chunks, strict=True))
    return cut(value, chunks)


class Task:
    """Dask labels tasks with `__name__`. Its `token=` and `name=` vary between versions."""

    def __init__(
        self, name: str, function: Callable[[Call], object], call: Call, arrays: Arrays
    ) -> None:
        self.__name__, self._function = name, function
        self._call, self._names = call.with_operands(dict.fromkeys(arrays)), tuple(arrays)

    def __call__(self, *blocks: Array) -> object:
        with on_one_thread():
            own = dict(zip(self._names, blocks, strict=True))
            return self._function(self._call.with_operands(own))


class Part:
    """Picks one of a task's results, with axes of length 1 at `added` if it has under `ndim`."""

    def __init__(self, name: str, number: int, added: Shape = (), ndim: int = 0) -> None:
        self.__name__, self._number, self._added, self._ndim = name, number, added, ndim

    def __call__(self, results: Foreign) -> object:
        part = results[self._number] if isinstance(results, tuple) else results
        return part if np.ndim(part) >= self._ndim else np.expand_dims(part, self._added)


def with_whole_rows(x: da.Array, axes: Shape) -> da.Array:
    if all(x.numblocks[axis] == 1 for axis in axes):
        return x
    # The other axes make room, or a block would grow by the number that it joins.
    room = max(math.prod(x.chunksize), math.prod(x.shape[a] for a in axes)) * x.dtype.itemsize
    joined = {axis: -1 if axis in axes else "auto" for axis in range(x.ndim)}
    return x.rechunk(joined, block_size_limit=room)


class Blocks:
    """A call whose arrays have been given x's axes, and are cut as x is."""

    def __init__(self, call: Call, arrays: Arrays, x: da.Array) -> None:
        self.call, self.x, self.arrays = call, x, {**arrays}
        self._lacking = {name: lacking(call, name, x.shape) for name in arrays if arrays[name].ndim}
        for name, axes in self._lacking.items():
            own = arrays[name][(None,) * (x.ndim - len(axes) - arrays[name].ndim) + (...,)]
            self.arrays[name] = chunked_like(np.expand_dims(own, axes) if axes else own, x)

    def map(self, function: Callable[[Call], object], **changes: da.Array) -> da.Array:
        """`function` gets the call for each block. What it gives is for `part`."""
        arrays, own = self.arrays | changes, partial(_without_axes, function, self._lacking)
        task = Task(self.call.operation.name, own, self.call, arrays)
        return da.map_blocks(task, *arrays.values(), meta=np.empty((0,) * self.x.ndim))

    def part(self, results: da.Array, number: int, short: Shape, dtype: DType) -> da.Array:
        """One of each block's results, with length 1 along the `short` axes."""
        chunks = [(1,) * len(c) if axis in short else c for axis, c in enumerate(results.chunks)]
        metas = [each._meta for each in self.arrays.values()]
        like = next((each for each in metas if type(each) is not np.ndarray), metas[0])
        meta = da.utils.meta_from_array(like, self.x.ndim, dtype)
        part = Part(self.call.operation.name, number, short, self.x.ndim)
        return results.map_blocks(part, chunks=chunks, meta=meta)


def _without_axes(function: Callable[[Call], object], axes: dict[str, Shape], call: Call) -> object:
    blocks: dict[str, Foreign] = call.named()
    return function(call.with_operands({n: blocks[n].squeeze(axes[n]) for n in axes if axes[n]}))
