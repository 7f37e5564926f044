"""The steps of a sweep over a tile: what the formulas read at each, and where their values go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from numbact.codegen import vectors
from numbact.codegen.memory import Pointer, on_stack, prefetch
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import I32, Value, type_of
from numbact.core.dtypes import BFLOAT16, BOOLEAN, Format
from numbact.core.row_program import RUN, Extent, Formula, InHalves, Port, Scope
from numbact.cpu.casts import narrow, widen
from numbact.cpu.rows import tiles
from numbact.cpu.rows.statistics import Statistics
from numbact.cpu.rows.tiles import MOST_ROWS, Form, Mask, Place, Position, Run, Tile


class Step(NamedTuple):
    """One vector of entries."""

    row: Value
    entry: Value
    mask: Mask
    at: Scope
    takes_part: Mask  # the lanes of the mask that `where` does not leave out


class Steps:
    """Its loops are told which `costly` formulas their steps read, and which are to be `stored`."""

    def __init__(
        self,
        formulas: Mapping[str, Formula],
        ports: Sequence[Port],
        real: Format,
        form: Form,
        statistics: Statistics,
    ) -> None:
        self._formulas, self._real, self._form, self._statistics = formulas, real, form, statistics
        self.results = [p for p in ports if p.is_result and p.extent is not Extent.ROW]
        # What a tile's places hold: the operands, and then the formulas that have been stored.
        self.readable = {p.name: p.extent for p in ports if p.fmt and not p.is_result}
        data = {p.fmt for p in ports if p.name in self.readable and p.extent is not Extent.ROW}
        self._needs_guard = not data <= {BFLOAT16, BOOLEAN}

    def by_lines(
        self, tile: Tile, has_tails: bool, costly: Sequence[str], stored: Sequence[str] = ()
    ) -> Iterator[Step]:
        def known(row: Value, mask: Mask) -> Mapping[str, Value]:
            return self._statistics.of_rows(row, self._form.lanes, mask)

        def buffer() -> Place:
            return Place(self._real, on_stack(MOST_ROWS, type_of(self._real.dtype)).address)

        for entry in tiles.lines(tile, has_tails):
            positions = partial(tiles.steps_of_line, tile, self._form, entry)
            yield from self._steps(tile, positions, known, buffer, costly, stored)

    def of_run(
        self, tile: Tile, run: Run, costly: Sequence[str], stored: Sequence[str] = ()
    ) -> Iterator[Step]:
        (row, start, _), (is_across, lanes, *_), dtype = run, self._form, self._real.dtype
        if is_across:
            mask = vectors.first_lanes(tile.rows - row, lanes)
            known = self._statistics.of_rows(row, lanes, mask)
        else:
            known = self._statistics.of_row(row)

        def buffer() -> Place:
            first = start * lanes + row if is_across else start
            address = on_stack(RUN * lanes, type_of(dtype)).address - first * dtype.itemsize
            return Place(self._real, address, lanes * dtype.itemsize if is_across else 0)

        positions = partial(tiles.steps_of_run, tile, self._form, *run)
        return self._steps(tile, positions, lambda *_: known, buffer, costly, stored)

    def staged(self, costly: Sequence[str], stored: Sequence[str] = ()) -> list[str]:
        """The formulas that get a loop of their own, which is faster with only 16 registers.

        A run must then be short. Along a line, two loops of equal length are faster still.
        """
        names: list[str] = []
        for name in (name for name in costly if name not in self.readable and vector_bytes() < 64):
            own, may_halve = self._formulas[name], self._form.is_wide and name not in stored
            names += own.first_half if may_halve and isinstance(own, InHalves) else [name]
        return names

    def store(self, place: Place, step: Step, value: Value) -> None:
        stored = narrow(value, place.fmt, needs_guard=self._needs_guard)
        element = self._element(place, step.row, step.entry)
        vectors.store(element, stored, self._form.lanes, step.mask)

    def _steps(
        self,
        tile: Tile,
        positions: Callable[[], Iterator[Position]],
        known: Callable[[Value, Mask], Mapping[str, Value]],
        buffer: Callable[[], Place],
        costly: Sequence[str],
        stored: Sequence[str],
    ) -> Iterator[Step]:
        """Of a run or a line. `buffer` gives room for a formula's value at each of them."""
        staged = self.staged(costly, stored)
        buffers = {name: buffer() for name in staged if name not in stored}
        tile = tile._replace(places={**tile.places, **buffers})
        for row, entry, mask in positions() if staged else ():
            step = self._step(tile, row, entry, mask, known(row, mask))
            for name in staged:
                # A store under a mask is slow, and all but a result has room for whole vectors.
                is_result = name not in buffers and self._form.stores_in_result
                own = step if is_result else step._replace(mask=None)
                self.store(tile.places[name], own, getattr(step.at, name))
        for row, entry, mask in positions():
            yield (step := self._step(tile, row, entry, mask, known(row, mask), staged))
            for name in (name for name in stored if name not in staged):
                self.store(tile.places[name], step, getattr(step.at, name))

    def _step(
        self,
        tile: Tile,
        row: Value,
        entry: Value,
        mask: Mask,
        known: Mapping[str, Value],
        staged: Sequence[str] = (),
    ) -> Step:
        """This also prefetches."""
        readable = self.readable | dict.fromkeys(staged, Extent.ENTRY)
        (is_across, lanes, *_), column = self._form, (tile.first_entry + entry).to(I32)
        known = {**known, "column": column if is_across else vectors.lane_numbers(lanes) + column}

        def read(name: str) -> Value | None:
            if name in known or name not in readable:
                return known.get(name)
            place = tile.places[name]
            if readable[name] is Extent.ENTRY:
                self._prefetch(place, row, entry)
                stored = vectors.load(self._element(place, row, entry), lanes, mask)
            else:
                first = place.at(0, entry)
                stored = first[0] if is_across else vectors.load(first, lanes, mask)
            return widen(stored, place.fmt)

        for port in () if staged else self.results:
            self._prefetch(tile.places[port.name], row, entry)
        at = Scope(self._formulas, read)
        return Step(row, entry, mask, at, at.where != 0 if "where" in self.readable else mask)

    def _element(self, place: Place, row: Value, entry: Value) -> Pointer:
        return place.at(entry, row) if self._form.is_across else place.at(row, entry)

    def _prefetch(self, place: Place, row: Value, entry: Value) -> None:
        if place.ahead is not None:
            address = self._element(place, row, entry).address + place.ahead
            prefetch(address, self._form.lanes * place.fmt.storage.itemsize)
