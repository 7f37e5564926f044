"""Dask arrays. A call becomes one task for each block of x, and nothing is computed yet.

Only `out` makes it compute, as it does in NumPy's functions.
"""

import math
import operator
from collections.abc import Callable

import dask
import dask.array as da
import numpy as np

from numbact.core.call import Call
from numbact.core.dtypes import Array, DType, Shape, converted
from numbact.core.layout import with_ones
from numbact.core.lowering import check_operands
from numbact.core.maps import Halved, Map
from numbact.core.operands import Shaped
from numbact.core.operation import Role
from numbact.core.rows import RowOp
from numbact.cpu.thread_count import on_one_thread
from numbact.dispatch import execute, operand, submit, submit_halves
from numbact.fusion.expression import Expression
from numbact.fusion.graph import Op
from numbact.fusion.lowering import broadcast_shape
from numbact.interop.results import Foreign, as_operands, graph_of

Arrays = dict[str, da.Array]  # by the names of the operands; x comes first


def handle(_: object, call: Call) -> object:
    if isinstance(call.operation, Expression):
        return _fused(call)
    if not call.has_out:
        return _lazily(call)
    lazy = {name: value for name, value in call.named().items() if isinstance(value, da.Array)}
    if not lazy:
        return execute(call)  # which refuses a Dask array as `out`
    return submit(call.with_operands(dask.compute(lazy)[0]))


class _OnDisk:
    """Hides a memory map's `copy`, which Dask would call."""

    def __init__(self, array: Array) -> None:
        self._array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        return np.asarray(self._array[index])


def _cut(array: Foreign, chunks: object) -> da.Array:
    if isinstance(array, da.Array):
        return array.rechunk(chunks)
    base = array
    while isinstance(base, np.ndarray) and not isinstance(base, np.memmap):
        base = base.base
    return da.from_array(
        _OnDisk(array) if isinstance(base, np.memmap) else array, chunks, False, asarray=False
    )


def _lazily(call: Call) -> object:
    operation, data = call.operation, call.named(Role.DATA)
    arrays = {
        name: operand(name, value)
        for name, value in (data | call.named()).items()
        if isinstance(value, da.Array) or name in data or np.ndim(value)  # type: ignore[arg-type]
    }
    lead, x = next(iter(arrays.items()))
    if not isinstance(x, da.Array):
        twins = [v for v in arrays.values() if isinstance(v, da.Array) and v.shape == x.shape]
        x = arrays[lead] = _cut(x, twins[0].chunks if twins else "auto")
    if isinstance(operation, Halved):
        return submit_halves(operation, call.with_operands({lead: x}))
    if _is_known(x):
        known = {name: value for name, value in arrays.items() if _is_known(value)}
        check_operands(operation, [*map(known.get, call.named())], call.options)
    if isinstance(operation, RowOp):
        return _rows(operation, call, arrays)
    assert isinstance(operation, Map)
    cut = {name: _chunked_like(value, x) for name, value in arrays.items()}
    if not operation.summed:
        return _mapped(call, cut)
    dx = _mapped(call._replace(operation=operation.unsummed), cut)
    return dx, _parameter_gradient(call, cut, dx.dtype)


def _fused(call: Call) -> object:
    """A result that lacks an axis is taken from the first blocks along it."""
    graph, names = graph_of(call := as_operands(call)), [*call.named()]
    if graph.uses(Op.SIZE):
        raise TypeError(f"{graph.name} reads an array's shape, and would get that of a Dask block")
    arrays: Arrays = {
        name: value[(..., *[None] * graph.trailing.get(position, 0))]
        for position, (name, value) in enumerate(call.named().items())
        if isinstance(value, da.Array) or (isinstance(value, np.ndarray) and value.ndim)
    }
    ndim = max(each.ndim for each in arrays.values())
    if all(map(_is_known, arrays.values())):
        shape = broadcast_shape({name: each.shape for name, each in arrays.items()}, graph.name)
        chunks: dict[int, object] = dict.fromkeys(range(ndim), "auto")
        for each in reversed([each for each in arrays.values() if isinstance(each, da.Array)]):
            own = enumerate(each.chunks, ndim - each.ndim)
            chunks |= {axis: cuts for axis, cuts in own if sum(cuts) == shape[axis]}
        whole = da.empty(shape, chunks=chunks)
        arrays = {name: _chunked_like(each, whole) for name, each in arrays.items()}
        options = {"chunks": whole.chunks}
    else:
        arrays, options = {name: da.asarray(each) for name, each in arrays.items()}, {}
    task = _Task(graph.name, submit, call, arrays)
    # On empty blocks this checks the parameters now.
    samples: Foreign = task(
        *(np.zeros_like(v._meta, shape=(0,) * max(ndim, 1)) for v in arrays.values())
    )
    blocks = da.map_blocks(task, *arrays.values(), meta=np.empty((0,) * ndim), **options)

    def selected(number: int, sample: Foreign) -> object:
        result = graph.results[number]
        sources = [arrays[names[n]] for n in graph.sources(result) if names[n] in arrays]
        if not sources:
            return sample
        is_kept = [
            any(axis >= -each.ndim and each.shape[axis] != 1 for each in sources)
            for axis in range(-ndim, 0)
        ]
        cuts = [
            c if keeps else (1,) * len(c) for c, keeps in zip(blocks.chunks, is_kept, strict=True)
        ]
        meta = da.utils.meta_from_array(sample, ndim)
        own = blocks.map_blocks(_part, number, chunks=tuple(cuts), meta=meta)
        along = [slice(None if keeps else 1) for keeps in is_kept[ndim - result.ndim :]]
        return own[(*[0] * (ndim - result.ndim), *along)]

    if graph.is_single:
        return selected(0, samples)
    return tuple(selected(number, sample) for number, sample in enumerate(samples))


