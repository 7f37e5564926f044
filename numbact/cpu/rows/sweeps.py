"""A row program's arithmetic: sweeps that reduce a tile's entries, and that write its results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import add

from numbact.codegen import vectors
from numbact.codegen.control import Local, do_while, when
from numbact.codegen.memory import Pointer
from numbact.codegen.symbolic import Value, as_value, select, type_of
from numbact.core.dtypes import Format
from numbact.core.row_program import (
    Extent,
    Pass,
    PerRow,
    Port,
    Reduction,
    RowProgram,
    Scope,
    carried,
)
from numbact.cpu.rows import tiles
from numbact.cpu.rows.folding import Folder
from numbact.cpu.rows.statistics import Statistics
from numbact.cpu.rows.steps import Step, Steps
from numbact.cpu.rows.tiles import Form, Mask, Tile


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
        self._native_lanes = tiles.native_lanes(real)
        self.statistics = Statistics(program, real, numbers)
        self._steps = Steps(program.formulas, ports, real, form, self.statistics)

    def run_pass(self, own: Pass, rows: Value, reduce: Callable[[], None]) -> None:
        """`reduce` calls `sweep` for each tile, or `merge` for what other threads have found."""

        def once() -> Value | bool:
            if not self._form.is_whole:
                self.statistics.update(rows, lambda _: self._identities(own))
            if own.reductions:
                self._prepare(own.costly, rows)
                reduce()
            self.statistics.update(rows, own.derive)
            return own.repeats and self.statistics.any(rows, "again")

        do_while(once)

    def _prepare(self, costly: Sequence[str], rows: Value) -> None:
        """Compute the `PerRow` formulas for many rows at once, so that no sweep repeats them."""
        per_row = {n: own for n, own in self._program.formulas.items() if isinstance(own, PerRow)}
        if costly and per_row:
            self.statistics.update(rows, lambda at: {n: own(at) for n, own in per_row.items()})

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
        self._steps.readable |= dict.fromkeys(stored, Extent.ENTRY)

    def _sweep_by_runs(self, own: Pass, tile: Tile, stored: list[str]) -> None:
        """The reductions are in registers until their rows end.

        Along a row, a run is folded to one register before it joins its total. Totals as wide as
        the runs would spill to the stack.
        """
        is_across, lanes, *_ = self._form
        width = lanes if is_across else self._native_lanes
        folder = None if is_across else Folder(own.reductions, self._kind, width, self.merge)

        def started(value: float, lanes: int) -> Local:
            return Local(as_value(value, self._kind).splat(lanes))

        def ended(name: str, reduction: Reduction) -> Value:
            part = vectors.halved(runs[name].get(), reduction.join, width)
            runs[name].set(reduction.identity)
            if name in totals:
                part += totals[name].get()
                totals[name].set(0)
            return part

        runs = {name: started(each.identity, lanes) for name, each in own.reductions.items()}
        totals = {name: started(0, width) for name, each in own.reductions.items() if each.is_sum}
        for row, start, stop in tiles.runs(tile, self._form, own.has_tails, is_short=True):
            for step in self._steps.of_run(tile, (row, start, stop), own.costly, stored):
                for name, reduction in own.reductions.items():
                    runs[name].set(reduction.step(runs[name].get(), step.at, step.takes_part))
            with when(stop < tile.entries):
                for name, total in totals.items():
                    run = vectors.halved(runs[name].get(), add, width)
                    rounded, lost = carried(total.get(), run)
                    total.set(rounded)
                    runs[name].set(vectors.padded(lost, lanes))
            with when(stop >= tile.entries):
                parts = {name: ended(name, each) for name, each in own.reductions.items()}
                if folder:
                    folder.add(row, parts)
                else:
                    for name, reduction in own.reductions.items():
                        self.merge(name, reduction, row, parts[name])
        if folder:
            folder.finish(tile.rows)

    def _sweep_by_lines(self, own: Pass, tile: Tile, stored: list[str]) -> None:
        """The reductions stay in the statistics, so that memory is read in its own order."""
        lanes, sums = self._form.lanes, [n for n, each in own.reductions.items() if each.is_sum]

        def carry(at: Scope) -> dict[str, Value]:
            found = {}
            for name in sums:
                run = getattr(at, f"{name}_run")
                found[name], found[f"{name}_run"] = carried(getattr(at, name), run)
            return found

        for step in self._steps.by_lines(tile, own.has_tails, own.costly, stored):
            for name, reduction in own.reductions.items():
                run = f"{name}_run" if reduction.is_sum else name
                joined = reduction.step(getattr(step.at, run), step.at, step.takes_part)
                vectors.store(self.statistics.array(run, self._kind) + step.row, joined, lanes)
        self.statistics.update(tile.rows, carry)

    def write(self, tile: Tile) -> None:
        """The results for each entry, and this tile's terms of those for each column."""
        for step in self._steps_of_results(tile) if self._steps.results else ():
            # All are computed before any is stored, as one may overwrite an operand.
            values = [getattr(step.at, port.name) for port in self._steps.results]
            for port, value in zip(self._steps.results, values, strict=True):
                place = tile.places[port.name]
                if port.extent is Extent.COLUMN:
                    term = value if step.takes_part is None else select(step.takes_part, value, 0)
                    self._add_to_column(place.at(0, step.entry), term, step.mask)
                    continue
                if "where" in self._steps.readable:
                    value = select(step.at.where != 0, value, self._program.masked)
                self._steps.store(place, step, value)

    def _steps_of_results(self, tile: Tile) -> Iterator[Step]:
        costly, has_tails = self._program.costly, self._program.has_tails
        if self._form.is_wide:
            self._prepare(costly, tile.rows)
            yield from self._steps.by_lines(tile, has_tails, costly)
            return
        is_short = bool(self._steps.staged(costly))
        for run in tiles.runs(tile, self._form, has_tails, is_short=is_short):
            yield from self._steps.of_run(tile, run, costly)

    def _add_to_column(self, totals: Pointer, term: Value, mask: Mask) -> None:
        lanes = self._form.lanes
        if self._form.is_across:
            totals[0] += vectors.folded(term, add)
        else:
            vectors.store(totals, vectors.load(totals, lanes, mask) + term, lanes, mask)
