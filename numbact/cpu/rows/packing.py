"""Copy between an operand and a tile. The row loops call these by address, to serve every dtype."""

from collections.abc import Callable
from functools import cache, partial
from typing import Generic, NamedTuple

import numpy as np

from numbact.codegen.compiler import c_function
from numbact.codegen.control import Simd, each, when
from numbact.codegen.memory import CACHE_LINE, Pointer, offset_of, on_stack, prefetch, size_of
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import I64, Value, as_value, minimum, select, type_of
from numbact.core.dtypes import DType, Format
from numbact.cpu.casts import cast, narrow, storage_type, visit_run
from numbact.cpu.loop import OK, Word
from numbact.cpu.rows.tiling import Tiling
from numbact.maths.primitives import mul

# The processor does not foresee short lines that lie a page apart.
_PAGE, _LINES_AHEAD = 4096, 6
_BUFFERED = 256


class Place(NamedTuple):
    """Which part of the operands a tile holds."""

    first: Value  # the number of its first line
    lines: Value
    outer: Value  # its index on the outer axes
    start: Value  # and on the inner one
    width: Value
    pitch: Value  # from line to line in the tile, in elements


class _Table(NamedTuple, Generic[Word]):
    """An operand's layout. A length and a stride for each line axis and outer axis follow."""

    step: Word  # along a line
    stream_pitch: Word  # these two are for `stream_of`
    stream_step: Word
    line_rank: Word
    outer_rank: Word


def table_of(tiling: Tiling, operand: int, itemsize: int) -> list[int]:
    axes = tiling.line_axes + tiling.outer_axes
    pairs = [word for axis in axes for word in (axis.length, axis.strides[operand])] or [1, 0]
    step, pitch, stream = tiling.inner.strides[operand], pairs[1], (0, 0)
    if step == itemsize:
        stream = pitch, step
    elif (pitch, step) == (itemsize, tiling.lines * itemsize):  # short rows, transposed
        stream = tiling.width * itemsize, itemsize
    return [*_Table(step, *stream, len(tiling.line_axes), len(tiling.outer_axes)), *pairs]


def _corner(address: Value, table_at: Value, place: Place) -> tuple[_Table[Value], Pointer, Value]:
    """(the table, its line axes, the address of the tile's start in line 0)."""
    table: _Table[Value] = Pointer(table_at).read(_Table)
    axes = Pointer(table_at) + size_of(_Table)
    outer = offset_of(axes + 2 * table.line_rank, table.outer_rank, place.outer)
    return table, axes, address + place.start * table.step + outer


def stream_of(address: Value, table_at: Value, place: Place) -> tuple[Value, Value, Value]:
    """(a, b, c), where a + line·b + i·c runs through a tile's memory. c is 0 if it is scattered."""
    table, axes, corner = _corner(address, table_at, place)
    first = corner + offset_of(axes, table.line_rank, place.first)
    return first, table.stream_pitch, table.stream_step


Move = Callable[[Pointer, Pointer, Value], None]  # (in the tile, in the operand, a number)


def _transfer(name: str, move: Move, dtype: DType, real: Format, *, packs: bool = False) -> int:
    """`transfer(operand, table, tile, place, numbers)`. One that `packs` also pads the lines.

    `numbers` has the one for `move`, and the padding.
    """
    size, kind, lanes = dtype.itemsize, type_of(real.dtype), vector_bytes() // real.dtype.itemsize

    def move_entry(line: Pointer, number: Value, i: Value, element: Pointer) -> None:
        move(line + i, element, number)

    def move_line(line: Pointer, address: Value, step: Value, width: Value, number: Value) -> None:
        # Converting 16 bits is worth vectors, even at the price of a second copy.
        is_buffered = (step != size) & (step != 0) & (size == 2)
        buffer, most = (
            on_stack(_BUFFERED, storage_type(dtype)),
            select(is_buffered, _BUFFERED, width),
        )
        for start in each(0, width, most):
            count, first = minimum(width - start, most), address + start * step
            buffered = select(is_buffered, count, 0)
            for i in each(0, buffered, simd=Simd(1, 4)) if packs and size == 2 else ():
                buffer[i] = Pointer(first + i * step, buffer.kind)[0]
            run = select(is_buffered, buffer.address, first), select(is_buffered, size, step), count
            visit_run(*run, dtype, partial(move_entry, line + start, number), lanes)
            for i in each(0, buffered, simd=Simd(1, 4)) if not packs and size == 2 else ():
                Pointer(first + i * step, buffer.kind)[0] = buffer[i]

    def transfer(
        array: Value, table_at: Value, tile: Value, place_at: Value, numbers: Value
    ) -> int:
        place = Pointer(place_at).read(Place)
        table, axes, corner = _corner(array, table_at, place)
        number, padding, step = Pointer(numbers, kind)[0], Pointer(numbers, kind)[1], table.step
        # Lines that adjoin are moved as one.
        adjoin = (table.line_rank == 1) & (place.width == place.pitch)
        adjoin &= axes[1] == place.width * step
        lines, joined = (
            select(adjoin, 1, place.lines),
            select(adjoin, place.lines, as_value(1, I64)),
        )
        width, pitch = place.width * joined, place.pitch * joined
        is_sparse = (step == size) & (abs(axes[1]) >= _PAGE) & (width * size < _PAGE)
        for index in each(0, lines):
            line = Pointer(tile, kind) + index * pitch
            address = corner + offset_of(axes, table.line_rank, place.first + index)
            with when(is_sparse & (index + _LINES_AHEAD < lines)):
                prefetch(address + _LINES_AHEAD * axes[1], width * size + CACHE_LINE - 1)
            move_line(line, address, step, width, number)
            for i in each(width, pitch, simd=Simd()) if packs else ():
                line[i] = padding
        return OK

    return c_function(name, transfer)


@cache
def packer(dtype: DType, real: Format) -> int:
    """For floats, integers and booleans, in either byte order. Its number is a sign."""

    def pack(entry: Pointer, element: Pointer, sign: Value) -> None:
        entry[0] = mul(cast(element[0], dtype, real), sign)

    return _transfer("pack", pack, dtype, real, packs=True)


@cache
def unpacker(fmt: Format) -> int:
    def unpack(entry: Pointer, element: Pointer, _: Value) -> None:
        element[0] = narrow(entry[0], fmt)

    return _transfer("unpack", unpack, fmt.dtype, fmt.computing)


@cache
def masked_filler(real: Format) -> int:
    """Its operand is a mask. Where that is false, it puts its number into the tile."""

    def fill(entry: Pointer, element: Pointer, number: Value) -> None:
        entry[0] = select(element[0] != 0, entry[0], number)

    return _transfer("masked_fill", fill, np.dtype(bool), real)
