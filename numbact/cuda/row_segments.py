"""A long row in segments, each with threads of its own, and in phases, each with a launch.

In a phase every segment runs one stage of passes, and stores its part of their reductions. Later
phases merge those parts, and the last writes the results. An online pass shares the stage of the
pass before it, so softmax reads a row twice, and a loss once.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from numbact.codegen.control import Local, do_while, each, when
from numbact.codegen.symbolic import I32, I64, Value, as_value
from numbact.core.dtypes import Format
from numbact.core.row_program import Pass, RowProgram
from numbact.cuda.access import Access, load, store
from numbact.cuda.row_sweeps import Row
from numbact.maths.primitives import at_least

Stage = Sequence[Pass]


def stages_of(program: RowProgram) -> list[Stage]:
    """A pass without reductions is a stage too, but needs no phase."""
    stages: list[Stage] = []
    for own in program.passes:
        if own.is_online and stages and "max_x" in stages[-1][-1].reductions:
            stages[-1] = [*stages[-1], own]
        else:
            stages.append([own])
    return stages


def phases_of(program: RowProgram) -> list[int]:
    """For each phase, the number of its stage. The last one's is past them all."""
    stages = stages_of(program)
    return [*(number for number, stage in enumerate(stages) if stage[0].reductions), len(stages)]


def part_names(program: RowProgram) -> list[tuple[Pass, str]]:
    """What a segment stores, in order."""
    return [(own, name) for own in program.passes for name in own.reductions]


class Segments:
    """Emits a phase for one thread. `address` is that of the parts of the row's first segment."""

    def __init__(self, row: Row, real: Format, address: Value, count: Value) -> None:
        self._row, self._real, self._address, self._count = row, real, address, count
        self._names, self._access = part_names(row.program), Access(real.dtype)

    def _place(self, segment: Value, own: Pass, name: str) -> Value:
        size = self._real.dtype.itemsize
        first = self._address + segment.to(I64) * (len(self._names) * size)
        return first + self._names.index((own, name)) * size

    def _part(self, segment: Value, own: Pass, name: str) -> Value:
        return load(self._place(segment, own, name), self._access, self._real)

    def store_parts(self, stage: Stage, segment: Value, has_row: Value) -> None:
        row = self._row
        for own in stage:
            found = row.swept(own)
            with when(has_row & (row.member == 0)):
                for name, value in found.items():
                    store(self._place(segment, own, name), self._access, value)
            if own is not stage[-1]:
                # A segment that is all −inf must have terms of 0, where such a row has NaN.
                row.put({"max_x": at_least(found["max_x"], float(np.finfo(self._real.dtype).min))})

    def _own_segments(self) -> Iterator[Value]:
        """Those whose parts this thread reads. A contiguous row has a thread for each."""
        row = self._row
        if row.tiling.is_contiguous:
            with when(row.member < self._count.to(I32)):
                yield row.member
        else:
            yield from each(row.member, self._count, row.size)

    def merge(self, stage: Stage) -> None:
        row = self._row
        for own in stage:
            totals = [Local(as_value(r.identity, row.kind)) for r in own.reductions.values()]
            for segment in self._own_segments() if totals else ():
                parts = {name: self._part(segment, own, name) for name in own.reductions}
                if is_online := own is not stage[0]:
                    parts["logit"] = self._part(segment, stage[0], "max_x")
                at = row.scope().with_values(**parts)
                for total, (name, reduction) in zip(totals, own.reductions.items(), strict=True):
                    part = reduction.rebased(at) if is_online and reduction.rebased else parts[name]
                    total.set(reduction.join(total.get(), part))
            row.put(row.joined(own, [total.get() for total in totals]))
            again = row.derive(own)
            if own.repeats:
                self._repeat(own, again)

    def _repeat(self, own: Pass, again: Value | bool) -> None:
        """Blocks cannot wait for each other, so each does further runs on the whole row."""
        row, span = self._row, self._row.span
        row.span = span._replace(first=as_value(0), end=span.length)
        with when(again):
            do_while(partial(row.run, own))
        row.span = span
