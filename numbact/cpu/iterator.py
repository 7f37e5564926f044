"""The strided iterator: it runs a loop for contiguous data on any strides and dtypes.

It goes a chunk at a time. An operand that is contiguous along a chunk, and of the loop's dtype, is
used where it lies. Any other is copied through a buffer on the stack, and cast on the way.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Generic, NamedTuple

from numbact.codegen.compiler import c_function
from numbact.codegen.control import Local, as_long_as, each, when
from numbact.codegen.memory import Pointer, call_address, offset_of, on_stack, size_of
from numbact.codegen.symbolic import I8, I64, Value, minimum, type_of
from numbact.core.dtypes import DType, Format, Shape
from numbact.core.layout import Axis, merged_axes
from numbact.core.views import View
from numbact.cpu.casts import cast, visit_run
from numbact.cpu.loop import OK, Arena, Loop, Word, compile_loop

_BUFFER_BYTES = 4096
# A contiguous run is worth a call of the loop to itself if it is long, or leaves no scalar tail.
_LONG_RUN, _WHOLE_VECTORS = 128, 64
_ENDLESS = 1 << 62


class _Iteration(NamedTuple, Generic[Word]):
    """The iterator's constants, which a `Stream` for each operand follows."""

    loop: Word
    constants: Word
    chunk: Word  # the elements that every buffer can hold
    outs: Word
    operands: Word


class Stream(NamedTuple, Generic[Word]):
    transfer: Word  # the function that fills or empties its buffer; 0 if it is used where it lies
    rank: Word  # at least 2
    axes: Word  # the address of a length and a stride for each, innermost first


