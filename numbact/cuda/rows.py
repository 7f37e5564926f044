"""Row programs: a group of threads to each row, which reads it once for each pass.

Neighbouring threads take whichever of entries and rows are neighbours in memory. Where columns are
summed, a group takes several rows in turn, and adds their terms into a part of the sums that is its
own. There are no atomics, and the order of a sum depends on the layout alone.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from numbact.codegen.control import Local, do_while, each, when
from numbact.codegen.symbolic import I32, Value, as_value, select, type_of
from numbact.core.dtypes import Format, Shape
from numbact.core.layout import by_stride, merged_axes
from numbact.core.row_program import (
    MOST_ROWS_IN_A_PART,
    RUN,
    Binding,
    Extent,
    Pass,
    Port,
    RowProgram,
    Scope,
    carried,
)
from numbact.core.views import View
from numbact.cuda.access import Access, Accesses, accesses_of, load, store
from numbact.cuda.compiler import Capability, KernelSpec, traced_kernel
from numbact.cuda.driver import BLOCK
from numbact.cuda.groups import BLOCK_BITS, WARP_BITS, Group
from numbact.cuda.indexing import RANK, axes_words, element_addresses, packed_axes, thread_number
from numbact.cuda.launches import Launch
from numbact.maths.primitives import larger

# A row of up to so many entries has a warp at most, and a longer one a block.
_LONGEST_FOR_A_WARP = 1024
_FEWEST_ENTRIES_A_THREAD = 4
# Sums of columns have at least so many parts, where each then has a few rows.
_FEWEST_PARTS, _FEWEST_ROWS_IN_A_PART = 1024, 4

Values = Sequence[Value]


class _Row:
    """Emits one thread's share of a row."""

    def __init__(
        self,
        program: RowProgram,
        arrays: dict[Port, Access],
        real: Format,
        group: Group,
        length: Value,
        entry_axes: Values,
        starts: Values,
        numbers: dict[str, Value],
    ) -> None:
        """`length` is 0 for a thread without a row. It stays, as shuffles and barriers need all."""
        self.program, self.arrays, self.group, self.kind = (
            program,
            arrays,
            group,
            type_of(real.dtype),
        )
        self.length, self.entry_axes, self.starts = length, entry_axes, starts
        self.statistics = {name: Local(value) for name, value in numbers.items()}
        self.size = 1 << group.high - group.low
        self.member = group.thread >> group.low & self.size - 1
        self.is_masked = any(port.name == "where" for port in arrays)
        for (port, access), start in zip(arrays.items(), starts, strict=True):
            if port.extent is Extent.ROW and port.fmt and not port.is_result:
                self.statistics[port.name] = Local(load(start, access, port.fmt))

    def scope(self, column: Value | None = None, places: Values = ()) -> Scope:
        operands = {p.name: (p, at) for p, at in zip(self.arrays, places, strict=False)}

        def read(name: str) -> Value | None:
            if name in self.statistics:
                return self.statistics[name].get()
            if name == "column" and column is not None:
                return column.to(I32)
            port, address = operands.get(name, (None, None))
            if port is None or address is None or port.fmt is None or port.is_result:
                return None
            return load(address, self.arrays[port], port.fmt)

        return Scope(self.program.formulas, read)

    def entries(self) -> Iterator[tuple[Value, Values, Scope]]:
        for column in each(self.member, self.length, self.size):
            places = element_addresses(column, self.entry_axes, self.starts)
            yield column, places, self.scope(column, places)

    def put(self, values: dict[str, Value]) -> None:
        for name, value in values.items():
            self.statistics.setdefault(name, Local(value)).set(value)

    def run(self, own: Pass) -> Value | bool:
        """Gives whether any row of the block needs it again."""
        reductions, found = own.reductions, {}
        runs = {name: Local(as_value(r.identity, self.kind)) for name, r in reductions.items()}
        totals = {name: Local(as_value(0, self.kind)) for name, r in reductions.items() if r.is_sum}
        for column, _, at in self.entries() if reductions else ():
            takes_part = at.where != 0 if self.is_masked else None
            for name, reduction in reductions.items():
                runs[name].set(reduction.step(runs[name].get(), at, takes_part))
            with when((column + self.size >> self.group.high - self.group.low) & RUN - 1 == 0):
                for name, total in totals.items():
                    rounded, lost = carried(total.get(), runs[name].get())
                    total.set(rounded)
                    runs[name].set(lost)
        for name, reduction in reductions.items():
            part = runs[name].get() + totals[name].get() if name in totals else runs[name].get()
            found[name] = self.group.combined(part, reduction.join)
        self.put(found)
        self.put({**own.derive(self.scope())})
        if not own.repeats:
            return False
        block = Group(self.group.thread, as_value(0), as_value(BLOCK_BITS))
        return block.combined(self.scope().again.to(self.kind), larger) > 0

    def write(self, has_row: Value, part: Value, is_first_turn: Value) -> None:
        every = [(n, port) for n, port in enumerate(self.arrays) if port.is_result]
        results = [(n, port) for n, port in every if port.extent is not Extent.ROW]
        with when(has_row & (self.member == 0)):
            for n, port in (pair for pair in every if pair not in results):
                store(self.starts[n], self.arrays[port], getattr(self.scope(), port.name))
        for column, places, at in self.entries() if results else ():
            # All are computed before any is stored, as one may overwrite an operand.
            values = [getattr(at, port.name) for _, port in results]
            takes_part = at.where != 0 if self.is_masked else as_value(True)
            for (n, port), value in zip(results, values, strict=True):
                access, place = self.arrays[port], places[n]
                value = select(takes_part, value, 0 if port.sums_columns else self.program.masked)
                if port.fmt and port.sums_columns:
                    place += (part * self.length + column) * access.dtype.itemsize
                    value += select(is_first_turn, 0, load(place, access, port.fmt))
                store(place, access, value)


