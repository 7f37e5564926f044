"""The loop over tasks. A task is some groups of rows, or one segment of a group's length.

A whole group goes through all its passes at once. Segments run each pass as a launch of its own,
called a phase, and leave their parts of its statistics for the later phases to merge.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import count
from typing import Generic, NamedTuple

from numbact.codegen import vectors
from numbact.codegen.control import Simd, block, each, when
from numbact.codegen.memory import (
    CACHE_LINE,
    Pointer,
    allocate,
    call_address,
    free,
    offset_of,
    size_of,
)
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import Value, minimum, select, type_of
from numbact.core.dtypes import Format
from numbact.core.row_program import Extent, Pass, Port, RowProgram
from numbact.cpu.iterator import divided
from numbact.cpu.loop import NO_MEMORY, OK, Word, compile_loop
from numbact.cpu.rows.sweeps import Sweeper
from numbact.cpu.rows.tiles import Form, Place, Tile, native_lanes

ALL_PHASES = -1
_NEAR = 3072  # bytes ahead, along a line


class Layout(NamedTuple, Generic[Word]):
    """The loop's constants, which a `Route` for each array follows. See `Tiling` too.

    Its operands are those arrays, and then the segments' parts of the statistics.
    """

    phase: Word  # the number of a pass, or their count for the results
    numbers: Word  # the address of the operands that are numbers
    length: Word
    inner: Word
    outer_rank: Word
    tile_rows: Word
    tile_entries: Word
    inner_groups: Word  # the groups along the inner axis
    groups: Word
    groups_per_task: Word
    segments: Word
    scratch: Word  # its size in bytes
    stored_at: Word  # where the formulas that a pass stores begin in it
    stored_pitch: Word


class Route(NamedTuple, Generic[Word]):
    """How an array is reached. Its first three fields are the iterator's `Stream`."""

    transfer: Word  # copies a tile's part to or from scratch; 0 if it is used where it lies
    rank: Word
    axes: Word
    scratch_at: Word
    outer_axes: Word  # a length and a stride for each
    row_stride: Word
    entry_stride: Word


class _Span(NamedTuple):
    """Where a tile is."""

    outer: Value
    first_row: Value
    rows: Value
    first_entry: Value
    entries: Value

    def next(self) -> "_Span":
        """Further along the same rows."""
        return self._replace(first_entry=self.first_entry + self.entries)


def stored_names(program: RowProgram, form: Form) -> list[str]:
    """Only a whole tile is still in scratch when the next pass comes."""
    return program.stored if form.is_whole else []


