"""Dask arrays. A call becomes one task for each block of x, and nothing is computed yet.

Only `out` makes it compute, as it does in NumPy's functions.
"""

from typing import cast

import dask
import dask.array as da
import numpy as np

from numbact.core.broadcasting import BroadcastMap
from numbact.core.call import Call
from numbact.core.composite import CompositeOp
from numbact.core.dtypes import FLOAT64, Array, DType, Format, Shape, converted
from numbact.core.layout import with_ones
from numbact.core.lowering import check_operands
from numbact.core.maps import Halved, Map
from numbact.core.operands import check_real
from numbact.core.operation import Change, Role
from numbact.core.parameters import check_rules
from numbact.dispatch import execute, operand, submit, submit_halves
from numbact.fusion.expression import Expression
from numbact.fusion.graph import Op
from numbact.interop.blocks import (
    Arrays,
    Blocks,
    Part,
    Task,
    chunked_like,
    cut,
    is_known,
    joint,
    with_whole_rows,
)
from numbact.interop.losses import divisor, is_reduced, reduced
from numbact.interop.results import Foreign, as_operands, graph_of


def handle(_: object, call: Call) -> object:
    if isinstance(call.operation, Expression):
        return _fused(call)
    if not call.has_out:
        return _lazily(call)
    lazy = {name: value for name, value in call.named().items() if isinstance(value, da.Array)}
    if not lazy:
        return execute(call)  # which refuses a Dask array as `out`
    return submit(call.with_operands(dask.compute(lazy)[0]))


def _lazily(call: Call) -> object:
    operation, data = call.operation, call.named(Role.DATA)
    arrays = {
        name: operand(name, value)
        for name, value in (data | call.named()).items()
        if isinstance(value, da.Array) or name in data or np.ndim(value)  # type: ignore[arg-type]
    }
    lead, x = next(iter(arrays.items()))
    if isinstance(operation, BroadcastMap):
        x = joint({name: arrays[name] for name in data}, operation.name)
    elif not isinstance(x, da.Array):
        twins = [v for v in arrays.values() if isinstance(v, da.Array) and v.shape == x.shape]
        x = arrays[lead] = cut(x, twins[0].chunks if twins else "auto")
    if isinstance(operation, Halved):
        return submit_halves(operation, call.with_operands({lead: x}))
    for name, value in arrays.items():
        check_real(name, value.dtype, value)
    if is_known(x):
        known = {name: value for name, value in arrays.items() if is_known(value)}
        check_operands(operation, [*map(known.get, call.named())], call.options)
    fmt = operation.format_of([_outline(arrays.get(name)) for name in call.named()])
    _check_parameters(call, arrays, fmt)

    if isinstance(operation, CompositeOp):
        x = with_whole_rows(x, operation.axes(x.ndim, call.options))
    # A number stays one, so that it has no say in the dtype.
    arrays = {n: v for n, v in arrays.items() if v.ndim or isinstance(v, da.Array)}
    blocks = Blocks(call, arrays, x)
    if not is_reduced(call):
        return _results(blocks, fmt)
    return reduced(call.with_operands({lead: x}), _divisor(blocks), da.ma.filled)


def _outline(array: Foreign) -> Array | None:
    """Its dtype and rank, since its lengths may be unknown."""
    return array if array is None else np.empty((0,) * array.ndim, array.dtype)


def _check_parameters(call: Call, arrays: Arrays, fmt: Format) -> None:
    """Those that are numbers are checked now. An array is when its blocks are computed."""
    operands = call.operation.operands
    values = [
        None if each.name in arrays else each.on_host(value)
        for each, value in zip(operands, call.operands, strict=True)
        if each.parameter
    ]
    check_rules(call.operation.parameters, values, fmt)


