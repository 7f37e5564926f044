"""Dask arrays. A request becomes one task for each block of x, and nothing is computed yet.

Only `out` makes it compute, as it does in NumPy's functions.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from numbact.core.dtypes import Array, Shape, converted
from numbact.core.layout import with_ones
from numbact.core.operands import check_broadcast
from numbact.cpu.thread_count import on_one_thread
from numbact.dispatch import operand
from numbact.dispatch.gated import GatedRequest, SplitRequest, format_of_pair, half_of
from numbact.dispatch.rows import RowRequest, check_mask
from numbact.interop.shapes import has_partial, input_names


def handle(_: Any, request: Any) -> Any:
    if request.out is None:
        return _lazily(request)
    lazy = {name: v for name, v in request.operands().items() if isinstance(v, da.Array)}
    if not lazy:
        return request.run()  # which refuses a Dask array as `out`
    return request.with_operands(dask.compute(lazy)[0]).submit()


class _OnDisk:
    """Hides a memory map's `copy`, which Dask would call."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self._array[index])


def _cut(array: Any, chunks: Any) -> Any:
    if isinstance(array, da.Array):
        return array.rechunk(chunks)
    base = array
    while isinstance(base, np.ndarray) and not isinstance(base, np.memmap):
        base = base.base
    return da.from_array(
        _OnDisk(array) if isinstance(base, np.memmap) else array, chunks, False, asarray=False
    )


def _lazily(request: Any) -> Any:
    arrays = {
        name: operand(name, value)
        for name, value in request.operands().items()
        if isinstance(value, da.Array) or np.ndim(value) or name in input_names(request)
    }
    x = next(iter(arrays.values()))
    if not isinstance(x, da.Array):
        twins = [v for v in arrays.values() if isinstance(v, da.Array) and v.shape == x.shape]
        x = arrays[next(iter(arrays))] = _cut(x, twins[0].chunks if twins else "auto")
    if isinstance(request, SplitRequest):
        return _halves(request, x)
    if isinstance(request, RowRequest):
        return _rows(request, x, arrays)
    if isinstance(request, GatedRequest) and _is_known(x):
        format_of_pair(arrays["a"], arrays["b"])
    arrays = {name: _chunked_like(name, value, x) for name, value in arrays.items()}
    if not has_partial(request):
        return _mapped(request, arrays)
    dx = _mapped(request._replace(partial_shape=None), arrays)
    return dx, _parameter_gradient(request, arrays, dx.dtype)


def _is_known(array: Any) -> bool:
    return not any(map(math.isnan, array.shape))


def _chunked_like(name: str, value: Any, x: Any) -> Any:
    """With x's axes and chunks, except that an axis of length 1 stays."""
    if not (_is_known(x) and _is_known(value)):
        return da.asarray(value)
    check_broadcast(name, value, x.shape)
    value = value[(None,) * (x.ndim - value.ndim) + (...,)]
    chunks = tuple((1,) if n == 1 else own for n, own in zip(value.shape, x.chunks, strict=True))
    return _cut(value, chunks)


def _on_blocks(request: Any, names: tuple[str, ...], *blocks: Any) -> Any:
    with on_one_thread():
        return request.with_operands(dict(zip(names, blocks, strict=True))).submit()


class _Task:
    """Dask labels tasks with `__name__`. Its `token=` and `name=` vary between versions."""

    def __init__(
        self, name: str, function: Callable[..., Any], request: Any, arrays: dict[str, Any]
    ) -> None:
        self.__name__, self._function = name, function
        self._request, self._names = request.with_operands(dict.fromkeys(arrays)), tuple(arrays)

    def __call__(self, *blocks: Any) -> Any:
        return self._function(self._request, self._names, *blocks)