def _part(results: Foreign, number: int) -> object:
    return results[number] if isinstance(results, tuple) else results


def _is_known(array: Shaped) -> bool:
    return not any(map(math.isnan, array.shape))


def _chunked_like(value: Foreign, x: da.Array) -> da.Array:
    """With x's axes and chunks, except that an axis of length 1 stays."""
    if not (_is_known(x) and _is_known(value)):
        return da.asarray(value)
    value = value[(None,) * (x.ndim - value.ndim) + (...,)]
    chunks = tuple((1,) if n == 1 else own for n, own in zip(value.shape, x.chunks, strict=True))
    return _cut(value, chunks)


class _Task:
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


def _mapped(call: Call, arrays: Arrays, **options: object) -> Foreign:
    task = _Task(call.operation.name, submit, call, arrays)
    ndim = max(each.ndim for each in arrays.values())
    # On empty blocks this checks dtypes and parameters now, and compiles nothing.
    # A row's grad may be one number.
    shapes = {name: (1,) if name == "grad" else (0,) * max(ndim, 1) for name in arrays}
    sample = task(*(np.zeros_like(arrays[name]._meta, shape=shapes[name]) for name in arrays))
    meta = da.utils.meta_from_array(sample[0] if isinstance(sample, tuple) else sample, ndim)
    results = da.map_blocks(task, *arrays.values(), meta=meta, **options)
    if not isinstance(sample, tuple):
        return results
    return tuple(results.map_blocks(operator.getitem, n, meta=meta) for n in range(len(sample)))


def _rows(operation: RowOp, call: Call, arrays: Arrays) -> da.Array:
    x = arrays["x"]
    axes, (reduced, dropped, _) = operation.axes(x.ndim, call.options), call.change(x.shape)
    if any(x.numblocks[axis] > 1 for axis in axes):
        # The other axes make room, or a block would grow by the number that it joins.
        room = max(math.prod(x.chunksize), math.prod(x.shape[a] for a in axes)) * x.dtype.itemsize
        joined = {axis: -1 if axis in axes else "auto" for axis in range(x.ndim)}
        x = arrays["x"] = x.rechunk(joined, block_size_limit=room)
    if (grad := arrays.get("grad")) is not None and dropped:
        arrays["grad"] = grad.reshape(with_ones(grad.shape, dropped, x.ndim))
    arrays = {name: _chunked_like(value, x) for name, value in arrays.items()}
    call = call.with_options(axis=axes, keepdims=True)
    if operation.is_backward or not reduced:
        return _mapped(call, arrays, chunks=x.chunks)
    chunks = tuple((1,) if axis in axes else own for axis, own in enumerate(x.chunks))
    return _mapped(call, arrays, chunks=chunks).squeeze(dropped)


def _block_total(call: Call) -> object:
    """In float64, so that the blocks' totals are rounded once, together."""
    x: Foreign = call.named()["x"]
    with np.errstate(all="ignore"):  # a signalling NaN raises a flag
        wide = x.astype(np.float64)
    total = submit(call.with_operands({"x": wide}))[1]
    return total.reshape(with_ones(total.shape, (), x.ndim))


def _sum_totals(totals: Array, axis: Shape, keepdims: bool) -> object:
    with np.errstate(all="ignore"):
        return totals.sum(axis, keepdims=keepdims)


def _parameter_gradient(call: Call, arrays: Arrays, dtype: DType) -> da.Array:
    (position,), x = call.operation.summed, arrays["x"]
    weight = arrays.get(call.operation.operands[position].name)
    summed = tuple(axis for axis in range(x.ndim) if weight is None or weight.shape[axis] == 1)
    chunks = tuple((1,) * len(own) if a in summed else own for a, own in enumerate(x.chunks))
    task, meta = _Task("dweight", _block_total, call, arrays), np.empty((0,) * x.ndim)
    totals = da.map_blocks(task, *arrays.values(), chunks=chunks, meta=meta)
    total = da.reduction(totals, _sum_totals, _sum_totals, summed, keepdims=True, dtype=np.float64)
    rounded = total.map_blocks(converted, dtype, meta=np.empty((0,) * x.ndim, dtype))
    return rounded.reshape(getattr(call.operands[position], "shape", ()))
