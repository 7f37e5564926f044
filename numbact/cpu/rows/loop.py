"""The loop over tasks. A task is a group of rows, or a segment of their length.

A whole group goes through three phases at once: its maxima, its sums, its results. Segments run
each phase as a launch of its own, and leave partial results for the next phase to combine.
"""

import math
from functools import cache
from typing import Generic, NamedTuple

from numbact.codegen.control import Simd, each, when
from numbact.codegen.memory import CACHE_LINE, Pointer, allocate, call_address, free, on_stack
from numbact.codegen.symbolic import (
    F64,
    I64,
    Real,
    Value,
    as_value,
    maximum,
    minimum,
    select,
    type_of,
)
from numbact.core.dtypes import Format
from numbact.core.rows import RowPass
from numbact.cpu.loop import NO_MEMORY, OK, Word, compile_loop
from numbact.cpu.rows.packing import Place, stream_of
from numbact.cpu.rows.sweeps import MOST_SUMS, Across, Along, Lanes, Lines, Stream, Tile
from numbact.cpu.rows.tiling import PAD
from numbact.maths.primitives import ZERO, larger

ALL, MAXIMA, SUMS, RESULTS = range(4)
# The order of the operands in the layout's lists.
_X, _GRAD, _MASK, _OUT = range(4)
# The float64 of a segment's partial result, for each row: the maximum and the sums.
PARTIAL_WORDS = 1 + MOST_SUMS


class Layout(NamedTuple, Generic[Word]):
    """The loop's constants. `Tiling` explains most of them."""

    phase: Word
    sign: Word
    tile_size: Word  # in elements
    lanes: Word
    lines: Word
    all_lines: Word
    width: Word
    length: Word  # of the inner axis
    pieces: Word
    segments: Word
    # Lists with an entry for each operand. One without a transfer is absent, or used where it lies.
    transfers: Word
    tables: Word