def iterated(
    arena: Arena,
    loop: Loop,
    operands: Sequence[tuple[View, Format | None]],
    outs: int,
    shape: Shape,
    order: Sequence[int],
) -> Loop:
    """`loop` for the elements of `shape`, with its axes in `order`, outermost first.

    Each operand comes with the format in which the loop takes it, or None if the loop reads one
    element of it by itself, which must then be the same all along the innermost axis.
    """
    streams, chunk, is_needed = list[int](), _ENDLESS, False
    for number, (view, fmt) in enumerate(operands):
        size, transfer = view.dtype.itemsize, 0
        axes = axes_of(view, shape, order)
        is_needed |= len(axes) > 1
        if fmt is not None:
            is_direct = view.dtype == fmt.dtype and axes[0].strides == (size,)
            is_direct &= (
                len(axes) == 1 or axes[0].length >= _LONG_RUN or axes[0].length == _WHOLE_VECTORS
            )
            is_needed |= not is_direct
            if not is_direct:
                chunk = min(chunk, _BUFFER_BYTES // fmt.dtype.itemsize)
                transfer = transfer_function(view.dtype, fmt, number < outs)
        streams += Stream(transfer, *stored_axes(arena, axes))
    if not is_needed:
        return loop
    return Loop(
        _iterator(), arena.words([*_Iteration(*loop, chunk, outs, len(operands)), *streams])
    )


def axes_of(view: View, shape: Shape, order: Sequence[int]) -> list[Axis]:
    """Once it is broadcast to `shape`: innermost first, and at least one."""
    merged = merged_axes(shape, [view.strides_in(len(shape))], order)
    return merged or [Axis(1, (view.dtype.itemsize,))]


def is_uniform_along_rows(view: View, fmt: Format, shape: Shape, order: Sequence[int]) -> bool:
    """Whether a loop for each row can read it as one number, as a channel's weight."""
    inner, *outer = axes_of(view, shape, order)
    is_long = inner.length >= 2 * _LONG_RUN
    return bool(outer) and is_long and inner.strides == (0,) and view.dtype == fmt.dtype


def stored_axes(arena: Arena, axes: Sequence[Axis]) -> tuple[int, int]:
    """(a rank of at least 2, the address of a length and a stride for each axis).

    The length of the outermost axis is left open, so one plan serves a flat call of any size.
    """
    axes = [*axes[:-1], axes[-1]._replace(length=_ENDLESS), *[Axis(1, (0,))] * (2 - len(axes))]
    return len(axes), arena.words(word for length, (step,) in axes for word in (length, step))


def divided(index: Value, length: Value) -> tuple[Value, Value]:
    """`divmod`. A division is slow, and an index along an open axis needs none."""
    quotient = Local(0)
    with when(index >= length):
        quotient.set(index // length)
    return quotient.get(), index - quotient.get() * length


def runs(
    base: Value, rank: Value, axes: Pointer, start: Value, count: Value
) -> Iterator[tuple[Value, Value, Value, Value]]:
    """A loop over `count` elements from number `start`, a part of the innermost axis at a time.

    It gives (the elements before this run, its address, its stride, its length).
    """
    length, step, rows, pitch = (axes[word] for word in range(4))
    row, column = map(Local, divided(start, length))
    done, rows_left, address = Local(0), Local(0), Local(0)
    for _ in as_long_as(lambda: done.get() < count):
        # Divisions are slow, so the second axis is followed by addition.
        with when(rows_left.get() == 0):
            address.set(base + offset_of(axes + 2, rank - 1, row.get()))
            rows_left.set(rows - divided(row.get(), rows)[1])
        run = minimum(length - column.get(), count - done.get())
        yield done.get(), address.get() + column.get() * step, step, run
        done.add(run)
        row.add(1)
        column.set(0)
        address.add(pitch)
        rows_left.add(-1)


@cache
def transfer_function(dtype: DType, fmt: Format, is_out: bool) -> int:
    """`transfer(buffer, operand, stream, start, count)` copies elements from number `start`."""

    def transfer(room: Value, base: Value, stream_at: Value, start: Value, count: Value) -> int:
        stream: Stream[Value] = Pointer(stream_at).read(Stream)
        for done, address, step, run in runs(base, stream.rank, Pointer(stream.axes), start, count):
            buffer = Pointer(room, type_of(fmt.storage)) + done

            def copy(i: Value, element: Pointer, buffer: Pointer = buffer) -> None:
                if is_out:
                    element[0] = buffer[i]
                else:
                    buffer[i] = cast(element[0], dtype, fmt)

            visit_run(address, step, run, dtype, copy)
        return OK

    return c_function("scatter" if is_out else "gather", transfer)


def _iterate(start: Value, stop: Value, pointers: Pointer, constants: Pointer) -> Value:
    own: _Iteration[Value] = constants.read(_Iteration)
    places, rows = on_stack(own.operands), on_stack(own.operands)
    buffers = on_stack(own.operands * _BUFFER_BYTES, I8)
    position, count, status = Local(start), Local(0), Local(OK)

    def stream_at(number: Value) -> Pointer:
        return constants + size_of(_Iteration) + number * size_of(Stream)

    def transfer(first: Value | int, end: Value) -> None:
        for n in each(first, end):
            stream: Stream[Value] = stream_at(n).read(Stream)
            with when(stream.transfer != 0):
                arguments = places[n], pointers[n], stream_at(n), position.get(), count.get()
                call_address(stream.transfer, *arguments)

    for n in each(0, own.operands):
        places[n] = (buffers + n * _BUFFER_BYTES).address
        rows[n], _ = divided(start, Pointer(stream_at(n).read(Stream).axes)[0])
    for _ in as_long_as(lambda: position.get() < stop):
        count.set(minimum(stop - position.get(), own.chunk))
        for n in each(0, own.operands):
            stream: Stream[Value] = stream_at(n).read(Stream)
            with when(stream.transfer == 0):
                # No chunk passes the end of such a row, so rows are counted without a division.
                axes = Pointer(stream.axes)
                rows[n] += (position.get() == (rows[n] + 1) * axes[0]).to(I64)
                column = position.get() - rows[n] * axes[0]
                count.set(minimum(count.get(), axes[0] - column))
                row = pointers[n] + offset_of(axes + 2, stream.rank - 1, rows[n])
                places[n] = row + column * axes[1]
        is_buffered = own.chunk != _ENDLESS
        with when(is_buffered):
            transfer(own.outs, own.operands)
        status.set(status.get() | call_address(own.loop, 0, count.get(), places, own.constants))
        with when(is_buffered):
            transfer(0, own.outs)
        position.add(count.get())
    return status.get()


@cache
def _iterator() -> int:
    return compile_loop("iterate", _iterate)
