"""A row pass's arithmetic on one tile, along the rows or across them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numbact.codegen.control import Local, Simd, each, when
from numbact.codegen.memory import Pointer, prefetch
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import F64, Integer, Value, as_value, minimum
from numbact.core.dtypes import Format
from numbact.core.rows import Accumulators, RowPass
from numbact.cpu.rows.tiling import PAD
from numbact.maths.primitives import add_in_any_order, compensated, larger, two_sum

# So many terms are added in the compute type, before they join a float64 total.
_RUN_ALONG, _RUN_ACROSS = 512, 16
MOST_SUMS = 4

Stream = tuple[Value, Value, Value]  # see `packing.stream_of`


class Lines(NamedTuple):
    """In scratch, or in an operand itself."""

    first: Pointer
    pitch: Value  # in elements

    def at(self, line: Value) -> Pointer:
        return self.first + line * self.pitch


class Tile(NamedTuple):
    """Several of its parts may be the same memory."""

    lines: Value
    width: Value
    x: Lines
    grad: Lines
    exps: Lines  # keeps the exp terms from one sweep to the next
    out: Lines


class Lanes(NamedTuple):
    """What is known of a group's rows. Each array has a number for each row."""

    rows: Value  # a multiple of PAD
    maxima: Pointer
    accumulators: Pointer  # MOST_SUMS arrays: the sums of a run, and later the summary
    totals: Pointer  # in float64: MOST_SUMS arrays of sums, then as many of their rounding errors

    @property
    def is_compensated(self) -> bool:
        """float64 totals have digits to spare for float32 terms."""
        return bool(self.maxima.kind == F64)

    def add(self, place: Value, term: Value) -> None:
        self.totals[place], lost = two_sum(self.totals[place], term)
        if self.is_compensated:
            self.totals[MOST_SUMS * self.rows + place] += lost

    def total(self, place: Value) -> Value:
        if not self.is_compensated:
            return self.totals[place]
        return compensated(self.totals[place], self.totals[MOST_SUMS * self.rows + place])

    def summary(self, lane: Value) -> Accumulators:
        return tuple(self.accumulators[k * self.rows + lane] for k in range(MOST_SUMS))


def _prefetch(streams: Sequence[Stream], line: Value, start: Integer, count: Value) -> None:
    for corner, pitch, step in streams:
        prefetch(corner + line * pitch + start * step, count * step)


class Sweeps(ABC):
    def __init__(self, row_pass: RowPass, real: Format, lanes: Lanes) -> None:
        self.row_pass, self.lanes = row_pass, lanes
        self.width = vector_bytes() // real.dtype.itemsize
        self.simd = Simd(self.width, min(PAD // self.width, 4))

    @abstractmethod
    def find_maxima(self, tile: Tile) -> None: ...

    @abstractmethod
    def add_terms(self, tile: Tile, ahead: Sequence[Stream]) -> None:
        """This also prefetches some streams, because its exponentials hide the wait for them."""

    @abstractmethod
    def _entries(self, tile: Tile) -> Iterator[tuple[Value, Value, Value, Accumulators]]:
        """(line, index in it, the row's maximum, the row's summary), in vectorised loops."""

    def _terms(self, tile: Tile, line: Value, i: Value, row_max: Value) -> Accumulators:
        exp_term = self.row_pass.exp_term(tile.x.at(line)[i], row_max)
        if self.row_pass.finishes_exp:
            tile.exps.at(line)[i] = exp_term
        return self.row_pass.terms(exp_term, tile.grad.at(line)[i])

    def summarise(self) -> None:
        lanes = self.lanes
        for lane in each(0, lanes.rows, simd=self.simd):
            totals = (lanes.total(k * lanes.rows + lane) for k in range(self.row_pass.sums))
            sums = tuple(total.to(lanes.maxima.kind) for total in totals)
            for k, value in enumerate(self.row_pass.summarise(lanes.maxima[lane], sums)):
                lanes.accumulators[k * lanes.rows + lane] = value

    def finish(self, tile: Tile, *, has_exps: bool) -> None:
        """`has_exps` says whether the exp terms are still there, or must be computed again."""
        for line, i, row_max, summary in self._entries(tile):
            entry: Value = (tile.exps if has_exps else tile.x).at(line)[i]
            if self.row_pass.finishes_exp and not has_exps:
                entry = self.row_pass.exp_term(entry, row_max)
            tile.out.at(line)[i] = self.row_pass.finish(entry, tile.grad.at(line)[i], summary)


class Along(Sweeps):
    def _steps(self, start: Integer, count: Value) -> Iterator[Value]:
        """Each step waits for the last one's sums, so four vectors are kept in flight.

        What does not fill four goes a vector at a time, if a padded line can have such a rest.
        """
        bulk = count & -4 * self.width if 4 * self.width > PAD else count
        for i in each(0, bulk, simd=Simd(self.width, 4)):
            yield start + i
        for i in each(bulk, count, simd=Simd(self.width)) if bulk is not count else ():
            yield start + i

    def find_maxima(self, tile: Tile) -> None:
        for row in each(0, tile.lines):
            row_max = Local(self.lanes.maxima[row])
            for i in self._steps(0, tile.width):
                row_max.set(larger(row_max.get(), tile.x.at(row)[i]))
            self.lanes.maxima[row] = row_max.get()

    def add_terms(self, tile: Tile, ahead: Sequence[Stream]) -> None:
        lanes = self.lanes
        for row in each(0, tile.lines):
            row_max = lanes.maxima[row]
            for start in each(0, tile.width, _RUN_ALONG):
                length = minimum(tile.width - start, _RUN_ALONG)
                _prefetch(ahead, row, start, length)
                sums = [Local(as_value(0, row_max.type)) for _ in range(self.row_pass.sums)]
                for i in self._steps(start, length):
                    for total, term in zip(sums, self._terms(tile, row, i, row_max), strict=True):
                        total.set(add_in_any_order(total.get(), term))
                for k, total in enumerate(sums):
                    lanes.add(k * lanes.rows + row, total.get())

    def _entries(self, tile: Tile) -> Iterator[tuple[Value, Value, Value, Accumulators]]:
        for row in each(0, tile.lines):
            row_max, summary = self.lanes.maxima[row], self.lanes.summary(row)
            for i in self._steps(0, tile.width):
                yield row, i, row_max, summary


class Across(Sweeps):
    def find_maxima(self, tile: Tile) -> None:
        for line, i, row_max, _ in self._entries(tile):
            self.lanes.maxima[i] = larger(row_max, tile.x.at(line)[i])

    def add_terms(self, tile: Tile, ahead: Sequence[Stream]) -> None:
        lanes = self.lanes
        for line in each(0, tile.lines):
            _prefetch(ahead, line, 0, tile.width)
            for i in each(0, tile.width, simd=self.simd):
                for k, term in enumerate(self._terms(tile, line, i, lanes.maxima[i])):
                    lanes.accumulators[k * lanes.rows + i] += term
            with when((line == tile.lines - 1) | (line % _RUN_ACROSS == _RUN_ACROSS - 1)):
                simd = Simd(vector_bytes() // 8, 2)
                for place in each(0, self.row_pass.sums * lanes.rows, simd=simd):
                    lanes.add(place, lanes.accumulators[place])
                    lanes.accumulators[place] = 0

    def _entries(self, tile: Tile) -> Iterator[tuple[Value, Value, Value, Accumulators]]:
        for line in each(0, tile.lines):
            for i in each(0, tile.width, simd=self.simd):
                yield line, i, self.lanes.maxima[i], self.lanes.summary(i)