class _Tasks:
    """Emits the work of one thread, which has scratch of its own."""

    def __init__(
        self,
        row_pass: RowPass,
        real: Format,
        is_across: bool,
        pointers: Pointer,
        constants: Pointer,
    ) -> None:
        self.row_pass, self.is_across, self.size = row_pass, is_across, real.dtype.itemsize
        self.layout: Layout[Value] = constants.read(Layout)
        self.arrays, self.partials = [pointers[n] for n in (1, 2, 3, 0)], Pointer(pointers[4], F64)
        self.transfers = [Pointer(self.layout.transfers)[n] for n in range(4)]
        self.tables = [Pointer(self.layout.tables)[n] for n in range(4)]

        # The mask tells LLVM that loops over the lanes have no scalar tail.
        count, tiles = self.layout.lanes & -PAD, (1 + row_pass.takes_grad) * self.layout.tile_size
        elements, total_bytes = tiles + (1 + MOST_SUMS) * count, 2 * MOST_SUMS * 8 * count
        self.memory = allocate(CACHE_LINE + total_bytes + elements * self.size)
        totals = self.memory + (CACHE_LINE - 1) & -CACHE_LINE
        maxima = Pointer(totals + total_bytes, type_of(real.dtype))
        self.lanes = Lanes(count, maxima, maxima + count, Pointer(totals, F64))
        self.x_scratch = maxima + (1 + MOST_SUMS) * count
        self.grad_scratch = self.x_scratch + self.layout.tile_size
        self.sweeps = (Across if is_across else Along)(row_pass, real, self.lanes)

    def place_of(self, group: Value, piece: Value) -> Place:
        layout, (block, span) = self.layout, (piece, group) if self.is_across else (group, piece)
        first, spans = block * layout.lines, (layout.length + layout.width - 1) // layout.width
        start = span % spans * layout.width
        width = minimum(layout.width, layout.length - start)
        lines = minimum(layout.lines, layout.all_lines - first)
        return Place(first, lines, span // spans, start, width, width + (PAD - 1) & -PAD)

    def transfer(
        self, operand: int, tile: Pointer, place: Place, number: Real = 0, padding: Real = 0
    ) -> None:
        with when(self.transfers[operand] != 0):
            fields, numbers = on_stack(len(place)), on_stack(2, tile.kind)
            fields.write(place)
            numbers.write([number, padding])
            source = self.arrays[operand], self.tables[operand]
            call_address(self.transfers[operand], *source, tile, fields, numbers)

    def stream(self, operand: int, place: Place, is_wanted: Value | bool = True) -> Stream:
        corner, pitch, step = stream_of(self.arrays[operand], self.tables[operand], place)
        return corner, pitch, select(is_wanted, step, 0)

    def lines(self, operand: int, scratch: Pointer, place: Place) -> Lines:
        corner, pitch, _ = self.stream(operand, place)
        # A pitch may be negative, and is a whole number of elements.
        elements = select(pitch < 0, -(-pitch // self.size), pitch // self.size)
        own = Lines(Pointer(corner, scratch.kind), elements)
        return _either(self.transfers[operand] != 0, Lines(scratch, place.pitch), own)

    def fetch(self, place: Place, needs_grad: Value) -> Tile:
        sign = self.layout.sign.to(self.x_scratch.kind, is_signed=True)
        self.transfer(_X, self.x_scratch, place, sign, -math.inf)
        self.transfer(_MASK, self.x_scratch, place, -math.inf)
        grad = x = self.lines(_X, self.x_scratch, place)
        exps = out = self.lines(_OUT, self.x_scratch, place)
        if self.row_pass.takes_grad:
            with when(needs_grad):
                self.transfer(_GRAD, self.grad_scratch, place, sign)
                self.transfer(_MASK, self.grad_scratch, place)
            grad = self.lines(_GRAD, self.grad_scratch, place)
            is_taken = out.first.address == grad.first.address
            exps = _either(is_taken, Lines(self.x_scratch, place.pitch), out)
        width = select(self.transfers[_X] != 0, place.pitch, place.width)
        return Tile(place.lines, width, x, grad, exps, out)

    def ahead(self, group: Value, piece: Value, place: Place) -> list[Stream]:
        """What the next loads and stores will wait for. A sweep's own streams need no help."""
        is_last = piece + 1 == self.layout.pieces
        following = self.place_of(group + is_last.to(I64), select(is_last, 0, piece + 1))
        streams = [self.stream(_X, following)]
        if self.row_pass.takes_grad:
            streams.append(self.stream(_GRAD, following, self.transfers[_GRAD] != 0))
        if not self.row_pass.reduces:
            is_next = (self.transfers[_OUT] != 0) | (not self.row_pass.finishes_exp)
            streams.append(self.stream(_OUT, place, is_next & (self.layout.pieces == 1)))
        return streams

    def start_group(self, group: Value) -> None:
        """Clear the lanes, and combine what the group's segments found in earlier phases."""
        lanes, layout, sums = self.lanes, self.layout, self.row_pass.sums * self.lanes.rows
        for lane in each(0, lanes.rows, simd=self.sweeps.simd):
            lanes.maxima[lane] = -math.inf
        for place in each(0, MOST_SUMS * lanes.rows, simd=self.sweeps.simd):
            lanes.accumulators[place] = 0
        for place in each(
            0, (1 + lanes.is_compensated) * MOST_SUMS * lanes.rows, simd=self.sweeps.simd
        ):
            lanes.totals[place] = 0
        for segment in each(0, select(layout.phase > MAXIMA, layout.segments, 0)):
            partial = self.partial_of(group * layout.segments + segment)
            for lane in each(0, lanes.rows, simd=Simd(self.sweeps.width)):
                lanes.maxima[lane] = larger(partial[lane].to(lanes.maxima.kind), lanes.maxima[lane])
            count = select(layout.phase == RESULTS, sums, 0)
            for place in each(0, count, simd=Simd(self.sweeps.width)):
                lanes.add(place, partial[lanes.rows + place])

    def partial_of(self, task: Value) -> Pointer:
        return self.partials + task * PARTIAL_WORDS * self.lanes.rows

    def record(self, task: Value) -> None:
        lanes, partial, phase = self.lanes, self.partial_of(task), self.layout.phase
        for lane in each(0, select(phase == MAXIMA, lanes.rows, 0)):
            partial[lane] = lanes.maxima[lane]
        count = select(phase == SUMS, self.row_pass.sums * lanes.rows, 0)
        for place in each(0, count):
            partial[lanes.rows + place] = lanes.total(place)

    def write_reduced(self, place: Place) -> None:
        one = as_value(1)
        lines, width = (one, place.width) if self.is_across else (place.lines, one)
        for lane in each(0, lines * width, simd=Simd(self.sweeps.width)):
            self.x_scratch[lane] = self.row_pass.finish(ZERO, ZERO, self.lanes.summary(lane))
        self.transfer(_OUT, self.x_scratch, place._replace(lines=lines, width=width, pitch=width))

    def write_results(self, tile: Tile, place: Place) -> None:
        if self.row_pass.finishes_exp:
            # Scratch holds one tile, so the exp terms of a row of several are gone from there.
            is_lost = (self.layout.pieces > 1) & (tile.exps.first.address == self.x_scratch.address)
            with when(is_lost):
                self.sweeps.finish(tile, has_exps=False)
            with when(~is_lost):
                self.sweeps.finish(tile, has_exps=True)
        else:
            self.sweeps.finish(tile, has_exps=False)
        self.transfer(_MASK, self.x_scratch, place, self.row_pass.masked)
        self.transfer(_OUT, self.x_scratch, place)

    def run(self, task: Value) -> None:
        phase, pieces, segments = self.layout.phase, self.layout.pieces, self.layout.segments
        group, segment = task // segments, task % segments
        start, stop = pieces * segment // segments, pieces * (segment + 1) // segments
        self.start_group(group)
        # A group of one tile fetches it once, and goes through every phase in one step.
        is_single = pieces == 1
        last_step = select(phase != ALL, phase, select(is_single, MAXIMA, RESULTS))
        for step in each(maximum(phase, MAXIMA), last_step + 1):
            end = select((step == RESULTS) & self.row_pass.reduces, start + 1, stop)
            for piece in each(start, end):
                place = self.place_of(group, piece)
                tile = self.fetch(place, is_single | (step > MAXIMA))
                with when(step == MAXIMA):
                    self.sweeps.find_maxima(tile)
                with when(is_single | (step == SUMS)):
                    self.sweeps.add_terms(tile, self.ahead(group, piece, place))
                with when(is_single | (step == RESULTS)):
                    with when(piece == start):
                        self.sweeps.summarise()
                    if self.row_pass.reduces:
                        with when(piece == 0):
                            self.write_reduced(place)
                    else:
                        self.write_results(tile, place)
        self.record(task)


def _either(condition: Value, a: Lines, b: Lines) -> Lines:
    first = Pointer(select(condition, a.first.address, b.first.address), a.first.kind)
    return Lines(first, select(condition, a.pitch, b.pitch))


@cache
def row_loop(row_pass: RowPass, real: Format, is_across: bool) -> int:
    def loop(first: Value, end: Value, pointers: Pointer, constants: Pointer) -> Value:
        tasks = _Tasks(row_pass, real, is_across, pointers, constants)
        has_scratch = tasks.memory != 0
        for task in each(first, select(has_scratch, end, first)):
            tasks.run(task)
        free(tasks.memory)
        return select(has_scratch, OK, NO_MEMORY)

    return compile_loop(f"{row_pass.name}_{real.name}_{'across' if is_across else 'along'}", loop)
