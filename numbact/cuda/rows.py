"""Choose a row kernel for a layout, and share the rows out among groups of threads.

Neighbouring threads take whichever of entries and rows are neighbours in memory.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numbact.core.dtypes import Format, Shape
from numbact.core.layout import Axis, by_stride, merged_axes
from numbact.core.row_program import MOST_ROWS_IN_A_PART, Binding, Extent, RowProgram
from numbact.core.views import View
from numbact.cuda.access import VECTOR_BYTES, accesses_of, fits_vectors
from numbact.cuda.driver import BLOCK
from numbact.cuda.groups import BLOCK_BITS, WARP_BITS
from numbact.cuda.indexing import RANK, packed_axes
from numbact.cuda.launches import Launch
from numbact.cuda.row_kernels import Tiling, kernel

# A row of up to so many entries has a warp at most, and a longer one a block.
_LONGEST_FOR_A_WARP = 1024
_FEWEST_ENTRIES_A_THREAD = 4
# Sums of columns have at least so many parts, where each then has a few rows.
_FEWEST_PARTS, _FEWEST_ROWS_IN_A_PART = 1024, 4
# What a thread may keep of a row in registers: of one operand, and of all together. In float64
# the row's statistics leave less room.
_RESIDENT_BYTES, _RESIDENT_BYTES_IN_ALL = 128, {"float32": 256, "float64": 128}
# Four threads read 64 bytes in a row, which is what the memory delivers at once.
_FEWEST_BITS_FOR_VECTORS = 2


def _bits_for(count: int) -> int:
    return max(count - 1, 0).bit_length()


class Arrangement(NamedTuple):
    threads: int
    words: Shape
    parts: int  # the groups of threads that have rows
    tiling: Tiling
    is_uniform: Sequence[bool]  # for each array: whether a tile's entries share one element of it


def _tiling(
    bindings: Sequence[Binding], entries: Sequence[Axis], rows: Sequence[Axis], real: Format
) -> Tiling:
    """For the bindings that are arrays."""
    along = [(n, each) for n, each in enumerate(bindings) if each.port.extent is not Extent.ROW]
    if len(entries) != 1 or not along or math.prod(axis.length for axis in rows) >= 2**31:
        return Tiling()
    ((length, steps),) = entries
    lanes = VECTOR_BYTES // max(min(each.view.dtype.itemsize for _, each in along), 2)
    if length % lanes or not length:
        return Tiling()
    for n, each in along:
        # A column's partial sums are fresh and contiguous, and an operand may be uniform.
        is_exempt = each.port.sums_columns or not (steps[n] or each.port.is_result)
        if not is_exempt and not fits_vectors(each.view, steps[n], [a.strides[n] for a in rows]):
            return Tiling()
    operands = sum(e.port.extent is Extent.ENTRY and not e.port.is_result for _, e in along)
    operands += any(each.port.sums_columns for _, each in along)
    room = min(_RESIDENT_BYTES, _RESIDENT_BYTES_IN_ALL[real.name] >> _bits_for(operands))
    resident = room // (lanes * real.dtype.itemsize)
    return Tiling(lanes, resident if length <= BLOCK * resident * lanes else 0)


def arrangement(
    x: View, axes: Shape, bindings: Sequence[Binding], real: Format
) -> Arrangement | None:
    """None if there are too many axes."""
    shape, lead, arrays = x.shape, x.strides_in(x.ndim), [e for e in bindings if e.port.fmt]
    strides = [(0,) * x.ndim if e.port.sums_columns else e.view.strides_in(x.ndim) for e in arrays]
    order = by_stride(range(len(shape)), lead)
    entries, rows = (
        merged_axes(shape, [*strides, lead], [a for a in order if (a in axes) == is_entry])
        for is_entry in (True, False)
    )
    if max(len(entries), len(rows)) > RANK:
        return None
    length = math.prod(shape[axis] for axis in axes)
    parts = count = math.prod(n for axis, n in enumerate(shape) if axis not in axes)
    if any(each.port.sums_columns for each in bindings):
        turns = min(max(count // _FEWEST_PARTS, _FEWEST_ROWS_IN_A_PART), MOST_ROWS_IN_A_PART)
        parts = -(-count // turns)
    tiling, low, is_uniform = _tiling(arrays, entries, rows, real), 0, [False] * len(arrays)
    if tiling.lanes > 1:
        tiles = length // tiling.lanes
        high = _bits_for(-(-tiles // tiling.resident)) if tiling.resident else BLOCK_BITS
        high = max(high, min(_bits_for(tiles), _FEWEST_BITS_FOR_VECTORS))
        pairs = zip(arrays, entries[0].strides, strict=False)
        is_uniform = [not (step or each.port.is_result) for each, step in pairs]
    elif rows and entries and 0 < abs(rows[0].strides[-1]) < abs(entries[0].strides[-1]):
        low = min(_bits_for(rows[0].length), WARP_BITS)
        high = min(low + _bits_for(length // _FEWEST_ENTRIES_A_THREAD), BLOCK_BITS)
    else:
        high = min(_bits_for(length), WARP_BITS) if length <= _LONGEST_FOR_A_WARP else BLOCK_BITS
    words = [count, parts, length, low, high]
    for own, bits in (rows, tiling.index_bits), (entries, 64):
        without_lead = [axis._replace(strides=axis.strides[:-1]) for axis in own]
        words += packed_axes(without_lead, len(arrays), bits=bits)
    blocks = -(-parts // (BLOCK >> high - low))
    return Arrangement(blocks * BLOCK, tuple(words), parts, tiling, is_uniform)


def launch(
    program: RowProgram, real: Format, found: Arrangement, bindings: Sequence[Binding]
) -> Launch:
    ports, values = zip(*bindings, strict=True)
    spec = kernel(program, ports, accesses_of(values, found.is_uniform), real, found.tiling)
    return Launch(spec, found.threads, found.words, values)
