"""From a checked call to the launches of its loop, worked out once for each layout."""

from functools import lru_cache
from typing import Any

import numpy as np

from numbact.core.definition import RowFunction, RowPass
from numbact.core.dtypes import Array, Format, Shape, format_for
from numbact.core.layout import broadcast_strides, dense_strides, with_ones
from numbact.cpu.launcher import Plan
from numbact.cpu.native import LINE_BYTES
from numbact.cpu.rows import loop, packing
from numbact.cpu.rows.tiling import count_of, padded, tiling
from numbact.cpu.staging import clear_of
from numbact.cpu.thread_count import get_num_threads

# The least entries worth a thread of their own.
_GRAIN = 1 << 12
# Keeps the x and the grad of one entry from sharing a place in a page, which stalls loads.
_STAGGER = 96


class Job:
    def __init__(
        self,
        row_pass: RowPass,
        sign: float,
        dtypes: tuple[np.dtype[Any], np.dtype[Any]],
        is_masked: bool,
        shape: Shape,
        axes: Shape,
        strides: tuple[Shape, ...],
    ) -> None:
        """`dtypes` are x's and grad's, and `strides` those of x, grad, the mask and the result."""
        (dtype, grad_dtype), fmt = dtypes, format_for(dtypes[0])
        real = fmt.computing
        cuts = tiling(shape, axes, strides, real.dtype.itemsize)
        lanes = padded(cuts.width if cuts.is_across else cuts.lines)
        tile_size = cuts.lines * padded(cuts.width) + _STAGGER
        self._tasks, self._unit = cuts.groups * cuts.segments, cuts.lines * cuts.width
        self._unit *= cuts.pieces // cuts.segments
        self._grain = -(-_GRAIN // self._unit)
        self._loop = loop.row_loop(row_pass.for_data(fmt), real, cuts.is_across)
        self._partials = (cuts.segments > 1) * self._tasks * loop.PARTIAL_WORDS * lanes * 8
        self._slot = loop.slot_bytes(1 + row_pass.takes_grad, tile_size, lanes, real.dtype.itemsize)
        self._launches: dict[int, tuple[list[Plan], int]] = {}

        size = real.dtype.itemsize
        # A packed record's field has lines that are not a whole number of elements apart.
        is_dense = [
            step == size and not any(each % size for each in own_strides)
            for step, own_strides in zip(cuts.inner.strides, strides, strict=True)
        ]
        is_plain = dtype == real.dtype and sign == 1 and not is_masked and cuts.suits_direct_use
        is_direct = is_plain and is_dense[loop.X] and (row_pass.reduces or is_dense[loop.OUT])
        is_grad_direct = is_direct and grad_dtype == real.dtype and is_dense[loop.GRAD]

        layout = self._layout = [0] * (loop.TABLES + 4)
        layout[loop.SIGN], layout[loop.SLOT_BYTES] = int(sign), self._slot
        layout[loop.TILE_SIZE], layout[loop.LANES] = tile_size, lanes
        layout[loop.LINES], layout[loop.ALL_LINES] = cuts.lines, count_of(cuts.line_axes)
        layout[loop.WIDTH], layout[loop.LENGTH] = cuts.width, cuts.inner.length
        layout[loop.PIECES], layout[loop.SEGMENTS] = cuts.pieces, cuts.segments
        layout[loop.TRANSFERS : loop.TABLES] = (
            not is_direct and packing.packer(dtype, real),
            row_pass.takes_grad and not is_grad_direct and packing.packer(grad_dtype, real),
            is_masked and packing.masked_filler(real),
            (row_pass.reduces or not is_direct) and packing.unpacker(fmt),
        )
        for operand, size in enumerate(
            (dtype.itemsize, grad_dtype.itemsize, 1, fmt.dtype.itemsize)
        ):
            layout[loop.TABLES + operand] = len(layout)
            layout += packing.table_of(cuts, operand, size)

    def _prepare(self, slots: int) -> tuple[list[Plan], int]:
        """(a plan for each phase, the bytes of the workspace)."""
        first_slot, plans = slots * LINE_BYTES + self._partials, []
        for phase in (loop.MAXIMA, loop.SUMS, loop.RESULTS) if self._partials else (loop.ALL,):
            layout = np.array(self._layout, np.int64)
            layout[[loop.PHASE, loop.SLOTS, loop.FIRST_SLOT]] = phase, slots, first_slot
            plans.append(Plan(self._loop, layout, self._grain, arrays=5, unit=self._unit))
        self._launches[slots] = plans, LINE_BYTES + first_slot + slots * self._slot
        return self._launches[slots]

    def run(self, out: Array, grad: Array, x: Array, mask: Array) -> None:
        """The arrays have the layouts that the job was made for. Absent ones are ignored."""
        most = self._tasks // self._grain
        slots = 1 if most < 2 else min(most, get_num_threads())
        plans, size = self._launches.get(slots) or self._prepare(slots)
        workspace = np.empty(size, np.uint8)
        if slots > 1:
            workspace[: slots * LINE_BYTES] = 0
        for plan in plans:
            (plan.run if slots > 1 else plan.run_alone)(self._tasks, x, grad, mask, out, workspace)


_job = lru_cache(128)(Job)


@lru_cache(128)
def dense_job(
    function: RowFunction,
    grad_like: tuple[Shape, np.dtype[Any]] | None,
    shape: Shape,
    dtype: np.dtype[Any],
    axis: int,
) -> tuple[Job, Shape] | None:
    """(the job, its result's shape) for C-contiguous arrays, or None if there is more to check."""
    fmt, ndim = format_for(dtype), len(shape)
    if dtype != fmt.dtype or not all(shape) or not -ndim <= axis < ndim:
        return None
    axes = (axis % ndim,) * function.forward.reduces
    reduced = tuple(length for each, length in enumerate(shape) if each not in axes)
    if not reduced or grad_like not in (None, (reduced, dtype)):
        return None
    full = dense_strides(shape, dtype.itemsize)
    few = with_ones(dense_strides(reduced, dtype.itemsize), axes, ndim, 0)
    row_pass, strides = function.forward, (full, full, full, few)
    if grad_like:
        row_pass, strides, reduced = function.backward, (full, few, full, full), shape
    return Job(
        row_pass, function.sign, (dtype, dtype), False, shape, (axis % ndim,), strides
    ), reduced


def run(
    row_pass: RowPass,
    sign: float,
    fmt: Format,
    axes: Shape,
    out: Array,
    grad: Array | None,
    x: Array,
    mask: Array | None,
) -> None:
    """`out` has x's axes. `grad` and `mask` broadcast to x."""
    if x.size == 0:
        out[...] = -np.inf  # only a sum of nothing has a result
        return
    x = clear_of(x, out)
    grad, flags = (x if each is None else clear_of(each, out) for each in (grad, mask))
    strides = tuple(broadcast_strides(a.shape, a.strides, x.ndim) for a in (x, grad, flags, out))
    job = _job(row_pass, sign, (x.dtype, grad.dtype), mask is not None, x.shape, axes, strides)
    job.run(out, grad, x, flags)
