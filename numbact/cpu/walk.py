"""Take a SIMD loop over operands of any strides, a stretch of the result at a time.

An operand that is contiguous along a stretch is used where it lies, and any other passes through a
buffer on the stack. One compiled walker serves every function and dtype.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from numbact.core.dtypes import Array, Shape
from numbact.core.layout import Axis, by_stride, merged_axes
from numbact.cpu.launcher import Plan
from numbact.cpu.loops import compile_loop
from numbact.cpu.native import advanced, call_loop, offset_of, on_stack, pointer_at, stack_space
from numbact.cpu.simd import folder
from numbact.maths.primitives import scalar

Layout = tuple[int, Shape]  # the bytes of an element, and the strides

_OUT, _GRAD, _X, _FIRST_PARAMETER, OPERANDS = 0, 1, 2, 3, 5
_BUFFER_BYTES = 4096
# A contiguous run at least this long is worth a call of the loop to itself.
_LONG_RUN = 128

# The walker's constants: the loop, its own constants or 0 for the parameters' addresses, the
# elements that a buffer holds, and the place of each operand's table, or 0.
_LOOP, _CONSTANTS, _STRETCH, _TABLES = range(4)
# A table: bytes of an element, whether it is used where it lies, the rank, and then two or more
# pairs of a length and a stride, innermost first.
_SIZE, _IS_DIRECT, _RANK, _AXES = range(4)

_fold_singly, _fold = folder(1, 4), folder(0, 1)


@scalar
def _load(i: int, state: int, run: Any) -> int:
    buffer, address, step = run
    buffer[i] = pointer_at(address + i * step, buffer)[0]
    return state


@scalar
def _store(i: int, state: int, run: Any) -> int:
    buffer, address, step = run
    pointer_at(address + i * step, buffer)[0] = buffer[i]
    return state


@scalar
def _repeat(i: int, value: Any, buffer: Any) -> Any:
    buffer[i] = value
    return value


@scalar
def _copy(buffer: Any, base: int, table: Any, start: int, count: int, is_out: bool) -> None:
    axes = advanced(table, _AXES)
    length, step, rows, pitch = axes[0], axes[1], axes[2], axes[3]
    row, column = start // length, start % length
    rows_left = address = 0
    while count:
        if not rows_left:  # divisions are slow, so the second axis is followed by addition
            address, rows_left = (
                base + offset_of(advanced(axes, 2), table[_RANK] - 1, row),
                rows - row % rows,
            )
        run = min(length - column, count)
        if is_out:
            _fold_singly(_store, run, 0, (buffer, address + column * step, step))
        elif step:
            _fold_singly(_load, run, 0, (buffer, address + column * step, step))
        else:
            _fold(_repeat, run, pointer_at(address, buffer)[0], buffer)
        buffer, count = advanced(buffer, run), count - run
        row, column, address, rows_left = row + 1, 0, address + pitch, rows_left - 1


@scalar
def _move(
    likes: Any, buffer: int, base: int, table: Any, start: int, count: int, is_out: bool
) -> None:
    if table[_SIZE] == 2:
        _copy(pointer_at(buffer, likes[0]), base, table, start, count, is_out)
    elif table[_SIZE] == 4:
        _copy(pointer_at(buffer, likes[1]), base, table, start, count, is_out)
    else:
        _copy(pointer_at(buffer, likes[2]), base, table, start, count, is_out)


def _walk(start: int, stop: int, like_2: Any, like_4: Any, arrays: Any, layout: Any) -> None:
    likes, buffers = (like_2, like_4, layout), stack_space(OPERANDS * _BUFFER_BYTES)
    listed = on_stack((start, start, start, start, start))
    places, rows = pointer_at(listed, layout), pointer_at(stack_space(8 * OPERANDS), layout)
    for operand in range(OPERANDS):
        if layout[_TABLES + operand]:
            rows[operand] = start // layout[layout[_TABLES + operand] + _AXES]
    while start < stop:
        count = min(stop - start, layout[_STRETCH])
        for operand in range(OPERANDS):
            table = advanced(layout, layout[_TABLES + operand])
            if layout[_TABLES + operand] and table[_IS_DIRECT]:
                # No stretch passes the end of such a row, so rows are counted without a division.
                length = table[_AXES]
                rows[operand] += start == (rows[operand] + 1) * length
                column = start - rows[operand] * length
                count = min(count, length - column)
                row = offset_of(advanced(table, _AXES + 2), table[_RANK] - 1, rows[operand])
                places[operand] = arrays[operand] + row + column * table[_SIZE]
        # The inputs, then the loop, then the result: in one place, which keeps the code short.
        for turn in range(1, OPERANDS + 1):
            operand = turn % OPERANDS
            table = advanced(layout, layout[_TABLES + operand])
            is_staged = layout[_TABLES + operand] != 0 and not table[_IS_DIRECT]
            if is_staged:
                places[operand] = buffers + operand * _BUFFER_BYTES
            if operand == _OUT:
                constants = layout[_CONSTANTS] or listed + 8 * _FIRST_PARAMETER
                call_loop(
                    layout[_LOOP], 0, count, places[_OUT], places[_GRAD], places[_X], constants
                )
            if is_staged:
                _move(likes, places[operand], arrays[operand], table, start, count, operand == _OUT)
        start += count


@cache
def _walker() -> int:
    return compile_loop("walk", _walk, *map(np.dtype, (np.uint16, np.uint32, np.int64, np.int64)))


def walking_plan(
    loop: int, constants: Array | None, grain: int, shape: Shape, layouts: Sequence[Layout | None]
) -> Plan:
    """A plan for (out, grad, x, two parameters), given those that are there, of the same shape.

    Without `constants`, the loop gets the addresses of the parameters' elements in their place.
    """
    out = layouts[_OUT]
    assert out is not None
    order, tables, stretch = by_stride(range(len(shape)), out[1]), [0] * OPERANDS, 1 << 62
    words: list[int] = []
    for operand, layout in enumerate(layouts):
        if layout is None:
            continue
        size, strides = layout
        axes = merged_axes(shape, [strides], order) or [Axis(1, (size,))]
        is_direct = axes[0].strides == (size,) and (len(axes) == 1 or axes[0].length >= _LONG_RUN)
        axes += [Axis(1, (0,))] * (2 - len(axes))
        stretch = stretch if is_direct else min(stretch, _BUFFER_BYTES // size)
        tables[operand] = _TABLES + OPERANDS + len(words)
        words += [size, is_direct, len(axes), *(n for a in axes for n in (a.length, *a.strides))]
    address = 0 if constants is None else constants.ctypes.data
    layout_words = np.array([loop, address, stretch, *tables, *words], np.int64)
    return Plan(_walker(), layout_words, grain, arrays=OPERANDS, keeps=constants)
