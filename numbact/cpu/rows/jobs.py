"""From the layout of a row function's operands to the launches of its loop."""

from typing import NamedTuple

from numbact.core.dtypes import Shape, format_for
from numbact.core.rows import RowPass
from numbact.core.views import View
from numbact.cpu.loop import Arena, Loop
from numbact.cpu.rows import loop, packing
from numbact.cpu.rows.tiling import count_of, padded, tiling

# The least entries worth a thread of their own.
_GRAIN = 1 << 12
# Keeps the x and the grad of one entry from sharing a place in a page, which stalls loads.
_STAGGER = 96


class Job(NamedTuple):
    phases: list[Loop]  # their operands are out, x, grad, the mask and the partial results
    tasks: int
    grain: int
    unit: int  # the entries of a task
    partials: int  # how many float64 the segments need for their partial results


def row_job(
    arena: Arena,
    row_pass: RowPass,
    sign: float,
    axes: Shape,
    x: View,
    grad: View | None,
    mask: View | None,
    out: View,
) -> Job:
    fmt, views = format_for(x.dtype), (x, grad or x, mask or x, out)
    real, strides = fmt.computing, [view.strides_in(x.ndim) for view in views]
    size = real.dtype.itemsize
    cuts = tiling(x.shape, axes, strides, size)
    # A packed record's field has lines that are not a whole number of elements apart.
    is_x_dense, is_grad_dense, _, is_out_dense = (
        view.dtype == real.dtype and step == size and not any(each % size for each in own)
        for view, step, own in zip(views, cuts.inner.strides, strides, strict=True)
    )
    is_direct = sign == 1 and mask is None and cuts.suits_direct_use and is_x_dense
    is_direct &= row_pass.reduces or is_out_dense
    transfers = (
        0 if is_direct else packing.packer(x.dtype, real),
        0 if grad is None or (is_direct and is_grad_dense) else packing.packer(grad.dtype, real),
        0 if mask is None else packing.masked_filler(real),
        0 if is_direct and not row_pass.reduces else packing.unpacker(fmt),
    )
    tables = [
        arena.words(packing.table_of(cuts, number, view.dtype.itemsize))
        for number, view in enumerate(views)
    ]
    layout = loop.Layout(
        phase=loop.ALL,
        sign=int(sign),
        tile_size=cuts.lines * padded(cuts.width) + _STAGGER,
        lanes=padded(cuts.width if cuts.is_across else cuts.lines),
        lines=cuts.lines,
        all_lines=count_of(cuts.line_axes),
        width=cuts.width,
        length=cuts.inner.length,
        pieces=cuts.pieces,
        segments=cuts.segments,
        transfers=arena.words(transfers),
        tables=arena.words(tables),
    )
    function = loop.row_loop(row_pass, real, cuts.is_across)
    phases = (loop.MAXIMA, loop.SUMS, loop.RESULTS) if cuts.segments > 1 else (loop.ALL,)
    tasks = cuts.groups * cuts.segments
    unit = cuts.lines * cuts.width * (cuts.pieces // cuts.segments)
    return Job(
        [Loop(function, arena.words(layout._replace(phase=phase))) for phase in phases],
        tasks,
        -(-_GRAIN // unit),
        unit,
        (cuts.segments > 1) * tasks * loop.PARTIAL_WORDS * layout.lanes,
    )