def _mapped(request: Any, arrays: dict[str, Any], **options: Any) -> Any:
    task = _Task(request[0].name, _on_blocks, request, arrays)
    ndim = max(each.ndim for each in arrays.values())
    # On empty blocks this checks dtypes and parameters now, and compiles nothing.
    empty = (0,) * max(ndim, 1)
    shapes = [
        (1,) if each == "grad" else empty for each in arrays
    ]  # a row's grad may be one number
    sample = task(
        *(np.zeros_like(a._meta, shape=s) for a, s in zip(arrays.values(), shapes, strict=True))
    )
    meta = da.utils.meta_from_array(sample[0] if isinstance(sample, tuple) else sample, ndim)
    results = da.map_blocks(task, *arrays.values(), meta=meta, **options)
    if not isinstance(sample, tuple):
        return results
    return tuple(results.map_blocks(operator.getitem, number, meta=meta) for number in range(2))


def _halves(request: SplitRequest, x: Any) -> Any:
    axis, half = half_of(x, request.axis)
    b, a = (x[(slice(None),) * axis + (part,)] for part in (slice(half), slice(half, None)))
    results = _lazily(GatedRequest(request.gate, request.grad, a, b, None))
    return results if request.grad is None else da.concatenate(results[::-1], axis)


def _rows(request: RowRequest, x: Any, arrays: dict[str, Any]) -> Any:
    axes = request.axes(x.ndim)
    dropped = request.dropped(axes)
    if any(x.numblocks[axis] > 1 for axis in axes):
        # The other axes make room, or a block would grow by the number that it joins.
        room = max(math.prod(x.chunksize), math.prod(x.shape[a] for a in axes)) * x.dtype.itemsize
        joined = {axis: -1 if axis in axes else "auto" for axis in range(x.ndim)}
        x = x.rechunk(joined, block_size_limit=room)
    arrays["x"] = x
    if "where" in arrays and _is_known(x):
        check_mask(arrays["where"], x.shape)
    if (grad := arrays.get("grad")) is not None and _is_known(x):
        check_broadcast("grad", grad, request.forward_shape(x.shape, axes), "the result")
    if grad is not None and dropped:
        arrays["grad"] = grad.reshape(with_ones(grad.shape, dropped, x.ndim))
    arrays = {name: _chunked_like(name, value, x) for name, value in arrays.items()}
    request = request._replace(axis=axes, keepdims=True)
    if request.grad is not None or not request.function.forward.reduces:
        return _mapped(request, arrays, chunks=x.chunks)
    chunks = tuple((1,) if axis in axes else own for axis, own in enumerate(x.chunks))
    return _mapped(request, arrays, chunks=chunks).squeeze(dropped)


def _block_total(request: Any, names: tuple[str, ...], *blocks: Any) -> Any:
    """In float64, so that the blocks' totals are rounded once, together."""
    own = dict(zip(names, blocks, strict=True))
    name, x = request.activation.parameters[0].name, own["x"]
    shape = np.shape(own[name]) if name in own else (1,) * x.ndim
    request = request._replace(partial_shape=shape)
    with np.errstate(all="ignore"):  # a signalling NaN raises a flag
        wide = x.astype(np.float64)
    return _on_blocks(request, names, wide, *blocks[1:])[1]


def _sum_totals(totals: Array, axis: Shape, keepdims: bool) -> Any:
    with np.errstate(all="ignore"):
        return totals.sum(axis, keepdims=keepdims)


def _parameter_gradient(request: Any, arrays: dict[str, Any], dtype: np.dtype[Any]) -> Any:
    x, weight = arrays["x"], arrays.get(request.activation.parameters[0].name)
    summed = tuple(axis for axis in range(x.ndim) if weight is None or weight.shape[axis] == 1)
    chunks = tuple((1,) * len(own) if a in summed else own for a, own in enumerate(x.chunks))
    task, meta = _Task("dweight", _block_total, request, arrays), np.empty((0,) * x.ndim)
    totals = da.map_blocks(task, *arrays.values(), chunks=chunks, meta=meta)
    total = da.reduction(totals, _sum_totals, _sum_totals, summed, keepdims=True, dtype=np.float64)
    rounded = total.map_blocks(converted, dtype, meta=np.empty((0,) * x.ndim, dtype))
    return rounded.reshape(request.partial_shape)
