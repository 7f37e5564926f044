"""A row program's arithmetic: sweeps over a tile's entries, and steps over its rows' statistics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import add
from typing import NamedTuple

from numbact.codegen import vectors
from numbact.codegen.control import Local, do_while, when
from numbact.codegen.memory import Pointer, on_stack, prefetch
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import I32, Value, as_value, select, type_of
from numbact.core.dtypes import Format
from numbact.core.row_program import RUN, Extent, Pass, Port, Reduction, RowProgram, Scope, carried
from numbact.cpu.casts import narrow, widen
from numbact.cpu.rows import tiles
from numbact.cpu.rows.statistics import Statistics
from numbact.cpu.rows.tiles import Form, Mask, Place, Tile


class _Step(NamedTuple):
    """One vector of entries."""

    row: Value
    entry: Value
    mask: Mask
    at: Scope  # what the formulas read
    takes_part: Mask  # the lanes of the mask that `where` does not leave out


class Sweeper:
    """Runs a program on one group of rows. Its caller says which tiles the group has."""

    def __init__(
        self,
        program: RowProgram,
        ports: Sequence[Port],
        real: Format,
        form: Form,
        numbers: Mapping[str, Value],
    ) -> None:
        self._program, self._form = program, form
        self._real, self._kind = real, type_of(real.dtype)
        self._results = [p for p in ports if p.is_result and p.extent is not Extent.ROW]
        self._readable = {p.name: p.extent for p in ports if p.fmt and not p.is_result}
        self.statistics = Statistics(program, real, numbers)

    def run_pass(self, own: Pass, rows: Value, reduce: Callable[[], None]) -> None:
        """`reduce` calls `sweep` for each tile, or `merge` for what other threads have found."""

        def once() -> Value | bool:
            if not self._form.is_whole:
                self.statistics.update(rows, lambda _: self._identities(own))
            if own.reductions:
                reduce()
            self.statistics.update(rows, own.derive)
            return own.repeats and self.statistics.any(rows, "again")

        do_while(once)

    def _identities(self, own: Pass) -> dict[str, Value]:
        starts = {name: each.identity for name, each in own.reductions.items()}
        # A run begins with what the total lost of the run before.
        starts |= {f"{name}_run": 0.0 for name, each in own.reductions.items() if each.is_sum}
        return {name: as_value(value, self._kind) for name, value in starts.items()}

    def merge(self, name: str, reduction: Reduction, row: Value, part: Value) -> None:
        """Join the result of a part of some rows, from `row` on, to their statistic."""
        places = [self.statistics.array(name, self._kind) + row]
        part = part.splat(lanes := max(part.lanes, 1))
        values: Sequence[Value] = [part]
        if not self._form.is_whole and reduction.is_sum:
            places.append(self.statistics.array(f"{name}_run", self._kind) + row)
            total, lost = (vectors.load(place, lanes) for place in places)
            values = carried(total, lost + part)
        elif not self._form.is_whole:
            values = [reduction.join(vectors.load(places[0], lanes), part)]
        for place, value in zip(places, values, strict=True):
            vectors.store(place, value, lanes)

    def sweep(self, own: Pass, tile: Tile) -> None:
        stored = [name for name in own.stores if name in tile.places]
        (self._sweep_by_lines if self._form.is_wide else self._sweep_by_runs)(own, tile, stored)
        self._readable |= dict.fromkeys(stored, Extent.ENTRY)

    def _sweep_by_runs(self, own: Pass, tile: Tile, stored: list[str]) -> None:
        """The reductions are in registers until their rows end."""
        lanes = self._form.lanes

        def started(value: float) -> Local:
            return Local(as_value(value, self._kind).splat(lanes))

        runs = {name: started(each.identity) for name, each in own.reductions.items()}
        totals = {name: started(0) for name, each in own.reductions.items() if each.is_sum}
        for row, start, stop in tiles.runs(tile, self._form, own.has_tails, is_short=True):
            for step in self._steps_of_run(tile, row, start, stop, own.costly, stored):
                for name, reduction in own.reductions.items():
                    runs[name].set(reduction.step(runs[name].get(), step.at, step.takes_part))
            with when(stop < tile.entries):
                for name, total in totals.items():
                    rounded, lost = carried(total.get(), runs[name].get())
                    total.set(rounded)
                    runs[name].set(lost)
            with when(stop >= tile.entries):
                for name, reduction in own.reductions.items():
                    part = runs[name].get()
                    runs[name].set(reduction.identity)
                    if name in totals:
                        part += totals[name].get()
                        totals[name].set(0)
                    part = part if self._form.is_across else vectors.folded(part, reduction.join)
                    self.merge(name, reduction, row, part)

    def _sweep_by_lines(self, own: Pass, tile: Tile, stored: list[str]) -> None:
        """The reductions stay in the statistics, so that memory is read in its own order."""
        lanes, sums = self._form.lanes, [n for n, each in own.reductions.items() if each.is_sum]

        def carry(at: Scope) -> dict[str, Value]:
            found = {}
            for name in sums:
                run = getattr(at, f"{name}_run")
                found[name], found[f"{name}_run"] = carried(getattr(at, name), run)
            return found

        for step in self._steps_by_lines(tile, own.has_tails, stored):
            for name, reduction in own.reductions.items():
                run = f"{name}_run" if reduction.is_sum else name
                joined = reduction.step(getattr(step.at, run), step.at, step.takes_part)
                vectors.store(self.statistics.array(run, self._kind) + step.row, joined, lanes)
        self.statistics.update(tile.rows, carry)

    def write(self, tile: Tile) -> None:
        """The results for each entry, and this tile's terms of those for each column."""
        for step in self._steps_of_results(tile) if self._results else ():
            # All are computed before any is stored, as one may overwrite an operand.
            values = [getattr(step.at, port.name) for port in self._results]
            for port, value in zip(self._results, values, strict=True):
                place = tile.places[port.name]
                if port.extent is Extent.COLUMN:
                    term = value if step.takes_part is None else select(step.takes_part, value, 0)
                    self._add_to_column(place.at(0, step.entry), term, step.mask)
                    continue
                if "where" in self._readable:
                    value = select(step.at.where != 0, value, self._program.masked)
                self._store(place, step, value)

    def _steps_of_results(self, tile: Tile) -> Iterator[_Step]:
        costly, has_tails = self._program.costly, self._program.has_tails
        if self._form.is_wide:
            yield from self._steps_by_lines(tile, has_tails, [])
            return
        is_short = bool(self._staged(costly))
        for row, start, stop in tiles.runs(tile, self._form, has_tails, is_short=is_short):
            yield from self._steps_of_run(tile, row, start, stop, costly, [])

    def _steps_by_lines(self, tile: Tile, has_tails: bool, stored: list[str]) -> Iterator[_Step]:
        for row, entry, mask in tiles.steps_by_lines(tile, self._form, has_tails):
            known = self.statistics.of_rows(row, self._form.lanes, mask)
            yield (step := self._step(tile, row, entry, mask, known))
            for name in stored:
                self._store(tile.places[name], step, getattr(step.at, name))

    def _staged(self, costly: Sequence[str]) -> list[str]:
        """With only 16 registers, such a formula is faster in a loop of its own."""
        return [name for name in costly if name not in self._readable and vector_bytes() < 64]

    def _steps_of_run(
        self,
        tile: Tile,
        row: Value,
        start: Value,
        stop: Value,
        costly: Sequence[str],
        stored: list[str],
    ) -> Iterator[_Step]:
        known, staged = self._known(tile, row), self._staged(costly)
        buffers = {name: self._buffer(row, start) for name in staged if name not in stored}
        tile = tile._replace(places={**tile.places, **buffers})
        steps = partial(tiles.steps_of_run, tile, self._form, row, start, stop)
        for entry, mask in steps() if staged else ():
            step = self._step(tile, row, entry, mask, known)
            for name in staged:
                # A store under a mask is slow, and a buffer has room for whole vectors.
                own = step._replace(mask=None) if name in buffers else step
                self._store(tile.places[name], own, getattr(step.at, name))
        for entry, mask in steps():
            yield (step := self._step(tile, row, entry, mask, known, staged))
            for name in (name for name in stored if name not in staged):
                self._store(tile.places[name], step, getattr(step.at, name))

    def _buffer(self, row: Value, start: Value) -> Place:
        """Room on the stack for the run that begins there."""
        lanes = self._form.lanes
        first = start * lanes + row if self._form.is_across else start
        size = self._real.dtype.itemsize
        address = on_stack(RUN * lanes, self._kind).address - first * size
        return Place(self._real, address, lanes * size * self._form.is_across)

    def _known(self, tile: Tile, row: Value) -> Mapping[str, Value]:
        if not self._form.is_across:
            return self.statistics.of_row(row)
        lanes = self._form.lanes
        return self.statistics.of_rows(row, lanes, vectors.first_lanes(tile.rows - row, lanes))

    def _add_to_column(self, totals: Pointer, term: Value, mask: Mask) -> None:
        lanes = self._form.lanes
        if self._form.is_across:
            totals[0] += vectors.folded(term, add)
        else:
            vectors.store(totals, vectors.load(totals, lanes, mask) + term, lanes, mask)

    def _element(self, place: Place, row: Value, entry: Value) -> Pointer:
        return place.at(entry, row) if self._form.is_across else place.at(row, entry)

    def _prefetch(self, place: Place, row: Value, entry: Value) -> None:
        if place.ahead is not None:
            address = self._element(place, row, entry).address + place.ahead
            prefetch(address, self._form.lanes * place.fmt.storage.itemsize)

    def _store(self, place: Place, step: _Step, value: Value) -> None:
        element = self._element(place, step.row, step.entry)
        vectors.store(element, narrow(value, place.fmt), self._form.lanes, step.mask)

    def _step(
        self,
        tile: Tile,
        row: Value,
        entry: Value,
        mask: Mask,
        known: Mapping[str, Value],
        staged: Sequence[str] = (),
    ) -> _Step:
        """This also prefetches."""
        readable = self._readable | dict.fromkeys(staged, Extent.ENTRY)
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

        for port in () if staged else self._results:
            self._prefetch(tile.places[port.name], row, entry)
        at = Scope(self._program.formulas, read)
        return _Step(row, entry, mask, at, at.where != 0 if "where" in self._readable else mask)