class _Tasks:
    """Emits the work of one thread, which has scratch of its own."""

    def __init__(
        self,
        program: RowProgram,
        ports: Sequence[Port],
        real: Format,
        form: Form,
        pointers: Pointer,
        constants: Pointer,
    ) -> None:
        self.program, self.real, self.form, kind = program, real, form, type_of(real.dtype)
        self.layout: Layout[Value] = constants.read(Layout)
        self.ports = [port for port in ports if port.fmt]
        self.arrays = {port: pointers[n] for n, port in enumerate(self.ports)}
        routes = (constants + size_of(Layout) + n * size_of(Route) for n in count())
        self.routes = dict(zip(self.ports, routes, strict=False))
        self.parts = Pointer(pointers[len(self.ports)], kind)
        self.memory = allocate(self.layout.scratch + CACHE_LINE)
        self.scratch = self.memory + (CACHE_LINE - 1) & -CACHE_LINE

        names = [port.name for port in ports if not port.fmt]
        numbers = {name: Pointer(self.layout.numbers, kind)[n] for n, name in enumerate(names)}
        numbers["length"] = self.layout.length.to(kind, is_signed=True)
        self.sweeper = Sweeper(program, ports, real, form, numbers)
        self.reductions = [name for own in program.passes for name in own.reductions]

    def run(self, task: Value) -> None:
        layout = self.layout
        # Neighbouring tasks go to one thread, and one segment's groups may adjoin in memory.
        segment, part = (None, task) if self.form.is_whole else divided(task, layout.groups)
        for port in self.chosen(Extent.COLUMN, results=True):
            for entry in each(0, layout.length, simd=Simd()):
                self.column_sums(port, part).at(0, entry)[0] = 0
        first = part * layout.groups_per_task
        for group in each(first, minimum(first + layout.groups_per_task, layout.groups)):
            span = self.span_of(group)
            self.sweeper.statistics.read(span.rows, self.fetched(span, Extent.ROW))
            if segment is None:
                self.run_whole(span, self.span_of(group + 1), part)
            else:
                self.run_segment(span, part, segment)

    def run_whole(self, span: _Span, following: _Span, part: Value) -> None:
        tile = self.tile_of(span, part)
        # The sweep with the most arithmetic hides the wait for memory. That is the last one that
        # reduces, unless the results have a costly formula to compute.
        is_write_costly = set(self.program.costly) - set(self.program.stored)
        reducing = [own for own in self.program.passes if own.reductions]
        hiding = [] if is_write_costly else reducing[-1:]
        for own in self.program.passes:
            own_tile = self.prefetching(tile, following, span) if own in hiding else tile
            self.sweeper.run_pass(own, span.rows, partial(self.sweeper.sweep, own, own_tile))
        self.write_rows(span)
        self.write_entries(
            self.prefetching(tile, following, following) if is_write_costly else tile, span
        )

    def run_segment(self, group: _Span, part: Value, segment: Value) -> None:
        phase, segments = self.layout.phase, self.layout.segments

        def reduce(own: Pass, number: int) -> None:
            with when((phase == ALL_PHASES) | (phase == number)):
                for span in self.spans_of(group, segment):
                    self.sweeper.sweep(own, self.prefetching(self.tile_of(span, part), span.next()))
            with when(phase == number):
                self.sweeper.statistics.write(group.rows, self.parts_of(own, part, segment))
                leave_if(True)
            for other in each(0, select(phase == ALL_PHASES, 0, segments)):
                self.merge(own, group.rows, self.parts_of(own, part, other))

        with block() as leave_if:
            for number, own in enumerate(self.program.passes):
                self.sweeper.run_pass(own, group.rows, partial(reduce, own, number))
            with when(segment == 0):
                self.write_rows(group)
            if any(port.is_result and port.extent is not Extent.ROW for port in self.ports):
                for span in self.spans_of(group, segment):
                    tile = self.prefetching(self.tile_of(span, part), span.next(), span.next())
                    self.write_entries(tile, span)

    def parts_of(self, own: Pass, group: Value, segment: Value) -> dict[str, Place]:
        """Where a segment leaves its part of each of a pass's reductions."""
        first = (group * self.layout.segments + segment) * len(self.reductions)
        starts = (first + self.reductions.index(name) for name in own.reductions)
        places = (
            Place(self.real, (self.parts + n * self.layout.tile_rows).address) for n in starts
        )
        return dict(zip(own.reductions, places, strict=True))

    def merge(self, own: Pass, rows: Value, parts: dict[str, Place]) -> None:
        for row in each(0, rows, lanes := native_lanes(self.real)):
            mask = vectors.first_lanes(rows - row, lanes)
            for name, reduction in own.reductions.items():
                part = vectors.load(parts[name].at(0, row), lanes, mask)
                self.sweeper.merge(name, reduction, row, part)

    def write_rows(self, span: _Span) -> None:
        ports = self.chosen(Extent.ROW, results=True)
        self.sweeper.statistics.write(span.rows, {p.name: self.place_of(p, span) for p in ports})
        for port in ports:
            self.transfer(port, span)

    def write_entries(self, tile: Tile, span: _Span) -> None:
        self.sweeper.write(tile)
        for port in self.chosen(Extent.ENTRY, results=True):
            self.transfer(port, span)

    def chosen(self, *extents: Extent, results: bool = False) -> list[Port]:
        return [port for port in self.ports if port.extent in extents and port.is_result == results]

    def span_of(self, group: Value) -> _Span:
        layout = self.layout
        outer, number = divided(group, layout.inner_groups)
        first = number * layout.tile_rows
        rows = minimum(layout.tile_rows, layout.inner - first)
        return _Span(outer, first, rows, first * 0, layout.length)

    def spans_of(self, group: _Span, segment: Value) -> Iterator[_Span]:
        length, most, segments = self.layout.length, self.layout.tile_entries, self.layout.segments
        tiles = (length + most - 1) // most
        for number in each(tiles * segment // segments, tiles * (segment + 1) // segments):
            first = number * most
            yield group._replace(first_entry=first, entries=minimum(most, length - first))

    def tile_of(self, span: _Span, part: Value) -> Tile:
        """This copies the operands that are not used where they lie."""
        places = self.fetched(span, Extent.ENTRY, Extent.COLUMN)
        places |= {p.name: self.place_of(p, span) for p in self.chosen(Extent.ENTRY, results=True)}
        for port in self.chosen(Extent.COLUMN, results=True):
            sums = self.column_sums(port, part)
            places[port.name] = Place(sums.fmt, sums.at(0, span.first_entry).address)
        pitch = self.layout.stored_pitch
        size = pitch * (self.layout.tile_entries if self.form.is_across else self.layout.tile_rows)
        for number, name in enumerate(stored_names(self.program, self.form)):
            address = self.scratch + self.layout.stored_at + number * size
            places[name] = Place(self.real, address, pitch)
        if self.form.stores_in_result:
            (result,) = self.chosen(Extent.ENTRY, results=True)
            places[self.program.stored[0]] = places[result.name]
        return Tile(span.rows, span.entries, span.first_entry, places)

    def column_sums(self, port: Port, part: Value) -> Place:
        offset = part * self.layout.length * self.real.dtype.itemsize
        return Place(self.real, self.arrays[port] + offset)

    def prefetching(self, tile: Tile, operands: _Span, results: _Span | None = None) -> Tile:
        """With a request for the memory that the operands, and the results, have at other spans."""
        places = dict(tile.places)
        for port in (port for port in self.ports if port.extent is Extent.ENTRY):
            if span := results if port.is_result else operands:
                # A copy in scratch is as long as a dense original, so one offset serves both.
                own = places[port.name]
                ahead = self.corner(port, span) - own.address
                if self.form.is_wide and vector_bytes() < 64:
                    # A Zen prefetches into its L1 cache, where a whole tile has no room.
                    is_dense = own.pitch == tile.rows * own.fmt.storage.itemsize
                    is_direct = self.routes[port].read(Route).transfer == 0
                    ahead = select(is_direct, select(is_dense, _NEAR, own.pitch), ahead)
                places[port.name] = own._replace(ahead=ahead)
        return tile._replace(places=places)

    def fetched(self, span: _Span, *extents: Extent) -> dict[str, Place]:
        for port in (ports := self.chosen(*extents)):
            self.transfer(port, span)
        return {port.name: self.place_of(port, span) for port in ports}

    def corner(self, port: Port, span: _Span) -> Value:
        route: Route[Value] = self.routes[port].read(Route)
        outer = offset_of(Pointer(route.outer_axes), self.layout.outer_rank, span.outer)
        inner = span.first_row * route.row_stride + span.first_entry * route.entry_stride
        return self.arrays[port] + outer + inner

    def lines_of(self, port: Port, span: _Span) -> tuple[Value | int, Value, Value, Value]:
        """(lines, their width, the first element, the elements from line to line).

        Elements are numbered in the order of the axes of the port's `Route`.
        """
        length, inner = self.layout.length, self.layout.inner
        row = span.outer * inner + span.first_row
        if port.extent is Extent.ROW:
            return 1, span.rows, row, span.rows
        if port.extent is Extent.COLUMN:
            return 1, span.entries, span.first_entry, span.entries
        if self.form.is_across:
            first = (span.outer * length + span.first_entry) * inner + span.first_row
            return span.entries, span.rows, first, inner
        return span.rows, span.entries, row * length + span.first_entry, length

    def place_of(self, port: Port, span: _Span) -> Place:
        assert port.fmt is not None
        route: Route[Value] = self.routes[port].read(Route)
        is_direct, size = route.transfer == 0, port.fmt.storage.itemsize
        address = select(is_direct, self.corner(port, span), self.scratch + route.scratch_at)
        pitch = route.entry_stride if self.form.is_across else route.row_stride
        return Place(
            port.fmt, address, select(is_direct, pitch, self.lines_of(port, span)[1] * size)
        )

    def transfer(self, port: Port, span: _Span) -> None:
        assert port.fmt is not None
        route: Route[Value] = self.routes[port].read(Route)
        lines, width, first, pitch = self.lines_of(port, span)
        with when(route.transfer != 0):
            joined = select(width == pitch, lines, 1)  # lines that adjoin are copied as one
            for line in each(0, lines, joined):
                room = self.scratch + route.scratch_at + line * width * port.fmt.storage.itemsize
                source = self.arrays[port], self.routes[port]
                call_address(route.transfer, room, *source, first + line * pitch, width * joined)


@cache
def row_loop(program: RowProgram, ports: tuple[Port, ...], real: Format, form: Form) -> int:
    def loop(first: Value, end: Value, pointers: Pointer, constants: Pointer) -> Value:
        tasks = _Tasks(program, ports, real, form, pointers, constants)
        has_scratch = tasks.memory != 0
        for task in each(first, select(has_scratch, end, first)):
            tasks.run(task)
        free(tasks.memory)
        return select(has_scratch, OK, NO_MEMORY)

    return compile_loop(f"{program.name}_{'across' if form.is_across else 'along'}", loop)
