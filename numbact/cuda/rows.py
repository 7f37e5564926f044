"""Choose a row kernel for a layout, and share the rows out among groups of threads.

Neighbouring threads take whichever of entries and rows are neighbours in memory.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from numbact.core.dtypes import Format, Shape
from numbact.core.layout import Axis, by_stride, merged_axes
from numbact.core.row_program import MOST_ROWS_IN_A_PART, Binding, Extent, RowProgram
from numbact.core.target import Target
from numbact.core.views import View
from numbact.cuda.access import VECTOR_BYTES, accesses_of, fits_vectors, is_contiguous
from numbact.cuda.driver import BLOCK
from numbact.cuda.groups import BLOCK_BITS, WARP_BITS
from numbact.cuda.indexing import RANK, divider, packed_axes
from numbact.cuda.launches import Launch
from numbact.cuda.row_kernels import SIZES, kernel, takes_segments
from numbact.cuda.row_segments import part_names, phases_of
from numbact.cuda.row_sweeps import Tiling

# A row of up to so many entries has a warp at most, and a longer one a block.
_LONGEST_FOR_A_WARP = 1024
_FEWEST_ENTRIES_A_THREAD = 4
# Sums of columns have at least so many parts, where each then has a few rows.
_FEWEST_PARTS, _FEWEST_ROWS_IN_A_PART = 1024, 4
# What a thread may keep of a row in registers: of one operand, and of all together. In float64
# the row's statistics leave less room.
_RESIDENT_BYTES, _RESIDENT_BYTES_IN_ALL = 128, {"float32": 256, "float64": 128}
# A group reads so many neighbours at once, which is at least the 32 bytes that the memory delivers.
_LEAST_ENTRIES_AT_ONCE = 16
# A contiguous row that is not whole vectors stays in registers from this length on.
_SHORTEST_RESIDENT = 128
# A row with edges takes vectors from this length on, where its group has a thread for each edge.
_SHORTEST_WITH_EDGES = 512
# A segment has at least so many entries for each thread, where none is resident.
_ENTRIES_A_THREAD = 32
# Each segment's block merges the parts of all, and has a thread for each.
_MOST_SEGMENTS = BLOCK
# About so many blocks of a row kernel fit a large GPU.
_BLOCKS_AT_ONCE = 512
# Contiguous rows are numbered in 32 bits, with room for a turn past the last.
_MOST_ROWS = 2**30


def _bits_for(count: int) -> int:
    return max(count - 1, 0).bit_length()


class Arrangement(NamedTuple):
    """The threads whose numbers in a block differ only in bits low to high − 1 share a row."""

    row_count: int
    parts: int  # the groups of threads that have rows, for each segment
    length: int
    low: int
    high: int
    segments: int
    segment_length: int
    entries: Sequence[Axis]  # these two have the strides of each array
    rows: Sequence[Axis]
    tiling: Tiling

    @property
    def blocks(self) -> int:
        """For each segment."""
        return -(-self.parts // (BLOCK >> self.high - self.low))


def _tiling(
    bindings: Sequence[Binding], entries: Sequence[Axis], rows: Sequence[Axis], real: Format
) -> Tiling:
    """For the bindings that are arrays. It has as many resident tiles as the registers hold."""
    along = [(n, each) for n, each in enumerate(bindings) if each.port.extent is not Extent.ROW]
    if len(entries) != 1 or not along or math.prod(axis.length for axis in rows) >= _MOST_ROWS:
        return Tiling()
    ((length, steps),) = entries
    # A column's partial sums are fresh and contiguous, and an operand may be uniform.
    varying = [
        (n, e.view) for n, e in along if not e.port.sums_columns and (steps[n] or e.port.is_result)
    ]
    lanes = VECTOR_BYTES // max(min(each.view.dtype.itemsize for _, each in along), 2)
    fits = all(fits_vectors(v, steps[n], [a.strides[n] for a in rows]) for n, v in varying)
    sums_columns, guide = any(each.port.sums_columns for _, each in along), None
    if length % lanes or not (length and fits):
        if length < _SHORTEST_RESIDENT or any(steps[n] != v.dtype.itemsize for n, v in varying):
            return Tiling()
        # A thread's sums need the same columns in every row, and edges would move those.
        if length >= _SHORTEST_WITH_EDGES and not sums_columns:
            guide = _guide(dict(varying), rows)
        lanes = 1 if guide is None else lanes
    operands = sum(e.port.extent is Extent.ENTRY and not e.port.is_result for _, e in along)
    room = _RESIDENT_BYTES_IN_ALL[real.name] >> _bits_for(operands + sums_columns)
    resident = min(room, _RESIDENT_BYTES) // (lanes * real.dtype.itemsize)
    return Tiling(lanes, resident, guide=guide, is_contiguous=True)


def _guide(views: dict[int, View], rows: Sequence[Axis]) -> int | None:
    """The narrowest of these contiguous arrays, if all begin a vector wherever that one does."""
    if not views or not all(
        v.is_aligned and is_contiguous(v, v.dtype.itemsize) for v in views.values()
    ):
        return None
    guide = min(views, key=lambda n: views[n].dtype.itemsize)
    for n, view in views.items():
        ratio = view.dtype.itemsize // views[guide].dtype.itemsize
        drifts = [axis.strides[n] - ratio * axis.strides[guide] for axis in rows]
        if math.gcd(view.address - ratio * views[guide].address, *drifts) % VECTOR_BYTES:
            return None
    return guide


def _most_segments(program: RowProgram, bindings: Sequence[Binding], blocks: int) -> int:
    """`blocks` is their number without segments."""
    if any(own.is_online for own in program.passes):
        return _MOST_SEGMENTS
    if any(own.repeats for own in program.passes):
        # A further run reads the whole row, whose other segments may be written meanwhile.
        views = [[e.view for e in bindings if e.port.is_result == is_out] for is_out in (0, 1)]
        if any(a.address and a.may_overlap(b) for a, b in product(*views)):
            return 1
    # These gain only by filling the GPU. While all blocks run at once, a further run costs no more.
    return max(min(_BLOCKS_AT_ONCE // blocks, _MOST_SEGMENTS), 1) if phases_of(program)[1:] else 1


def arrangement(
    program: RowProgram, x: View, axes: Shape, bindings: Sequence[Binding], real: Format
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
    tiling, low = _tiling(arrays, entries, rows, real), 0
    share = tiling.lanes * tiling.resident or _ENTRIES_A_THREAD
    if tiling.is_contiguous:
        fewest = min(
            _bits_for(length // tiling.lanes), _bits_for(_LEAST_ENTRIES_AT_ONCE // tiling.lanes)
        )
        high = min(max(_bits_for(-(-length // share)), fewest), BLOCK_BITS)
    elif rows and entries and 0 < abs(rows[0].strides[-1]) < abs(entries[0].strides[-1]):
        low = min(_bits_for(rows[0].length), WARP_BITS)
        high = min(low + _bits_for(length // _FEWEST_ENTRIES_A_THREAD), BLOCK_BITS)
    else:
        high = min(_bits_for(length), WARP_BITS) if length <= _LONGEST_FOR_A_WARP else BLOCK_BITS
    found = Arrangement(count, parts, length, low, high, 1, length, entries, rows, tiling)

    threads = 1 << high - low
    most = min(_most_segments(program, arrays, found.blocks), 4 * threads)
    if (segments := min(-(-length // (share * threads)), most)) > 1:
        step = (min(threads, 1 << WARP_BITS) if tiling.is_contiguous else threads) * tiling.lanes
        each = -(-length // (segments * step)) * step
        found = found._replace(segments=-(-length // each), segment_length=each)
    repeats_whole_rows = found.segments > 1 and any(own.repeats for own in program.passes)
    if found.segment_length > share * threads or repeats_whole_rows:
        return found._replace(tiling=tiling._replace(resident=0))
    return found._replace(tiling=_size_class(found))


def _size_class(found: Arrangement) -> Tiling:
    """Rows that fill over half of a group's resident tiles have a kernel for that size of group."""
    tiling, step = found.tiling, found.tiling.lanes << found.high
    if not 0 < tiling.resident * step < 2 * found.segment_length or len(found.rows) > 1:
        return tiling
    shortest = found.length - (found.segments - 1) * found.segment_length
    filled = max(shortest - (0 if tiling.guide is None else tiling.lanes - 1), 0) // step
    # Each value is a kernel to compile. A program meets fewer lengths of long rows than of short.
    certain = filled - filled % max(tiling.resident // (2 if found.segments == 1 else 8), 1)
    return tiling._replace(certain=certain, group_bits=found.high, row_rank=1)


def launches(
    target: Target,
    program: RowProgram,
    real: Format,
    found: Arrangement,
    bindings: Sequence[Binding],
) -> Iterator[Launch]:
    if found.segments == 1:
        yield _launch(program, real, found, bindings, None)
        return
    parts = target.empty((found.row_count, found.segments, len(part_names(program))), real.dtype)
    for phase in (phases := phases_of(program)):
        shared_out = found if phase == phases[-1] else found._replace(parts=found.row_count)
        own = _launch(program, real, shared_out, bindings, phase)
        yield own._replace(operands=[*own.operands, parts])


def _launch(
    program: RowProgram,
    real: Format,
    found: Arrangement,
    bindings: Sequence[Binding],
    phase: int | None,
) -> Launch:
    ports, values = zip(*bindings, strict=True)
    arrays, tiling = [port for port in ports if port.fmt], found.tiling
    steps = found.entries[0].strides if tiling.is_contiguous else [1] * len(arrays)
    is_uniform = [not (step or port.is_result) for port, step in zip(arrays, steps, strict=False)]
    blocks_a_row = found.segments if takes_segments(program, ports, phase) else 1
    words = [getattr(found, name) for name in SIZES]
    words += divider(blocks_a_row, 32) if blocks_a_row > 1 else (0, 0)
    for own, *form in (found.rows, tiling.row_rank, tiling.index_bits), (found.entries, RANK, 64):
        without_lead = [axis._replace(strides=axis.strides[:-1]) for axis in own]
        words += packed_axes(without_lead, len(arrays), *form)
    spec = kernel(program, ports, accesses_of(values, is_uniform), real, tiling, phase)
    return Launch(spec, found.blocks * blocks_a_row * BLOCK, tuple(words), values)
