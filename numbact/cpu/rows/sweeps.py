"""A row program's arithmetic: sweeps over a tile's entries, and steps over its rows' statistics.

A vector holds neighbouring entries of one row, or, across the rows, one entry of neighbouring rows.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import add
from typing import NamedTuple

from numbact.codegen import vectors
from numbact.codegen.control import Local, do_while, each, when
from numbact.codegen.memory import Pointer, on_stack, prefetch
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import I32, Type, Value, as_value, maximum, minimum, select, type_of
from numbact.core.dtypes import Format
from numbact.core.row_program import RUN, Extent, Pass, Port, Reduction, RowProgram, Scope, carried
from numbact.cpu.casts import narrow, widen
from numbact.cpu.float_mode import in_both_versions, needs_second_version

MOST_ROWS = 1024  # of a group
_BETWEEN_CHOICES = 1024  # the results written before the version is chosen again

Mask = Value | None  # the lanes that are inside the tile, or None for all


class Form(NamedTuple):
    """What a kernel is specialised for, besides its operands."""

    is_across: bool
    lanes: int
    is_whole: bool  # a tile has all the entries of its rows


class Place(NamedTuple):
    """An array's part of a tile, as lines that are contiguous."""

    fmt: Format
    address: Value
    pitch: Value | int = 0  # the bytes from one line to the next
    ahead: Value | None = None  # the bytes from here to the memory that should be prefetched

    def at(self, line: Value | int, index: Value) -> Pointer:
        return Pointer(self.address + line * self.pitch, type_of(self.fmt.storage)) + index


class Tile(NamedTuple):
    rows: Value
    entries: Value
    first_entry: Value
    places: Mapping[str, Place]  # of the operands, the results, and any formulas that it can store


def native_lanes(real: Format) -> int:
    return vector_bytes() // real.dtype.itemsize


