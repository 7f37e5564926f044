"""Cut rows into tiles. The cuts depend on the layout alone, never on the number of threads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numbact.core.dtypes import Shape
from numbact.core.layout import Axis, by_stride, merged_axes

# Lines are padded to a multiple of this, so that no loop has a scalar tail.
PAD = 32
# Bytes of a tile: one that stays in the L1 cache, and the largest that spares a second exponential.
_SMALL_TILE, _LARGE_TILE = 1 << 13, 1 << 18
# Shorter rows are turned to lie across a tile, if there are enough of them to fill the lanes.
_SHORT_ROW, _ENOUGH_ROWS = 64, 12
_NARROWEST_BYTES, _WIDEST_BYTES = 512, 1024
# Lines of rows too long for one tile. Memory is read fastest in whole pages.
_STREAMING_BYTES = 4096
# A tail is worth a copy if it is longer than this part of its line.
_SCALAR_COST = 64
# Where there are few groups of rows, each is cut into segments, to make about this many tasks.
_TASKS, _SHORTEST_SEGMENT = 32, 1 << 15


class Tiling(NamedTuple):
    is_across: bool
    inner: Axis  # runs along a line
    line_axes: list[Axis]  # number the lines
    outer_axes: list[Axis]  # number the runs of the inner axis
    lines: int  # of a tile
    width: int
    groups: int  # of rows, each as many as a tile has
    pieces: int  # the tiles of a group
    segments: int  # the tasks of a group

    @property
    def suits_direct_use(self) -> bool:
        """Whether doing without scratch costs no scalar tails, and no clashes in the cache."""
        has_tails = self.inner.length % PAD * _SCALAR_COST > self.width
        return (
            len(self.line_axes) < 2 and not has_tails and not (self.is_across and self.lines > PAD)
        )


def count_of(axes: Sequence[Axis]) -> int:
    return math.prod(axis.length for axis in axes)


def padded(count: int) -> int:
    return -(-count // PAD) * PAD


def _even_part(length: int, most: int) -> int:
    """The size of the fewest equal parts."""
    return -(-length // -(-length // most))


def tiling(shape: Shape, axes: Shape, strides: Sequence[Shape], itemsize: int) -> Tiling:
    """`strides` are each operand's, x's first. `itemsize` is that of the compute type."""
    order, unit = by_stride(range(len(shape)), strides[0]), Axis(1, (0,) * len(strides))
    entries = merged_axes(shape, strides, [axis for axis in order if axis in axes])
    rows = merged_axes(shape, strides, [axis for axis in order if axis not in axes])
    along, across = (_vector_axis(each) if each else unit for each in (entries, rows))
    is_across = across.length >= _ENOUGH_ROWS and (
        along.length < _SHORT_ROW or 0 < abs(across.strides[0]) < abs(along.strides[0])
    )
    inner, row_pass, line_axes = (across, rows, entries) if is_across else (along, entries, rows)
    outer_axes, count = [axis for axis in row_pass if axis is not inner], count_of(line_axes)

    if not is_across:
        most = _LARGE_TILE if inner.length * itemsize <= 2 * _LARGE_TILE else _SMALL_TILE * 2
        width = inner.length if most == _LARGE_TILE else most // itemsize
        lines = max(_SMALL_TILE // (padded(width) * itemsize), 1)
    elif count * min(padded(inner.length) * itemsize, _WIDEST_BYTES) <= _LARGE_TILE // 4:
        line_bytes = min(max(2 * _SMALL_TILE // count, _NARROWEST_BYTES), _WIDEST_BYTES)
        width, lines = line_bytes // itemsize // PAD * PAD, count
    else:
        width = min(_STREAMING_BYTES // itemsize, padded(inner.length))
        lines = max(2 * _SMALL_TILE // (width * itemsize), 16)
    lines, width = min(lines, count), min(padded(_even_part(inner.length, width)), inner.length)

    blocks, spans = -(-count // lines), count_of(outer_axes) * -(-inner.length // width)
    groups, pieces = (spans, blocks) if is_across else (blocks, spans)
    segments = min(_TASKS // groups, pieces, pieces * lines * width // _SHORTEST_SEGMENT)
    # Each segment reads what all the others found.
    segments = min(segments, math.isqrt(count // 128)) if is_across else segments
    return Tiling(
        is_across, inner, line_axes, outer_axes, lines, width, groups, pieces, max(segments, 1)
    )


def _vector_axis(axes: list[Axis]) -> Axis:
    """The innermost, unless it is too short to fill a vector."""
    return axes[0] if axes[0].length >= _ENOUGH_ROWS else max(axes, key=lambda axis: axis.length)
