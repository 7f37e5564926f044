"""The statistics of a group of rows, in traced code."""

from collections.abc import Callable, Iterator, Mapping

from numbact.codegen import vectors
from numbact.codegen.control import Local, each
from numbact.codegen.memory import Pointer, on_stack
from numbact.codegen.symbolic import Type, Value, as_value
from numbact.core.dtypes import Format
from numbact.core.row_program import RowProgram, Scope
from numbact.cpu.casts import narrow, widen
from numbact.cpu.rows.tiles import MOST_ROWS, Mask, Place, native_lanes
from numbact.maths.conversions import without_payload


class Statistics:
    """An array for each statistic, with a value for each row of a group.

    It drops the payloads of the NaNs that it is given, so that bfloat16 results need no guard.
    """

    def __init__(self, program: RowProgram, real: Format, numbers: Mapping[str, Value]) -> None:
        self._formulas, self._lanes = program.formulas, native_lanes(real)
        self._numbers = {name: without_payload(each) for name, each in numbers.items()}
        self._arrays: dict[str, Pointer] = {}

    def array(self, name: str, kind: Type) -> Pointer:
        if name not in self._arrays:
            self._arrays[name] = on_stack(MOST_ROWS, kind)
        return self._arrays[name]

    def of_row(self, row: Value) -> dict[str, Value]:
        return {**self._numbers, **{name: own[row] for name, own in self._arrays.items()}}

    def at_row(self, row: Value) -> Scope:
        return Scope(self._formulas, self.of_row(row).get)

    def of_rows(self, row: Value, lanes: int, mask: Mask) -> dict[str, Value]:
        loaded = {name: vectors.load(own + row, lanes, mask) for name, own in self._arrays.items()}
        return {**self._numbers, **loaded}

    def _at_rows(self, row: Value, mask: Mask) -> Scope:
        return Scope(self._formulas, self.of_rows(row, self._lanes, mask).get)

    def _vectors(self, rows: Value) -> Iterator[tuple[Value, Value, Scope]]:
        for row in each(0, rows, self._lanes):
            mask = vectors.first_lanes(rows - row, self._lanes)
            yield row, mask, self._at_rows(row, mask)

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
                self._put(row, {name: without_payload(widen(stored, place.fmt))})

    def write(self, rows: Value, places: Mapping[str, Place]) -> None:
        for row, mask in vectors.covering(rows, self._lanes):
            at = self._at_rows(row, mask)
            for name, place in places.items():
                stored = narrow(getattr(at, name), place.fmt)
                vectors.store(place.at(0, row), stored, self._lanes, mask)

    def any(self, rows: Value, name: str) -> Value:
        """Whether a statistic is above 0 in any row."""
        found = Local(as_value(False).splat(self._lanes))
        for _, _, at in self._vectors(rows):
            found.set(found.get() | (getattr(at, name) > 0))
        return vectors.folded(found.get(), Value.__or__)
