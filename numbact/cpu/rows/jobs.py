"""From the layout of a row program's operands to the launches of its loop."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numbact.codegen.memory import CACHE_LINE
from numbact.core.dtypes import Format, Shape
from numbact.core.layout import Axis
from numbact.core.row_program import Binding, Extent, RowProgram
from numbact.core.views import View
from numbact.cpu.iterator import stored_axes, transfer_function
from numbact.cpu.loop import Arena, Loop
from numbact.cpu.rows import loop
from numbact.cpu.rows.tiling import Tiling, rounded_up, tiling

# The least entries worth a thread of their own.
_GRAIN = 1 << 12
# Keeps two operands of one entry from having the same place in their pages, which stalls loads.
_STAGGER = 6 * CACHE_LINE


class Job(NamedTuple):
    """The operands of its loops are the arrays, and then the segments' parts of the statistics."""

    phases: list[Loop]
    tasks: int
    grain: int
    unit: int  # the entries of a task
    statistics: int  # the elements that the segments need for their parts
    parts: int  # of each sum of columns. Their arrays stand in for those results.


def row_job(
    arena: Arena,
    program: RowProgram,
    real: Format,
    x: View,
    axes: Shape,
    bindings: Sequence[Binding],
) -> Job:
    arrays = [each for each in bindings if each.port.fmt]
    strides = [(x if each.port.sums_columns else each.view).strides_in(x.ndim) for each in arrays]
    cuts = tiling(
        x.shape,
        axes,
        [x.strides_in(x.ndim), *strides],
        real,
        sums_columns=any(each.port.sums_columns for each in arrays),
        repeats=any(each.repeats for each in program.passes),
    )
    routes, scratch, form = list[int](), 0, cuts.form
    for number, binding in enumerate(arrays, 1):
        route, size = _route(arena, cuts, number, binding)
        if program.stored and not (form.is_whole or size) and _is_spare(binding, arrays, real):
            form = form._replace(stores_in_result=True)
        routes += route._replace(scratch_at=scratch)
        scratch += size and rounded_up(size, CACHE_LINE) + _STAGGER
    lines, width = (cuts.tile_entries, cuts.tile_rows)[:: 1 if cuts.form.is_across else -1]
    pitch = rounded_up(width, cuts.form.lanes) * real.dtype.itemsize
    numbers = np.array([each.value for each in bindings if not each.port.fmt], real.dtype)
    layout = loop.Layout(
        phase=loop.ALL_PHASES,
        numbers=arena.address_of(numbers),
        length=cuts.length,
        inner=cuts.inner.length,
        outer_rank=len(cuts.outer_axes),
        tile_rows=cuts.tile_rows,
        tile_entries=cuts.tile_entries,
        inner_groups=-(-cuts.inner.length // cuts.tile_rows),
        groups=cuts.groups,
        groups_per_task=cuts.groups_per_task,
        segments=cuts.segments,
        scratch=scratch + len(loop.stored_names(program, cuts.form)) * lines * pitch,
        stored_at=scratch,
        stored_pitch=pitch,
    )
    function = loop.row_loop(program, tuple(each.port for each in bindings), real, form)
    reducing = [number for number, each in enumerate(program.passes) if each.reductions]
    phases = [*reducing, len(program.passes)] if cuts.segments > 1 else [loop.ALL_PHASES]
    tasks = cuts.parts * cuts.segments
    unit = cuts.groups_per_task * cuts.tile_rows * cuts.length // cuts.segments
    reductions = sum(len(each.reductions) for each in program.passes)
    return Job(
        [Loop(function, arena.words([*layout._replace(phase=n), *routes])) for n in phases],
        tasks,
        -(-_GRAIN // unit),
        unit,
        (cuts.segments > 1) * tasks * reductions * cuts.tile_rows,
        cuts.parts,
    )


def _is_spare(binding: Binding, arrays: Sequence[Binding], real: Format) -> bool:
    """Whether it is a result that can hold a number for each entry, and spoil no operand."""
    port, out = binding.port, binding.view
    if not (port.is_result and port.extent is Extent.ENTRY and port.fmt is real):
        return False
    return not any(out.may_overlap(each.view) for each in arrays if not each.port.is_result)


def _route(
    arena: Arena, cuts: Tiling, number: int, binding: Binding
) -> tuple[loop.Route[int], int]:
    """(the route of the array with this number in `cuts`, the bytes of scratch that it needs)."""
    (_, extent, fmt, is_result), dtype = binding.port, binding.view.dtype
    assert fmt is not None
    entries, (inner,), outer = (
        [Axis(length, (strides[number],)) for length, strides in own]
        for own in (cuts.entry_axes, [cuts.inner], cuts.outer_axes)
    )
    # In the order in which scratch holds them.
    axes, count = {
        Extent.ROW: ([inner, *outer], cuts.tile_rows),
        Extent.COLUMN: (entries, cuts.tile_entries),
        Extent.ENTRY: (
            [inner, *entries, *outer] if cuts.form.is_across else [*entries, inner, *outer],
            cuts.tile_rows * cuts.tile_entries,
        ),
    }[extent]
    is_direct = dtype == fmt.dtype and (axes[0].length == 1 or axes[0].strides == (dtype.itemsize,))
    is_direct &= extent is Extent.ROW or len(entries) == 1
    is_direct |= binding.port.sums_columns
    route = loop.Route(
        0 if is_direct else transfer_function(dtype, fmt, is_result),
        *stored_axes(arena, axes),
        0,
        arena.words(word for length, (stride,) in outer for word in (length, stride)),
        inner.strides[0],
        entries[0].strides[0],
    )
    return route, 0 if is_direct else count * fmt.storage.itemsize
