"""The CPU as a target: it chooses the loops for each piece of work, and writes down the plan."""

import math
from collections.abc import Sequence

import numpy as np

from numbact.core.dtypes import FLOAT64, Format, Shape, own_format
from numbact.core.layout import by_stride, dense_strides
from numbact.core.maps import Cost, Map
from numbact.core.operation import Operand, Role
from numbact.core.row_program import Binding, RowProgram
from numbact.core.target import COPY, Target
from numbact.core.views import Input, Results, View
from numbact.cpu import plans, sums, tables
from numbact.cpu.iterator import axes_of, is_uniform_along_rows, iterated, stored_axes
from numbact.cpu.loop import Arena, Loop
from numbact.cpu.map_loops import Reads, checking_loop, computing_loop, term_formats
from numbact.cpu.replay import Launch
from numbact.cpu.rows import row_job

# The least bytes of result worth a thread of their own: a few microseconds of work.
_GRAIN_BYTES = {
    Cost.SLIGHT: 1 << 16,
    Cost.EXPONENTIAL: 1 << 14,
    Cost.HEAVY: 1 << 14,
    Cost.COMPOUND: 1 << 12,
}


class _Inputs:
    """Sorted into the arrays that a loop reads, and the numbers that are its constants."""

    def __init__(
        self, operands: Sequence[Operand], inputs: Sequence[Input], fmt: Format, uniform: Shape = ()
    ) -> None:
        self.reads: Reads = tuple(
            operand.read_as(fmt, each.dtype) if isinstance(each, View) else None
            for operand, each in zip(operands, inputs, strict=True)
        )
        self.views = [each for each in inputs if isinstance(each, View)]
        self.arrays = [
            (each, None if operand.role is Role.UNIFORM or n in uniform else own)
            for n, (operand, each, own) in enumerate(zip(operands, inputs, self.reads, strict=True))
            if isinstance(each, View)
        ]
        self.numbers = [each for each in inputs if not isinstance(each, View)]


class HostTarget(Target):
    def __init__(self, arguments: Sequence[object]) -> None:
        super().__init__(arguments)
        self._arena, self._launches = Arena(), list[Launch[int]]()

    def plan(self, results: Results) -> plans.Plan:
        return plans.plan_of(self._arena, [view for view, _ in self.fresh], self._launches, results)

    def launch(
        self, loop: Loop, views: Sequence[View], steps: int, grain: int, unit: int = 1
    ) -> None:
        places = [*map(self.locate, views)]
        self._launches.append(plans.launch_of(self._arena, loop, places, steps, grain, unit))

    def _with_numbers(self, function: int, given: _Inputs, fmt: Format) -> Loop:
        constants = given.numbers and self._arena.address_of(np.array(given.numbers, fmt.compute))
        return Loop(function, constants or 0)

    def require(self, test: Map, fmt: Format, inputs: Sequence[Input]) -> None:
        """Arrays may hold other values when the plan runs again, so each run checks them."""
        given, real = _Inputs(test.operands, inputs, fmt), fmt.computing
        if not given.views or 0 in (shape := np.broadcast_shapes(*(v.shape for v in given.views))):
            return
        order = by_stride(range(len(shape)), given.views[0].strides_in(len(shape)))
        loop = self._with_numbers(checking_loop(test, given.reads, real), given, fmt)
        loop = iterated(self._arena, loop, given.arrays, 0, shape, order)
        grain = _GRAIN_BYTES[Cost.SLIGHT] // real.dtype.itemsize
        self.launch(loop, given.views, math.prod(shape), grain)

    def map(
        self,
        operation: Map,
        fmt: Format,
        inputs: Sequence[Input],
        outs: Sequence[View],
        sums: Sequence[View] = (),
        domain: View | None = None,
    ) -> None:
        domain = domain if domain and sums else outs[0]
        if not domain.size:
            for total in sums:
                self.map(COPY, own_format(total.dtype), [0.0], [total])
            return
        shape, order = domain.shape, by_stride(range(domain.ndim), domain.strides)
        uniform = tuple(
            n
            for n, (operand, each) in enumerate(zip(operation.operands, inputs, strict=True))
            if operand.role is Role.PARAMETER
            and isinstance(each, View)
            and is_uniform_along_rows(each, operand.read_as(fmt, each.dtype), shape, order)
        )
        given = _Inputs(operation.operands, inputs, fmt, uniform)
        writes = tuple(own_format(out.dtype) for out in outs)
        loop = tables.lookup(self._arena, operation, given.reads, given.numbers, fmt)
        if loop is None:
            function = computing_loop(operation, given.reads, fmt, writes, uniform)
            loop = self._with_numbers(function, given, fmt)
        terms = [
            (View(0, shape, dense_strides(shape, own.dtype.itemsize, order), own.dtype), own)
            for own in term_formats(operation)
        ]
        results = [*zip(outs, writes, strict=True), *terms]
        loop = iterated(self._arena, loop, [*results, *given.arrays], len(results), shape, order)
        if sums:
            self._sum(loop, term_formats(operation), given.views, outs, sums, shape, order)
        else:
            grain = _GRAIN_BYTES[operation.cost] // max(outs[0].dtype.itemsize, 2)
            self.launch(loop, [*outs, *given.views], domain.size, grain)

    def _sum(
        self,
        loop: Loop,
        terms: Sequence[Format],
        inputs: Sequence[View],
        outs: Sequence[View],
        results: Sequence[View],
        shape: Shape,
        order: Shape,
    ) -> None:
        """Run a loop that writes the outs and the terms, and add those up into the results."""
        arena = self._arena
        pieces, copies = sums.pieces_of(shape, order, [v.shape for v in (*inputs, *results)])
        totals, records = list[View](), list[int]()
        for own, out in zip(terms, results, strict=True):
            count, pitch = copies[out.shape], sums.pitch_of(own, out.size)
            totals.append(self.empty((count * pitch + sums.SPARE,), FLOAT64.dtype))
            self.map(COPY, FLOAT64, [0.0], totals[-1:])
            places = View(0, out.shape, dense_strides(out.shape, 8), FLOAT64.dtype)
            axes = stored_axes(arena, axes_of(places, shape, order))
            step = 8 * pitch * (count > 1)
            records += sums.Sum(sums.adder(own), own.dtype.itemsize, step, out.size, *axes)
        views = [*outs, *totals, *inputs]
        summing = sums.Summing(*loop, len(views), len(outs), len(results))
        loop = Loop(sums.summing_loop(), arena.words([*summing, *pieces, *records]))
        self.launch(loop, views, pieces.number, 1, math.prod(shape) // pieces.number)
        for own, out, total in zip(terms, results, totals, strict=True):
            constants = arena.words(
                sums.Combining(copies[out.shape], out.size, sums.pitch_of(own, out.size))
            )
            loop = Loop(sums.combining_loop(own, own_format(out.dtype)), constants)
            self.launch(loop, [out, total], out.size, sums.SHORTEST_PIECE)

    def rows(
        self, program: RowProgram, real: Format, x: View, axes: Shape, bindings: Sequence[Binding]
    ) -> None:
        job = row_job(self._arena, program, real, x, axes, bindings)
        partials = self.with_partial_sums(bindings, real, x, axes, job.parts)
        views = [each.view for each in partials if each.port.fmt]
        views.append(self.empty((job.statistics,), real.dtype) if job.statistics else views[0])
        for loop in job.phases:
            self.launch(loop, views, job.tasks, job.grain, job.unit)
        self.add_up(partials, bindings, real)
