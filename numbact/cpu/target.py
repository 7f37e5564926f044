"""The CPU as a target: it chooses the loops for each piece of work, and writes down the plan."""

from collections.abc import Sequence

import numpy as np

from numbact.core.dtypes import FLOAT64, Format, Shape
from numbact.core.layout import by_stride, dense_strides, merged_axes
from numbact.core.maps import Cost, Map
from numbact.core.operation import Operand, Role
from numbact.core.rows import RowPass
from numbact.core.target import Target
from numbact.core.views import Input, View
from numbact.cpu import plans, sums, tables
from numbact.cpu.iterator import iterated
from numbact.cpu.loop import Arena, Loop
from numbact.cpu.map_loops import Reads, checking_loop, computing_loop
from numbact.cpu.replay import Launch
from numbact.cpu.rows import row_job

# The least bytes of result worth a thread of their own: a few microseconds of work.
_GRAIN_BYTES = {Cost.SLIGHT: 1 << 16, Cost.EXPONENTIAL: 1 << 14, Cost.HEAVY: 1 << 14}


class _Inputs:
    """Sorted into the arrays that a loop reads, and the numbers that are its constants."""

    def __init__(self, operands: Sequence[Operand], inputs: Sequence[Input], fmt: Format) -> None:
        self.reads: Reads = tuple(
            operand.read_as(fmt, each.dtype) if isinstance(each, View) else None
            for operand, each in zip(operands, inputs, strict=True)
        )
        self.views = [each for each in inputs if isinstance(each, View)]
        self.arrays = [*zip(self.views, filter(None, self.reads), strict=True)]
        self.numbers = [each for each in inputs if not isinstance(each, View)]


class HostTarget(Target):
    def __init__(self, arguments: Sequence[object]) -> None:
        super().__init__(arguments)
        self._arena, self._launches = Arena(), list[Launch[int]]()

    def plan(self, results: Sequence[View]) -> plans.Plan:
        fresh, slots = [view for view, _ in self.fresh], [view.slot for view in results]
        return plans.plan_of(self._arena, fresh, self._launches, slots)

    def _launch(
        self, loop: Loop, views: Sequence[View], steps: int, grain: int, unit: int = 1
    ) -> None:
        places = [*map(self.locate, views)]
        self._launches.append(plans.launch_of(self._arena, loop, places, steps, grain, unit))

    def _with_numbers(self, function: int, given: _Inputs, fmt: Format) -> Loop:
        constants = given.numbers and self._arena.address_of(np.array(given.numbers, fmt.compute))
        return Loop(function, constants or 0)

    def map(
        self, operation: Map, fmt: Format, inputs: Sequence[Input], outs: Sequence[View]
    ) -> None:
        if not (size := outs[0].size):
            return
        self._check_parameters(operation, fmt, inputs)
        given, shape = _Inputs(operation.operands, inputs, fmt), outs[0].shape
        loop = tables.lookup(self._arena, operation, given.reads, given.numbers, fmt)
        loop = loop or self._with_numbers(computing_loop(operation, given.reads, fmt), given, fmt)
        arrays = [*((out, fmt) for out in outs), *given.arrays]
        order = by_stride(range(len(shape)), outs[0].strides)
        loop = iterated(self._arena, loop, arrays, len(outs), shape, order)
        grain = _GRAIN_BYTES[operation.cost] // fmt.dtype.itemsize
        self._launch(loop, [*outs, *given.views], size, grain)

    def _check_parameters(self, operation: Map, fmt: Format, inputs: Sequence[Input]) -> None:
        """Arrays may hold other values when the plan runs again, so each run checks them first."""
        first, real = len(inputs) - len(operation.parameters), fmt.computing
        given = _Inputs(operation.operands[first:], inputs[first:], fmt)
        if not given.views:
            return
        shape = np.broadcast_shapes(*(view.shape for view in given.views))
        order = by_stride(range(len(shape)), given.views[0].strides_in(len(shape)))
        loop = self._with_numbers(
            checking_loop(operation.parameters, given.reads, real), given, fmt
        )
        loop = iterated(self._arena, loop, given.arrays, 0, shape, order)
        grain = _GRAIN_BYTES[Cost.SLIGHT] // real.dtype.itemsize
        self._launch(loop, given.views, int(np.prod(shape)), grain)

    def sum(self, terms: Map, fmt: Format, inputs: Sequence[Input], out: View) -> None:
        x, arena = inputs[terms.positions(Role.DATA)[0]], self._arena
        assert isinstance(x, View)
        if not x.size:
            return
        given, out = _Inputs(terms.operands, inputs, fmt), out.with_axes((), x.ndim)
        reduction, order = sums.reduction_of(x, out.shape)
        listed = View(0, x.shape, dense_strides(x.shape, 8, tuple(order)), FLOAT64.dtype)
        loop = self._with_numbers(computing_loop(terms, given.reads, FLOAT64), given, FLOAT64)
        loop = iterated(arena, loop, [(listed, FLOAT64), *given.arrays], 1, x.shape, order)

        totals = self.empty((reduction.pieces, 2, reduction.places), FLOAT64.dtype)
        summing = sums.Summing(arena.words(reduction), *loop, 1 + len(given.views))
        loop = Loop(sums.summing_loop(), arena.words(summing))
        self._launch(loop, [totals, *given.views], reduction.pieces, 1, x.size // reduction.pieces)

        axes = merged_axes(out.shape, [out.strides], order)
        table = arena.words(word for length, (step,) in axes for word in (length, step))
        constants = arena.words(sums.Combining(summing.reduction, len(axes), table))
        loop = Loop(sums.combining_loop(fmt), constants)
        self._launch(loop, [out, totals], reduction.places, sums.SHORTEST_PIECE)

    def rows(
        self,
        row_pass: RowPass,
        sign: float,
        fmt: Format,
        axes: Shape,
        x: View,
        grad: Input | None,
        mask: View | None,
        out: View,
    ) -> None:
        assert not isinstance(grad, float)  # only parameters become numbers here
        if not x.size:
            return
        job = row_job(self._arena, row_pass, sign, axes, x, grad, mask, out)
        partials = self.empty((job.partials,), FLOAT64.dtype) if job.partials else x
        for loop in job.phases:
            views = [out, x, grad or x, mask or x, partials]
            self._launch(loop, views, job.tasks, job.grain, job.unit)
