"""Copy between an operand and a tile. The row loops call these by address, to serve every dtype.

An operand's table holds its stride along a line, its two strides for `stream_of`, the ranks of the
line axes and of the outer axes, and then the length and stride of each of those.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from numbact.codegen.compiler import c_function
from numbact.core.dtypes import Format, format_for, is_float
from numbact.cpu.host import codec_for, vector_bytes
from numbact.cpu.memory import pointer_to
from numbact.cpu.native import (
    LINE_BYTES,
    address_of,
    advanced,
    offset_of,
    pointer_at,
    prefetch_range,
    stack_space,
)
from numbact.cpu.rows.tiling import Tiling
from numbact.cpu.simd import folder
from numbact.elements import named_scalar
from numbact.maths.conversions import byte_swapped, unchanged
from numbact.maths.primitives import mul, scalar, select

_STEP, _STREAM_PITCH, _STREAM_STEP, _LINE_RANK, _OUTER_RANK, _AXES = range(6)
# The processor does not foresee short lines that lie a page apart.
_PAGE, _LINES_AHEAD = 4096, 6
_BUFFERED = 256


def table_of(tiling: Tiling, operand: int, itemsize: int) -> list[int]:
    axes = tiling.line_axes + tiling.outer_axes
    pairs = [word for axis in axes for word in (axis.length, axis.strides[operand])]
    step, pitch, stream = tiling.inner.strides[operand], pairs[1] if axes else 0, (0, 0)
    if step == itemsize:
        stream = pitch, step
    elif (pitch, step) == (itemsize, tiling.lines * itemsize):  # short rows, turned
        stream = tiling.width * itemsize, itemsize
    return [step, *stream, len(tiling.line_axes), len(tiling.outer_axes), *pairs]


@scalar
def _corner(address: int, table: Any, outer: int, start: int) -> int:
    outer_axes = advanced(table, _AXES + 2 * table[_LINE_RANK])
    corner: int = address + start * table[_STEP] + offset_of(outer_axes, table[_OUTER_RANK], outer)
    return corner


@scalar
def stream_of(address: int, table: Any, place: Any) -> tuple[int, int, int]:
    """(a, b, c), where a + line·b + i·c runs through a tile's memory. c is 0 if it is scattered."""
    first, _, outer, start, _, _ = place
    address += offset_of(advanced(table, _AXES), table[_LINE_RANK], first)
    return _corner(address, table, outer, start), table[_STREAM_PITCH], table[_STREAM_STEP]


@scalar
def _collect(i: int, address: int, extra: Any) -> int:
    buffer, step = extra
    buffer[i] = pointer_at(address, buffer)[0]
    following: int = address + step
    return following


@scalar
def _spread(i: int, address: int, extra: Any) -> int:
    buffer, step = extra
    pointer_at(address, buffer)[0] = buffer[i]
    following: int = address + step
    return following


def _transfer(
    name: str, move: Callable[..., None], storage: np.dtype[Any], real: Format, pads: bool = False
) -> int:
    """`move(line, i, element, factor)` serves line[i]. A mover that `pads` fills the tile."""
    size, fold_strided = storage.itemsize, folder(1, 4)
    fold = folder(vector_bytes() // real.dtype.itemsize, 1)
    move = named_scalar(name, move)

    def dense_step(i: int, state: int, extra: Any) -> int:
        line, elements, factor = extra
        move(line, i, advanced(elements, i), factor)
        return state

    def strided_step(i: int, state: int, extra: Any) -> int:
        line, like, address, step, factor = extra
        move(line, i, pointer_at(address + i * step, like), factor)
        return state

    def repeated_step(i: int, state: int, extra: Any) -> int:
        line, element, factor = extra
        move(line, i, element, factor)
        return state

    dense, strided = (
        named_scalar(f"{name}_dense", dense_step),
        named_scalar(f"{name}_strided", strided_step),
    )
    repeated = named_scalar(f"{name}_repeated", repeated_step)

    def transfer(
        array: Any,
        table: Any,
        tile: Any,
        first: int,
        lines: int,
        outer: int,
        start: int,
        width: int,
        pitch: int,
        factor: Any,
        padding: Any,
    ) -> None:
        step, rank, axes = table[_STEP], table[_LINE_RANK], advanced(table, _AXES)
        corner = _corner(address_of(array), table, outer, start)
        if rank == 1 and width == pitch and axes[1] == width * step:  # the lines adjoin
            corner, first = corner + first * axes[1], 0
            width = pitch = lines * width
            lines = 1
        buffer = pointer_at(stack_space(_BUFFERED * size), array)
        for number in range(lines):
            line, address = (
                advanced(tile, number * pitch),
                corner + offset_of(axes, rank, first + number),
            )
            if step == size:
                if number + _LINES_AHEAD < lines and abs(axes[1]) >= _PAGE > width * size:
                    prefetch_range(address + _LINES_AHEAD * axes[1], width * size + LINE_BYTES - 1)
                fold(dense, width, 0, (line, pointer_at(address, array), factor))
            elif pads and step == 0:
                fold(repeated, width, 0, (line, pointer_at(address, array), factor))
            elif size == 2:  # converting is worth vectors, even at the price of a second copy
                for i in range(0, width, _BUFFERED):
                    count, first_at = min(width - i, _BUFFERED), address + i * step
                    if pads:
                        fold_strided(_collect, count, first_at, (buffer, step))
                    fold(dense, count, 0, (advanced(line, i), buffer, factor))
                    if not pads:
                        fold_strided(_spread, count, first_at, (buffer, step))
            else:
                fold_strided(strided, width, 0, (line, array, address, step, factor))
            if pads:
                for i in range(width, pitch):
                    line[i] = padding

    tile = pointer_to(real.dtype)
    pointers = pointer_to(storage), types.CPointer(types.int64), tile
    return c_function(
        f"{name}_tile", transfer, types.none(*pointers, *[types.int64] * 6, tile.dtype, tile.dtype)
    )


@scalar
def _truth(byte: int) -> bool:
    return byte != 0


def _reading(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], Callable[..., float]]:
    """(what a kernel sees of this dtype, the function from that to its value)."""
    if is_float(dtype):
        fmt = format_for(dtype)
        return fmt.storage, codec_for(fmt).widen
    if dtype.kind == "b":
        return np.dtype(np.uint8), _truth
    return dtype.newbyteorder("="), unchanged


@cache
def packer(dtype: np.dtype[Any], real: Format) -> int:
    """For floats, integers and booleans, in either byte order."""
    (storage, widen), converted = _reading(dtype), real.dtype.type
    ordered, suffix = (unchanged, "") if dtype.isnative else (byte_swapped, "_swapped")

    def pack(line: Any, i: int, element: Any, sign: float) -> None:
        line[i] = mul(converted(widen(ordered(element[0]))), sign)

    return _transfer(f"gather_{dtype.name}{suffix}_as_{real.name}", pack, storage, real, pads=True)


@cache
def unpacker(fmt: Format) -> int:
    narrow = codec_for(fmt).narrow

    def unpack(line: Any, i: int, element: Any, unused: float) -> None:
        element[0] = narrow(line[i])

    return _transfer(f"scatter_{fmt.name}", unpack, fmt.storage, fmt.computing)


@cache
def masked_filler(real: Format) -> int:
    """Its operand is a mask."""

    def blank(line: Any, i: int, element: Any, blank: float) -> None:
        line[i] = select(element[0] != 0, line[i], blank)

    return _transfer(f"blank_{real.name}", blank, np.dtype(np.uint8), real)