class Statistics:
    """An array for each statistic, with a value for each row of a group."""

    def __init__(self, program: RowProgram, real: Format, numbers: Mapping[str, Value]) -> None:
        self._formulas, self._numbers, self._lanes = program.formulas, numbers, native_lanes(real)
        self._arrays: dict[str, Pointer] = {}

    def array(self, name: str, kind: Type) -> Pointer:
        if name not in self._arrays:
            self._arrays[name] = on_stack(MOST_ROWS, kind)
        return self._arrays[name]

    def of_row(self, row: Value) -> dict[str, Value]:
        return {**self._numbers, **{name: own[row] for name, own in self._arrays.items()}}

    def at_row(self, row: Value) -> Scope:
        return Scope(self._formulas, self.of_row(row).get)

    def of_rows(self, row: Value, lanes: int, mask: Value) -> dict[str, Value]:
        loaded = {name: vectors.load(own + row, lanes, mask) for name, own in self._arrays.items()}
        return {**self._numbers, **loaded}

    def _vectors(self, rows: Value) -> Iterator[tuple[Value, Value, Scope]]:
        for row in each(0, rows, self._lanes):
            mask = vectors.first_lanes(rows - row, self._lanes)
            yield row, mask, Scope(self._formulas, self.of_rows(row, self._lanes, mask).get)

    def _put(self, row: Value, values: Mapping[str, Value]) -> None:
        for name, value in values.items():
            vectors.store(self.array(name, value.type) + row, value, self._lanes)

    def update(self, rows: Value, derive: Callable[[Scope], Mapping[str, Value]]) -> None:
        for row, _, at in self._vectors(rows):
            self._put(row, derive(at))

    def read(self, rows: Value, places: Mapping[str, Place]) -> None:
        for row, mask, _ in self._vectors(rows):
            for name, place in places.items():
                stored = vectors.load(place.at(0, row), self._lanes, mask)
                self._put(row, {name: widen(stored, place.fmt)})

    def write(self, rows: Value, places: Mapping[str, Place]) -> None:
        for row, mask, at in self._vectors(rows):
            for name, place in places.items():
                stored = narrow(getattr(at, name), place.fmt)
                vectors.store(place.at(0, row), stored, self._lanes, mask)

    def any(self, rows: Value, name: str) -> Value:
        """Whether a statistic is above 0 in any row."""
        found = Local(as_value(False).splat(self._lanes))
        for _, _, at in self._vectors(rows):
            found.set(found.get() | (getattr(at, name) > 0))
        return vectors.folded(found.get(), Value.__or__)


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
        starts |= {f"{name}_lost": 0.0 for name, each in own.reductions.items() if each.is_sum}
        return {name: as_value(value, self._kind) for name, value in starts.items()}

    def merge(self, name: str, reduction: Reduction, row: Value, part: Value) -> None:
        """Join the result of a part of some rows, from `row` on, to their statistic."""
        places = [self.statistics.array(name, self._kind) + row]
        part = part.splat(lanes := max(part.lanes, 1))
        values: Sequence[Value] = [part]
        if not self._form.is_whole and reduction.is_sum:
            places.append(self.statistics.array(f"{name}_lost", self._kind) + row)
            total, lost = (vectors.load(place, lanes) for place in places)
            values = carried(total, lost + part)
        elif not self._form.is_whole:
            values = [reduction.join(vectors.load(places[0], lanes), part)]
        for place, value in zip(places, values, strict=True):
            vectors.store(place, value, lanes)

    def sweep(self, own: Pass, tile: Tile) -> None:
        stored, lanes = [name for name in own.stores if name in tile.places], self._form.lanes

        def started(value: float) -> Local:
            return Local(as_value(value, self._kind).splat(lanes))

        runs = {name: started(each.identity) for name, each in own.reductions.items()}
        totals = {name: started(0) for name, each in own.reductions.items() if each.is_sum}
        for row, known, start, stop in self._runs(tile, own.has_tails, has_sums=True):
            for entry, mask in self._steps(tile, row, start, stop):
                at, takes_part = self._scope(tile, row, entry, mask, known)
                for name, reduction in own.reductions.items():
                    runs[name].set(reduction.step(runs[name].get(), at, takes_part))
                for name in stored:
                    self._store(tile.places[name], row, entry, getattr(at, name), mask)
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
        self._readable |= dict.fromkeys(stored, Extent.ENTRY)

    def write(self, tile: Tile) -> None:
        """The results for each entry, and this tile's terms of those for each column."""
        if not self._results:
            return
        for row, known, start, stop in self._runs(tile, self._program.has_tails, has_sums=False):
            for entry, mask in self._steps(tile, row, start, stop):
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

    def _add_to_column(self, totals: Pointer, term: Value, mask: Mask) -> None:
        lanes = self._form.lanes
        if self._form.is_across:
            totals[0] += vectors.folded(term, add)
        else:
            vectors.store(totals, vectors.load(totals, lanes, mask) + term, lanes, mask)

    def _runs(
        self, tile: Tile, has_tails: bool, *, has_sums: bool
    ) -> Iterator[tuple[Value, Mapping[str, Value], Value, Value]]:
        """(a row or a vector of rows, its statistics, the start and the stop of a run of entries).

        A row's runs come in order, and before the next row's. The version is chosen for each run,
        or for as many short rows as make up one.
        """
        (is_across, lanes, _), end = self._form, maximum(tile.entries, 1)
        row_step, entry_step = (lanes, 1) if is_across else (1, lanes)
        has_versions = needs_second_version(has_tails)
        steps = RUN if has_sums else _BETWEEN_CHOICES // lanes
        run = as_value(steps * entry_step) if has_sums or has_versions else end
        together = select(end > run, row_step, run // end * row_step if has_versions else tile.rows)
        next_row, next_entry = Local(0), Local(0)
        for _ in in_both_versions(lambda: next_row.get() < tile.rows, has_tails):
            first, start = next_row.get(), next_entry.get()
            for row in each(first, minimum(first + together, tile.rows), row_step):
                yield row, self._known(tile, row), start, minimum(start + run, tile.entries)
            next_row.add(select(start + run < end, 0, together))
            next_entry.set(select(start + run < end, start + run, 0))

    def _known(self, tile: Tile, row: Value) -> Mapping[str, Value]:
        if not self._form.is_across:
            return self.statistics.of_row(row)
        lanes = self._form.lanes
        return self.statistics.of_rows(row, lanes, vectors.first_lanes(tile.rows - row, lanes))

    def _steps(
        self, tile: Tile, row: Value, start: Value, stop: Value
    ) -> Iterable[tuple[Value, Mask]]:
        """The entry of each step: first those with full vectors, then those that need a mask."""
        lanes, end = self._form.lanes, tile.entries
        if self._form.is_across:
            step, used = 1, tile.rows - row
            full = select(used >= lanes, end, 0)
        else:
            step, used, full = lanes, end & lanes - 1, end & -lanes
        mask = vectors.first_lanes(used, lanes)
        for entry in each(start, minimum(stop, full), step):
            yield entry, None
        for entry in each(maximum(start, full), stop, step):
            yield entry, mask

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
        self, tile: Tile, row: Value, entry: Value, mask: Mask, known: Mapping[str, Value]
    ) -> tuple[Scope, Mask]:
        """(what the formulas read at one step, the lanes that take part). This also prefetches."""
        (is_across, lanes, _), column = self._form, (tile.first_entry + entry).to(I32)
        known = {**known, "column": column if is_across else vectors.lane_numbers(lanes) + column}

        def read(name: str) -> Value | None:
            if name in known or name not in self._readable:
                return known.get(name)
            place = tile.places[name]
            if self._readable[name] is Extent.ENTRY:
                self._prefetch(place, row, entry)
                stored = vectors.load(self._element(place, row, entry), lanes, mask)
            else:
                first = place.at(0, entry)
                stored = first[0] if is_across else vectors.load(first, lanes, mask)
            return widen(stored, place.fmt)

        for port in self._results:
            self._prefetch(tile.places[port.name], row, entry)
        at = Scope(self._program.formulas, read)
        return at, at.where != 0 if "where" in self._readable else mask
