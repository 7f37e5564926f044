"""From a vector of partial results for each row to one number for each."""

from collections.abc import Callable, Mapping

from numbact.codegen import vectors
from numbact.codegen.control import each, when
from numbact.codegen.memory import Pointer, on_stack
from numbact.codegen.symbolic import Type, Value
from numbact.core.row_program import Reduction

# It takes a reduction's name, the reduction, a row, and the results from that row on.
Merge = Callable[[str, Reduction, Value, Value], None]


class Folder:
    """Rows wait until they fill a vector, and are then folded together.

    Folding one row alone is a chain of shuffles that wait for each other. Both ways join the lanes
    in the same order, and so give the same bits.
    """

    def __init__(
        self, reductions: Mapping[str, Reduction], kind: Type, lanes: int, merge: Merge
    ) -> None:
        self._reductions, self._lanes, self._merge = reductions, lanes, merge
        self._waiting = {name: on_stack(lanes * lanes, kind) for name in reductions}

    def _place(self, name: str, row: Value) -> Pointer:
        return self._waiting[name] + (row & self._lanes - 1) * self._lanes

    def add(self, row: Value, parts: Mapping[str, Value]) -> None:
        """Rows come in order, from 0."""
        lanes = self._lanes
        for name, part in parts.items():
            vectors.store(self._place(name, row), part, lanes)
        with when(row & lanes - 1 == lanes - 1):
            for name, own in self._reductions.items():
                square = vectors.load(self._waiting[name], lanes * lanes)
                self._merge(name, own, row & -lanes, vectors.halved(square, own.join, lanes, lanes))

    def finish(self, rows: Value) -> None:
        for row in each(rows & -self._lanes, rows):
            for name, own in self._reductions.items():
                part = vectors.load(self._place(name, row), self._lanes)
                self._merge(name, own, row, vectors.folded(part, own.join))
