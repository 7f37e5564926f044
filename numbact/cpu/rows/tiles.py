"""A tile of rows in traced code, and the order of the steps over it.

A vector holds neighbouring entries of one row, or, across the rows, one entry of neighbouring rows.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from numbact.codegen import vectors
from numbact.codegen.control import Local, each
from numbact.codegen.memory import Pointer
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import Value, as_value, maximum, minimum, select, type_of
from numbact.core.dtypes import Format
from numbact.core.row_program import RUN
from numbact.cpu.float_mode import in_both_versions, needs_second_version

MOST_ROWS = 1024  # of a group
_BETWEEN_CHOICES = 1024  # about so many entries go by before the version is chosen again

Mask = Value | None  # the lanes that are inside the tile, or None for all
Run = tuple[Value, Value, Value]  # a row or a vector of rows, and the start and stop of its entries
Position = tuple[Value, Value, Mask]  # of a step: its first row, its first entry and its mask


class Form(NamedTuple):
    """What a kernel is specialised for, besides its operands."""

    is_across: bool
    lanes: int
    is_whole: bool  # a tile has all the entries of its rows
    is_wide: bool = False  # its lines go across many rows, and it has `RUN` of them at most
    stores_in_result: bool = False  # until it is written, it holds a formula that a pass stores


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


def runs(tile: Tile, form: Form, has_tails: bool, *, is_short: bool) -> Iterator[Run]:
    """A row's runs come in order, and before the next row's. A short one has `RUN` steps at most.

    The version is chosen for each run, or for as many short rows as make up one.
    """
    end, has_versions = maximum(tile.entries, 1), needs_second_version(has_tails)
    row_step, entry_step = (form.lanes, 1) if form.is_across else (1, form.lanes)
    steps = RUN if is_short else _BETWEEN_CHOICES // form.lanes
    run = as_value(steps * entry_step) if is_short or has_versions else end
    together = select(end > run, row_step, run // end * row_step if has_versions else tile.rows)
    next_row, next_entry = Local(0), Local(0)
    for _ in in_both_versions(lambda: next_row.get() < tile.rows, has_tails):
        first, start = next_row.get(), next_entry.get()
        for row in each(first, minimum(first + together, tile.rows), row_step):
            yield row, start, minimum(start + run, tile.entries)
        next_row.add(select(start + run < end, 0, together))
        next_entry.set(select(start + run < end, start + run, 0))


def steps_of_run(
    tile: Tile, form: Form, row: Value, start: Value, stop: Value
) -> Iterator[Position]:
    """First those with full vectors, then those that need a mask."""
    lanes, end = form.lanes, tile.entries
    if form.is_across:
        step, used = 1, tile.rows - row
        full = select(used >= lanes, end, 0)
    else:
        step, used, full = lanes, end & lanes - 1, end & -lanes
    mask = vectors.first_lanes(used, lanes)
    for entry in each(start, minimum(stop, full), step):
        yield row, entry, None
    for entry in each(maximum(start, full), stop, step):
        yield row, entry, mask


def lines(tile: Tile, has_tails: bool) -> Iterator[Value]:
    """The entry of each line across the rows. Each line has one version."""
    entry = Local(0)
    for _ in in_both_versions(lambda: entry.get() < tile.entries, has_tails):
        yield entry.get()
        entry.add(1)


def steps_of_line(tile: Tile, form: Form, entry: Value) -> Iterator[Position]:
    for row, mask in vectors.covering(tile.rows, form.lanes):
        yield row, entry, mask
