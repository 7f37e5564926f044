"""Cut rows into tiles. The cuts depend on the layout alone, never on the number of threads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numbact.codegen.processor import vector_bytes
from numbact.core.dtypes import Format, Shape
from numbact.core.layout import Axis, by_stride, merged_axes
from numbact.core.row_program import MOST_ROWS_IN_A_PART, RUN
from numbact.cpu.rows.tiles import MOST_ROWS, Form, native_lanes

# Bytes of a tile in the compute type: one that stays in the L1 cache, and the largest whole ones.
# Lines across rows are often a power of two apart, so that few of them fit in a cache.
_SMALL_TILE, _LARGEST_ALONG, _LARGEST_ACROSS = 1 << 14, 1 << 19, 1 << 16
# Vectors go across rows that are shorter than this, if there are enough of them to fill the lanes.
_SHORT_ROW, _ENOUGH_ROWS = 16, 12
# Across rows, memory is read in lines of at least this many bytes.
_NARROWEST_LINE = 256
# Where there are few groups of rows, each is cut into segments, to make about this many tasks.
_TASKS, _SHORTEST_SEGMENT = 32, 1 << 15
# Sums of columns are shared among at least so many tasks, where each then has a few rows.
_FEWEST_PARTS, _FEWEST_ROWS_IN_A_PART = 8, 8


class Tiling(NamedTuple):
    """Rows are numbered by an inner axis and outer ones. A group lies along the inner axis."""

    form: Form
    entry_axes: list[Axis]  # innermost first, as are the outer ones
    inner: Axis
    outer_axes: list[Axis]
    tile_rows: int  # those of a group
    tile_entries: int
    groups: int
    groups_per_task: int
    segments: int  # the tasks of a group

    @property
    def length(self) -> int:
        return _count(self.entry_axes)

    @property
    def parts(self) -> int:
        """The sets of groups that tasks take."""
        return -(-self.groups // self.groups_per_task)


def _count(axes: Sequence[Axis]) -> int:
    return math.prod(axis.length for axis in axes)


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _lanes(real: Format, width: int) -> int:
    """Several of the processor's vectors at a time keep its pipeline full, if a line has many.

    Only AVX-512 has the registers for four.
    """
    native = native_lanes(real)
    if width >= 8 * native and vector_bytes() == 64:
        return 4 * native
    return 2 * native if width > native else native


def tiling(
    shape: Shape,
    axes: Shape,
    strides: Sequence[Shape],
    real: Format,
    *,
    sums_columns: bool,
    repeats: bool,
) -> Tiling:
    """`strides` are each array's. The first's give the order in which memory is read."""
    order, unit = by_stride(range(len(shape)), strides[0]), Axis(1, (0,) * len(strides))
    entries = merged_axes(shape, strides, [axis for axis in order if axis in axes]) or [unit]
    rows = merged_axes(shape, strides, [axis for axis in order if axis not in axes]) or [unit]
    # The innermost axis of the rows, unless it is too short to fill a vector.
    inner = rows[0] if rows[0].length >= _ENOUGH_ROWS else max(rows, key=lambda axis: axis.length)
    outer, length = [axis for axis in rows if axis is not inner], _count(entries)
    is_across = inner.length >= _ENOUGH_ROWS and (
        length < _SHORT_ROW or 0 < abs(inner.strides[0]) < abs(entries[0].strides[0])
    )
    size, lanes = real.dtype.itemsize, _lanes(real, inner.length if is_across else length)

    tile_rows = min(max(_SMALL_TILE // (length * size), 1), MOST_ROWS)
    if is_across:
        tile_rows = rounded_up(max(tile_rows, _NARROWEST_LINE // size), lanes)
    elif sums_columns:
        tile_rows = min(tile_rows, MOST_ROWS_IN_A_PART)
    tile_rows, tile_entries = min(tile_rows, inner.length), length
    if not (
        is_whole := tile_rows * length * size <= (_LARGEST_ACROSS if is_across else _LARGEST_ALONG)
    ):
        # Groups of about one size share the work evenly.
        even = rounded_up(math.ceil(inner.length / math.ceil(inner.length / MOST_ROWS)), lanes)
        tile_rows = min(even, inner.length) if is_across else 1
        tile_entries = rounded_up(_SMALL_TILE // (tile_rows * size), RUN if is_across else lanes)

    groups, per_task, segments = _count(outer) * -(-inner.length // tile_rows), 1, 1
    if sums_columns:
        share = max(_count(rows) // _FEWEST_PARTS, _FEWEST_ROWS_IN_A_PART)
        per_task = max(min(share, MOST_ROWS_IN_A_PART) // tile_rows, 1)
    elif not is_whole and not repeats:
        segments = min(_TASKS // groups, tile_rows * length // _SHORTEST_SEGMENT)
        # Each segment reads what all the others found.
        segments = max(min(segments, math.isqrt(length // 64)), 1)
    is_wide = is_across and not is_whole and tile_rows * size * RUN >= _SMALL_TILE
    form = Form(is_across, lanes, is_whole, is_wide)
    return Tiling(form, entries, inner, outer, tile_rows, tile_entries, groups, per_task, segments)