def _fused(call: Call) -> object:
    """A result that lacks an axis is taken from the first blocks along it."""
    graph, names = graph_of(call := as_operands(call)), [*call.named()]
    if graph.uses(Op.SIZE):
        raise TypeError(f"{graph.name} reads an array's shape, and would get that of a Dask block")
    arrays: Arrays = {
        name: value[(..., *[None] * graph.lacking.get(position, 0).bit_count())]
        for position, (name, value) in enumerate(call.named().items())
        if isinstance(value, da.Array) or (isinstance(value, np.ndarray) and value.ndim)
    }
    ndim = max(each.ndim for each in arrays.values())
    if all(map(is_known, arrays.values())):
        whole = joint(arrays, graph.name)
        arrays = {name: chunked_like(each, whole) for name, each in arrays.items()}
        options = {"chunks": whole.chunks}
    else:
        arrays, options = {name: da.asarray(each) for name, each in arrays.items()}, {}
    task = Task(graph.name, submit, call, arrays)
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
        own = blocks.map_blocks(Part(graph.name, number), chunks=tuple(cuts), meta=meta)
        along = [slice(None if keeps else 1) for keeps in is_kept[ndim - result.ndim :]]
        return own[(*[0] * (ndim - result.ndim), *along)]

    if graph.is_single:
        return selected(0, samples)
    return tuple(selected(number, sample) for number, sample in enumerate(samples))


def _results(blocks: Blocks, fmt: Format) -> object:
    call, shape, operation = blocks.call, blocks.x.shape, blocks.call.operation
    change = Change() if operation.is_backward else call.change(shape)
    own, totals = blocks.map(_submit_unsummed), blocks.map(_block_totals)
    results: list[object] = []
    for number in range(operation.outs + len(operation.summed)):
        owner = call.operands[operation.owners.get(number, operation.lead)]
        is_summed = number in operation.owners and np.shape(cast(Foreign, owner)) != shape
        if is_summed or number >= operation.outs:
            results.append(None if owner is None else _total(blocks, totals, number, fmt.dtype))
        else:
            part = blocks.part(own, number, change.reduced, fmt.dtype)
            results.append(part.squeeze(change.dropped) if change.dropped else part)
    return tuple(results) if results[1:] else results[0]


def _submit_unsummed(call: Call) -> object:
    own = call.operation
    return submit(
        call._replace(operation=own.unsummed) if own.summed and isinstance(own, Map) else call
    )


def _block_totals(call: Call) -> object:
    """In float64, so that the blocks' totals are rounded once, together."""
    data: dict[str, Foreign] = call.named(Role.DATA)
    with np.errstate(all="ignore"):  # a signalling NaN raises a flag
        wide = {name: operand(name, each).astype(np.float64) for name, each in data.items()}
    results = submit(call.with_operands(wide))
    return tuple(each.filled(0) if np.ma.isMaskedArray(each) else each for each in results)


def _sum_totals(totals: Array, axis: Shape, keepdims: bool) -> object:
    with np.errstate(all="ignore"):
        return totals.sum(axis, keepdims=keepdims)


def _total(blocks: Blocks, totals: da.Array, number: int, dtype: DType) -> da.Array:
    """A result that is summed to the shape of an operand."""
    operation, ndim = blocks.call.operation, blocks.x.ndim
    name = operation.operands[operation.owners[number]].name
    lengths = with_ones(getattr(blocks.arrays.get(name), "shape", ()), (), ndim)
    summed = tuple(axis for axis, length in enumerate(lengths) if length == 1)
    parts = blocks.part(totals, number, summed, FLOAT64.dtype)
    total = da.reduction(parts, _sum_totals, _sum_totals, summed, keepdims=True, dtype=np.float64)
    rounded = total.map_blocks(converted, dtype, meta=np.empty((0,) * ndim, dtype))
    return rounded.reshape(np.shape(cast(Foreign, blocks.call.named()[name])))


def _divisor(blocks: Blocks) -> da.Array:
    """Logits without a mask are left out, or all their blocks would wait in memory for it."""
    x = blocks.arrays["x"]
    if is_known(x) and not np.ma.isMaskedArray(x._meta):
        x = da.zeros(x.shape, dtype=bool, chunks=x.chunks)
    counts = blocks.map(divisor, x=x)
    return blocks.part(counts, 0, tuple(range(x.ndim)), FLOAT64.dtype).sum()
