"""A row program's arithmetic: sweeps over a tile's entries, and steps over its rows' statistics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import add

from numbact.codegen import vectors
from numbact.codegen.control import Local, do_while, when
from numbact.codegen.memory import Pointer, prefetch
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import I32, Value, as_value, select, type_of
from numbact.core.dtypes import Format
from numbact.core.row_program import Extent, Pass, Port, Reduction, RowProgram, Scope, carried
from numbact.cpu.casts import narrow, widen
from numbact.cpu.rows import tiles
from numbact.cpu.rows.statistics import Statistics
from numbact.cpu.rows.tiles import Form, Mask, Place, Tile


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
        self._program, self._form, self._kind = program, form, type_of(real.dtype)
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
        # With only 16 registers, one loop for the formulas and the sums would spill the sums.
        is_split = stored and vector_bytes() < 64
        loops = [(stored, {}), ([], own.reductions)] if is_split else [(stored, own.reductions)]
        for row, start, stop in tiles.runs(tile, self._form, own.has_tails, has_sums=True):
            known, just_stored = self._known(tile, row), list[str]()
            for to_store, reductions in loops:
                for entry, mask in tiles.steps_of_run(tile, self._form, row, start, stop):
                    at, takes_part = self._scope(tile, row, entry, mask, known, just_stored)
                    for name, reduction in reductions.items():
                        runs[name].set(reduction.step(runs[name].get(), at, takes_part))
                    for name in to_store:
                        self._store(tile.places[name], row, entry, getattr(at, name), mask)
                just_stored = to_store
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

        for row, entry, mask in tiles.steps_by_lines(tile, self._form, own.has_tails):
            known = self.statistics.of_rows(row, lanes, mask)
            at, takes_part = self._scope(tile, row, entry, mask, known)
            for name, reduction in own.reductions.items():
                run = f"{name}_run" if reduction.is_sum else name
                place = self.statistics.array(run, self._kind) + row
                vectors.store(place, reduction.step(known[run], at, takes_part), lanes)
            for name in stored:
                self._store(tile.places[name], row, entry, getattr(at, name), mask)
        self.statistics.update(tile.rows, carry)

    def write(self, tile: Tile) -> None:
        """The results for each entry, and this tile's terms of those for each column."""
        for row, entry, mask, known in self._steps(tile) if self._results else ():
            at, takes_part = self._scope(tile, row, entry, mask, known)
            # All are computed before any is stored, as one may overwrite an operand.
            values = [getattr(at, port.name) for port in self._results]
            for port, value in zip(self._results, values, strict=True):
                place = tile.places[port.name]
                if port.extent is Extent.COLUMN:
                    term = value if takes_part is None else select(takes_part, value, 0)
                    self._add_to_column(place.at(0, entry), term, mask)
                    continue
                if "where" in self._readable:
                    value = select(at.where != 0, value, self._program.masked)
                self._store(place, row, entry, value, mask)

    def _steps(self, tile: Tile) -> Iterator[tuple[Value, Value, Mask, Mapping[str, Value]]]:
        """(the row, the entry, the mask, the statistics) of each vector of results."""
        form, has_tails = self._form, self._program.has_tails
        if form.is_wide:
            for row, entry, mask in tiles.steps_by_lines(tile, form, has_tails):
                yield row, entry, mask, self.statistics.of_rows(row, form.lanes, mask)
            return
        for row, start, stop in tiles.runs(tile, form, has_tails, has_sums=False):
            known = self._known(tile, row)
            for entry, mask in tiles.steps_of_run(tile, form, row, start, stop):
                yield row, entry, mask, known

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

    def _store(self, place: Place, row: Value, entry: Value, value: Value, mask: Mask) -> None:
        stored = narrow(value, place.fmt)
        vectors.store(self._element(place, row, entry), stored, self._form.lanes, mask)

    def _scope(
        self,
        tile: Tile,
        row: Value,
        entry: Value,
        mask: Mask,
        known: Mapping[str, Value],
        just_stored: Sequence[str] = (),
    ) -> tuple[Scope, Mask]:
        """(what the formulas read at one step, the lanes that take part). This also prefetches."""
        readable = self._readable | dict.fromkeys(just_stored, Extent.ENTRY)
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

        for port in () if just_stored else self._results:
            self._prefetch(tile.places[port.name], row, entry)
        at = Scope(self._program.formulas, read)
        return at, at.where != 0 if "where" in self._readable else mask
