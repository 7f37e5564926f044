"""The kernel of a row program: a group of threads to each row.

Where columns are summed, a group takes several rows in turn, and adds their terms into a part of
the sums that is its own. There are no atomics, and the order of a sum depends on the layout alone.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from numbact.codegen.control import Local, do_while, each, when
from numbact.codegen.symbolic import I32, I64, Integer, Value, as_value, select, type_of
from numbact.core.dtypes import Format
from numbact.core.row_program import RUN, Extent, Pass, Port, RowProgram, Scope, carried
from numbact.cuda.access import Access, Accesses, load, load_lanes, store, store_lanes
from numbact.cuda.compiler import Capability, KernelSpec, traced_kernel
from numbact.cuda.groups import BLOCK_BITS, Group
from numbact.cuda.indexing import axes_words, element_addresses, special_register
from numbact.maths.primitives import larger

Values = Sequence[Value]


class Tiling(NamedTuple):
    """How a thread reads its share of a row."""

    lanes: int = 1  # the entries of a tile: one at any strides, or 128 bits of contiguous ones
    resident: int = 0  # the tiles that stay in registers. With none, each pass reads the row again.

    @property
    def name(self) -> str:
        return "resident_rows" if self.resident else "streamed_rows" if self.lanes > 1 else "rows"

    @property
    def index_bits(self) -> int:
        return 32 if self.lanes > 1 else 64


class _Tile(NamedTuple):
    turn: Integer  # its position among the thread's tiles
    column: Value  # of its first entry
    kept: dict[str, list[Local]]  # operands and formulas, lane by lane


class _Row:
    """Emits one thread's share of a row."""

    def __init__(
        self,
        program: RowProgram,
        arrays: dict[Port, Access],
        real: Format,
        tiling: Tiling,
        group: Group,
        length: Value,
        entry_axes: Values,
        starts: Values,
        numbers: dict[str, Value],
    ) -> None:
        """`length` is 0 for a thread without a row. It stays, as shuffles and barriers need all."""
        self.program, self.arrays, self.tiling, self.group = program, arrays, tiling, group
        self.length, self.entry_axes, self.starts = length, entry_axes, starts
        self.kind = type_of(real.dtype)
        self.statistics = {name: Local(value) for name, value in numbers.items()}
        self.size = 1 << group.high - group.low
        self.member = group.thread >> group.low & self.size - 1
        self.is_masked = any(port.name == "where" for port in arrays)
        for (port, access), start in zip(arrays.items(), starts, strict=True):
            if port.extent is Extent.ROW and port.fmt and not port.is_result:
                self.statistics[port.name] = Local(load(start, access, port.fmt))
        first, step = (n * tiling.lanes for n in (self.member, self.size))
        self.resident = [_Tile(turn, first + turn * step, {}) for turn in range(tiling.resident)]
        # How many of them lie within the row.
        self.turns = (length // tiling.lanes).to(I32) + (self.size - 1 - self.member) >> group.high
        for tile in self.tiles() if self.resident else ():
            for (port, access), place in zip(arrays.items(), self.places(tile), strict=True):
                if port.extent is Extent.ENTRY and port.fmt and not port.is_result:
                    values = load_lanes(place, access, port.fmt, tiling.lanes)
                    tile.kept[port.name] = [*map(Local, values)]

    def tiles(self) -> Iterator[_Tile]:
        for tile in self.resident:
            with when(self.turns > tile.turn):
                yield tile
        if not self.resident:
            lanes, shift = self.tiling.lanes, self.group.high - self.group.low
            for number in each(self.member, self.length // lanes, self.size):
                yield _Tile(number >> shift, number * lanes, {})

    def places(self, tile: _Tile) -> Values:
        if self.tiling.lanes == 1:
            return element_addresses(tile.column, self.entry_axes, self.starts)
        accesses, column = self.arrays.values(), tile.column.to(I64)
        return [at + column * own.step for at, own in zip(self.starts, accesses, strict=True)]

    def scope(self) -> Scope:
        return Scope(self.program.formulas, self.statistic)

    def statistic(self, name: str) -> Value | None:
        return self.statistics[name].get() if name in self.statistics else None

    def entries(self, tile: _Tile, places: Values) -> list[Scope]:
        operands = {p.name: (p, at) for p, at in zip(self.arrays, places, strict=True)}

        @cache
        def lanes_of(name: str) -> Values | None:
            if name in tile.kept:
                return [each.get() for each in tile.kept[name]]
            if name == "column":
                return [tile.column.to(I32) + lane for lane in range(self.tiling.lanes)]
            port, address = operands.get(name, (None, None))
            if port is None or address is None or port.fmt is None or port.is_result:
                return None
            return load_lanes(address, self.arrays[port], port.fmt, self.tiling.lanes)

        def read(lane: int, name: str) -> Value | None:
            values = None if name in self.statistics else lanes_of(name)
            return self.statistic(name) if values is None else values[lane]

        return [Scope(self.program.formulas, partial(read, n)) for n in range(self.tiling.lanes)]

    def put(self, values: dict[str, Value]) -> None:
        for name, value in values.items():
            self.statistics.setdefault(name, Local(value)).set(value)

    def run(self, own: Pass) -> Value | bool:
        """Gives whether any row of the block needs it again."""
        reductions = own.reductions
        runs = {name: Local(as_value(r.identity, self.kind)) for name, r in reductions.items()}
        totals = {name: Local(as_value(0, self.kind)) for name, r in reductions.items() if r.is_sum}
        for tile in self.tiles() if reductions else ():
            with when((tile.turn != 0) & (tile.turn % (RUN // self.tiling.lanes) == 0)):
                for name, total in totals.items():
                    rounded, lost = carried(total.get(), runs[name].get())
                    total.set(rounded)
                    runs[name].set(lost)
            for at in (entries := self.entries(tile, self.places(tile))):
                takes_part = at.where != 0 if self.is_masked else None
                for name, reduction in reductions.items():
                    runs[name].set(reduction.step(runs[name].get(), at, takes_part))
            for name in own.stores if self.resident else ():
                tile.kept[name] = [Local(getattr(at, name)) for at in entries]
        parts = [
            run.get() + totals[n].get() if n in totals else run.get() for n, run in runs.items()
        ]
        found = self.group.combined(parts, [each.join for each in reductions.values()])
        self.put(dict(zip(reductions, found, strict=True)))
        self.put({**own.derive(self.scope())})
        if not own.repeats:
            return False
        block = Group(self.group.thread, as_value(0, I32), as_value(BLOCK_BITS, I32))
        return block.combined([self.scope().again.to(self.kind)], [larger])[0] > 0

    def write(self, capability: Capability, has_row: Value, part: Value, is_first: Value) -> None:
        every = [(n, port) for n, port in enumerate(self.arrays) if port.is_result]
        results = [(n, port) for n, port in every if port.extent is not Extent.ROW]
        with when(has_row & (self.member == 0)):
            for n, port in (pair for pair in every if pair not in results):
                store(self.starts[n], self.arrays[port], getattr(self.scope(), port.name))
        for tile in self.tiles() if results else ():
            entries = self.entries(tile, places := self.places(tile))
            # All are computed before any is stored, as one may overwrite an operand.
            found = [[self.result(at, port) for at in entries] for _, port in results]
            for (n, port), values in zip(results, found, strict=True):
                access, place = self.arrays[port], places[n]
                if port.fmt and port.sums_columns:
                    position = part * self.length + tile.column
                    place = self.starts[n] + position * access.dtype.itemsize
                    so_far = load_lanes(place, access, port.fmt, len(values))
                    pairs = zip(values, so_far, strict=True)
                    values = [value + select(is_first, 0, old) for value, old in pairs]
                store_lanes(place, access, values, capability)

    def result(self, at: Scope, port: Port) -> Value:
        value: Value = getattr(at, port.name)
        left_out = 0 if port.sums_columns else self.program.masked
        return select(at.where != 0, value, left_out) if self.is_masked else value


@cache
def kernel(
    program: RowProgram, ports: tuple[Port, ...], accesses: Accesses, real: Format, tiling: Tiling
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
        count, parts, length, low, high = sizes
        low, high = as_value(0 if tiling.lanes > 1 else low, I32), high.to(I32)
        group = Group(thread := special_register("tid"), low, high)
        earlier = special_register("ctaid").to(I64) << BLOCK_BITS - (high - low)
        part = earlier + (thread >> high << low | thread & (1 << low) - 1)
        known = dict(zip(names, numbers, strict=True))
        known["length"] = length.to(type_of(real.dtype), is_signed=True)
        for first in each(0, count, parts) if takes_turns else [as_value(0)]:
            has_row = (part < parts) & (first + part < count)
            number = select(has_row, first + part, 0)
            starts = element_addresses(number, row_axes, addresses, tiling.index_bits)
            own_length = select(has_row, length, 0)
            row = _Row(program, arrays, real, tiling, group, own_length, entry_axes, starts, known)
            for own in program.passes:
                do_while(partial(row.run, own))
            row.write(capability, has_row, part, first == 0)

    words = 5, axes_words(len(arrays)), axes_words(len(arrays)), len(arrays)
    return traced_kernel(f"{program.name}_{real.name}_{tiling.name}", rows, words, len(names), real)
