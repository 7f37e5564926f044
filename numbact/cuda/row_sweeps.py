"""One thread's share of a row: its sweeps over the entries, and its steps with the statistics."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import NamedTuple

from numbact.codegen.control import Local, each, when
from numbact.codegen.symbolic import (
    I32,
    I64,
    Condition,
    Integer,
    Type,
    Value,
    as_value,
    builder,
    minimum,
    select,
    type_of,
)
from numbact.core.dtypes import Format
from numbact.core.row_program import RUN, Extent, Pass, Port, RowProgram, Scope, carried
from numbact.cuda.access import VECTOR_BYTES, Access, load, load_lanes, store, store_lanes
from numbact.cuda.compiler import Capability
from numbact.cuda.groups import Group, any_in_block
from numbact.cuda.indexing import RANK, element_addresses
from numbact.maths.primitives import add_fused

Values = Sequence[Value]


class Tiling(NamedTuple):
    """How a thread reads its share of a row."""

    lanes: int = 1  # the entries of a tile: one, or 128 bits of contiguous ones
    resident: int = 0  # the tiles that stay in registers. With none, each pass reads the row again.
    certain: int = 0  # how many of those lie within the row in every thread, and need no test
    group_bits: int | None = None  # the log of a group's threads, if the kernel is for one size
    row_rank: int = RANK  # the axes of rows that it can follow
    # Where rows are not whole, aligned vectors: the array whose address shows where vectors begin.
    # The entries before the first vector and after the last are a span's edges.
    guide: int | None = None
    is_contiguous: bool = False  # whether every array has its entries side by side, or is uniform

    @property
    def name(self) -> str:
        if not self.is_contiguous:
            return "rows"
        return "resident_rows" if self.resident else "streamed_rows"

    @property
    def index_bits(self) -> int:
        return 32 if self.is_contiguous else 64

    @property
    def column_type(self) -> Type:
        return I32 if self.resident else I64


class Span(NamedTuple):
    """The columns that a group of threads takes, of a row of that length."""

    first: Value
    end: Value
    length: Value


class _Tile(NamedTuple):
    turn: Integer  # its position among the thread's tiles
    # Its first entry's column, in two parts. A constant offset becomes part of a load or a store.
    base: Value
    offset: Integer
    lanes: int
    exists: Condition  # whether it lies within the span
    kept: dict[str, list[Local]]  # operands and formulas, lane by lane
    sums: dict[str, list[Local]]  # its columns' results, over the rows so far

    @property
    def column(self) -> Value:
        return self.base + self.offset

    def address(self, start: Value, step: int) -> Value:
        return start + self.base.to(I64) * step + as_value(self.offset).to(I64) * step


class Row:
    """Emits one thread's share of a row, or of several in turn."""

    def __init__(
        self,
        program: RowProgram,
        arrays: dict[Port, Access],
        real: Format,
        tiling: Tiling,
        group: Group,
        span: Span,
        entry_axes: Values,
        numbers: dict[str, Value],
    ) -> None:
        self.program, self.arrays, self.tiling, self.group = program, arrays, tiling, group
        self.span, self.entry_axes, self.kind = span, entry_axes, type_of(real.dtype)
        self.before_tile = builder().block  # the code ahead of the current tile's test
        self.statistics = {name: Local(value) for name, value in numbers.items()}
        self.size = 1 << group.high - group.low
        self.member = group.thread >> group.low & self.size - 1
        self.is_masked = any(port.name == "where" for port in arrays)
        # Without edges, every row has the same tiles.
        self.resident = self.resident_tiles() if tiling.guide is None else []
        for tile, port in product(self.resident, arrays):
            if port.sums_columns:
                tile.sums[port.name] = [Local(as_value(0, self.kind)) for _ in range(tiling.lanes)]

    def begin(self, starts: Values, has_row: Value) -> None:
        """A thread without a row stays for the shuffles and barriers, and may read `starts` too."""
        self.starts, self.has_row = starts, has_row
        if self.tiling.guide is not None:
            self.resident = self.resident_tiles()
        for (port, access), start in zip(self.arrays.items(), starts, strict=True):
            if port.extent is Extent.ROW and port.fmt and not port.is_result:
                self.statistics[port.name] = Local(load(start, access, port.fmt))
        for tile in self.resident:
            for (port, access), place in zip(self.arrays.items(), self.places(tile), strict=True):
                if port.extent is Extent.ENTRY and port.fmt and not port.is_result:
                    values = load_lanes(place, access, port.fmt, tile.lanes, tile.exists)
                    tile.kept[port.name] = [*map(Local, values)]

    def divided_span(self) -> tuple[Value, Value, list[_Tile]]:
        """(the first whole tile's column, the group's whole tiles, this thread's tile of edges)."""
        lanes, guide, kind = self.tiling.lanes, self.tiling.guide, self.tiling.column_type
        first, length = self.span.first.to(kind), (self.span.end - self.span.first).to(kind)
        if guide is None:
            return first, length // lanes, []
        step = [*self.arrays.values()][guide].step
        gap = -(self.starts[guide].to(kind) + first * step) & VECTOR_BYTES - 1
        head = minimum(gap // step, length)
        count = (length - head) // lanes
        place = select(self.member < head, self.member, self.member + count * lanes)
        return first + head, count, [_Tile(0, first + place, 0, 1, place < length, {}, {})]

    def resident_tiles(self) -> list[_Tile]:
        lanes, resident, certain, *_ = self.tiling
        if not resident:
            return []
        first, count, edges = self.divided_span()
        base, step = first + self.member * lanes, self.size * lanes
        turns = count + (self.size - 1 - self.member) >> self.group.high
        return edges + [
            _Tile(n, base, n * step, lanes, n < certain or turns > n, {}, {})
            for n in range(resident)
        ]

    def tiles(self) -> Iterator[_Tile]:
        if self.resident:
            yield from self.existing(self.resident)
            return
        first, count, edges = self.divided_span()
        yield from self.existing(edges)
        lanes, shift = self.tiling.lanes, self.group.high - self.group.low
        for number in each(self.member, select(self.has_row, count, 0), self.size):
            yield _Tile(number >> shift, first + number * lanes, 0, lanes, True, {}, {})

    def existing(self, tiles: Sequence[_Tile]) -> Iterator[_Tile]:
        for tile in tiles:
            self.before_tile = builder().block
            with when(tile.exists):
                yield tile

    def keep(self, tile: _Tile, name: str, values: Values) -> None:
        """Where the tile is skipped they are 0, so that an earlier row's hold no registers."""
        tile.kept[name] = [*map(Local, values)]
        if self.resident:
            with builder().goto_block(self.before_tile):
                for place in tile.kept[name]:
                    place.set(0)

    def places(self, tile: _Tile) -> Values:
        if not self.tiling.is_contiguous:
            return element_addresses(tile.column, self.entry_axes, self.starts)
        pairs = zip(self.starts, self.arrays.values(), strict=True)
        return [tile.address(start, access.step) for start, access in pairs]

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
                return [tile.column.to(I32) + lane for lane in range(tile.lanes)]
            port, address = operands.get(name, (None, None))
            if port is None or address is None or port.fmt is None or port.is_result:
                return None
            values = load_lanes(address, self.arrays[port], port.fmt, tile.lanes)
            self.keep(tile, name, values)
            return values

        def read(lane: int, name: str) -> Value | None:
            values = None if name in self.statistics else lanes_of(name)
            return self.statistic(name) if values is None else values[lane]

        return [Scope(self.program.formulas, partial(read, n)) for n in range(tile.lanes)]

    def put(self, values: dict[str, Value]) -> None:
        for name, value in values.items():
            self.statistics.setdefault(name, Local(value)).set(value)

    def run(self, own: Pass) -> Value | bool:
        self.put(self.swept(own))
        return self.derive(own)

    def derive(self, own: Pass) -> Value | bool:
        """Gives whether any row of the block needs the pass again."""
        self.put({**own.derive(self.scope())})
        return own.repeats and any_in_block(self.scope().again > 0)

    def swept(self, own: Pass) -> dict[str, Value]:
        """The pass's reductions over the span."""
        reductions = own.reductions
        runs = {name: Local(as_value(r.identity, self.kind)) for name, r in reductions.items()}
        # Adding −0 changes nothing, so a thread with one run has no sum for its total.
        totals = {n: Local(as_value(-0.0, self.kind)) for n, r in reductions.items() if r.is_sum}
        for tile in self.tiles() if reductions else ():
            with when((tile.turn != 0) & (tile.turn % (RUN // self.tiling.lanes) == 0)):
                for name, total in totals.items():
                    # Resident tiles make two runs at most, which need no compensation.
                    run = runs[name].get()
                    rounded, lost = (run, 0) if self.resident else carried(total.get(), run)
                    total.set(rounded)
                    runs[name].set(lost)
            for at in (entries := self.entries(tile, self.places(tile))):
                takes_part = at.where != 0 if self.is_masked else None
                for name, reduction in reductions.items():
                    runs[name].set(reduction.step(runs[name].get(), at, takes_part))
            for name in own.stores + own.keeps if self.resident else ():
                self.keep(tile, name, [getattr(at, name) for at in entries])
        parts = [
            run.get() + totals[n].get() if n in totals else run.get() for n, run in runs.items()
        ]
        return self.joined(own, parts)

    def joined(self, own: Pass, parts: Values) -> dict[str, Value]:
        """From each thread's part of the pass's reductions to the group's."""
        found = self.group.combined(parts, [each.join for each in own.reductions.values()])
        return dict(zip(own.reductions, found, strict=True))

    def write(self, capability: Capability, part: Value, is_first: Value) -> None:
        """For a thread that has a row. `part` is that of the columns' sums."""
        every = [(n, port) for n, port in enumerate(self.arrays) if port.is_result]
        results = [(n, port) for n, port in every if port.extent is not Extent.ROW]
        with when((self.member == 0) & (self.span.first == 0)):
            for n, port in (pair for pair in every if pair not in results):
                store(self.starts[n], self.arrays[port], getattr(self.scope(), port.name))
        for tile in self.tiles() if results else ():
            entries = self.entries(tile, places := self.places(tile))
            # All are computed before any is stored, as one may overwrite an operand.
            found = [[self.result(at, port) for at in entries] for _, port in results]
            for (n, port), values in zip(results, found, strict=True):
                access = self.arrays[port]
                if port.name in tile.sums:
                    for total, value in zip(tile.sums[port.name], values, strict=True):
                        total.set(add_fused(total.get(), value))
                elif port.fmt and port.sums_columns:
                    place = self.column_sums(port, self.starts[n], part, tile)
                    so_far = load_lanes(place, access, port.fmt, len(values))
                    pairs = zip(values, so_far, strict=True)
                    totals = [value + select(is_first, 0, old) for value, old in pairs]
                    store_lanes(place, access, totals, capability)
                else:
                    store_lanes(places[n], access, values, capability)

    def column_sums(self, port: Port, address: Value, part: Value, tile: _Tile) -> Value:
        size = self.arrays[port].dtype.itemsize
        return tile.address(address + part * self.span.length * size, size)

    def store_column_sums(self, capability: Capability, addresses: Values, part: Value) -> None:
        """Those that resident tiles have kept through all their rows."""
        for tile in self.tiles() if self.resident else ():
            for (port, access), address in zip(self.arrays.items(), addresses, strict=True):
                if port.sums_columns:
                    totals = [each.get() for each in tile.sums[port.name]]
                    place = self.column_sums(port, address, part, tile)
                    store_lanes(place, access, totals, capability)

    def result(self, at: Scope, port: Port) -> Value:
        value: Value = getattr(at, port.name)
        left_out = 0 if port.sums_columns else self.program.masked
        return select(at.where != 0, value, left_out) if self.is_masked else value