@cache
def kernel(
    program: RowProgram, ports: tuple[Port, ...], accesses: Accesses, real: Format
) -> KernelSpec:
    arrays = {port: access for port, access in zip(ports, accesses, strict=True) if access}
    names = [port.name for port in ports if port not in arrays]
    takes_turns = any(port.sums_columns for port in ports)

    def rows(
        capability: Capability,
        sizes: Values,
        row_axes: Values,
        entry_axes: Values,
        addresses: Values,
        numbers: Values,
    ) -> None:
        (count, parts, length, low, high), thread = sizes, thread_number()
        group = Group(thread & BLOCK - 1, low, high)
        part = thread >> high << low | thread & (1 << low) - 1
        known = dict(zip(names, numbers, strict=True))
        known["length"] = length.to(type_of(real.dtype), is_signed=True)
        for first in each(0, count, parts) if takes_turns else [as_value(0)]:
            has_row = (part < parts) & (first + part < count)
            starts = element_addresses(select(has_row, first + part, 0), row_axes, addresses)
            own_length = select(has_row, length, 0)
            row = _Row(program, arrays, real, group, own_length, entry_axes, starts, known)
            for own in program.passes:
                do_while(partial(row.run, own))
            row.write(has_row, part, first == 0)

    words = 5, axes_words(len(arrays)), axes_words(len(arrays)), len(arrays)
    return traced_kernel(f"{program.name}_{real.name}_rows", rows, words, len(names), real)


def _bits_for(count: int) -> int:
    return max(count - 1, 0).bit_length()


class Arrangement(NamedTuple):
    threads: int
    words: Shape
    parts: int  # the groups of threads that have rows


def arrangement(x: View, axes: Shape, bindings: Sequence[Binding]) -> Arrangement | None:
    """None if there are too many axes."""
    shape, lead = x.shape, x.strides_in(x.ndim)
    strides = [
        (0,) * x.ndim if each.port.sums_columns else each.view.strides_in(x.ndim)
        for each in bindings
        if each.port.fmt
    ]
    order = by_stride(range(len(shape)), lead)
    entries, rows = (
        merged_axes(shape, [*strides, lead], [a for a in order if (a in axes) == is_entry])
        for is_entry in (True, False)
    )
    if max(len(entries), len(rows)) > RANK:
        return None
    length = math.prod(shape[axis] for axis in axes)
    parts = count = math.prod(n for axis, n in enumerate(shape) if axis not in axes)
    if any(each.port.sums_columns for each in bindings):
        turns = min(max(count // _FEWEST_PARTS, _FEWEST_ROWS_IN_A_PART), MOST_ROWS_IN_A_PART)
        parts = -(-count // turns)
    if rows and entries and 0 < abs(rows[0].strides[-1]) < abs(entries[0].strides[-1]):
        low = min(_bits_for(rows[0].length), WARP_BITS)
        high = min(low + _bits_for(length // _FEWEST_ENTRIES_A_THREAD), BLOCK_BITS)
    else:
        low = 0
        high = min(_bits_for(length), WARP_BITS) if length <= _LONGEST_FOR_A_WARP else BLOCK_BITS
    tables = (
        word
        for own in (rows, entries)
        for word in packed_axes([a._replace(strides=a.strides[:-1]) for a in own], len(strides))
    )
    blocks = -(-parts // (BLOCK >> high - low))
    return Arrangement(blocks * BLOCK, (count, parts, length, low, high, *tables), parts)


def launch(
    program: RowProgram, real: Format, found: Arrangement, bindings: Sequence[Binding]
) -> Launch:
    ports, values = zip(*bindings, strict=True)
    return Launch(kernel(program, ports, accesses_of(values), real), *found[:2], values)
