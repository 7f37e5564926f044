"""A summed result: a Map's terms, added along the axes where the result broadcasts to x.

Terms are formed and added in float64, in short runs whose totals are added with compensation.
The order depends on the shapes and on x's order of axes, never on the dtypes or the threads.
"""

import math
from functools import cache
from typing import Generic, NamedTuple

from numbact.codegen.control import Local, Simd, as_long_as, each, when
from numbact.codegen.memory import Pointer, call_address, offset_of, on_stack
from numbact.codegen.symbolic import F64, I64, Value, as_value, minimum, select, type_of
from numbact.core.dtypes import Format, Shape
from numbact.core.layout import by_stride
from numbact.core.views import View
from numbact.cpu.casts import narrow
from numbact.cpu.loop import OK, Word, compile_loop
from numbact.maths.primitives import add_in_any_order, compensated, two_sum

# So many terms are formed at a time, and so many added plainly.
_CHUNK, _RUN = 1024, 256
SHORTEST_PIECE, _MOST_PIECES = 1 << 14, 32


class Reduction(NamedTuple, Generic[Word]):
    """Term i belongs to place (i // inner) % places. Threads take whole pieces of the terms.

    The totals have two rows for each piece: the sum of each place, and its rounding error.
    """

    size: Word
    pieces: Word
    places: Word
    inner: Word


class Summing(NamedTuple, Generic[Word]):
    """The constants of `summing_loop`. Its operands are the totals, then those of the terms."""

    reduction: Word
    terms: Word  # a loop that writes them, contiguously
    terms_constants: Word
    operands: Word


class Combining(NamedTuple, Generic[Word]):
    """The constants of `combining_loop`. Its operands are the result and the totals."""

    reduction: Word
    rank: Word
    axes: Word  # the result's, in the order of the places


def reduction_of(x: View, shape: Shape) -> tuple[Reduction[int], list[int]]:
    """With the order in which to visit x's axes. `shape` is the result's, with as many axes."""
    # Memory order is quickest, but summed axes between kept ones must move behind them.
    order = [*by_stride(range(x.ndim), x.strides)]
    kept = [axis for axis in order if shape[axis] > 1]
    outer = order[: order.index(kept[0])] if kept else []
    inner = [axis for axis in order if axis not in outer + kept]
    places = math.prod(shape)
    pieces = max(1, min(_MOST_PIECES, x.size // max(SHORTEST_PIECE, _RUN * places)))
    inner_size = math.prod(x.shape[axis] for axis in inner)
    return Reduction(x.size, pieces, places, inner_size), outer + kept + inner


def _accumulate(totals: Pointer, places: Value, term: Value) -> None:
    totals[0], lost = two_sum(totals[0], term)
    totals[places] += lost


def _add_chunk(
    reduction: Reduction[Value], totals: Pointer, terms: Pointer, start: Value, stop: Value
) -> None:
    _, _, places, inner = reduction
    position, place, offset = Local(start), Local(start // inner % places), Local(start % inner)
    for _ in as_long_as(lambda: position.get() < stop):
        here, own, left = terms + position.get(), totals + place.get(), stop - position.get()
        with when(inner == 1):
            length = minimum(left, places - place.get())
            for i in each(0, length, simd=Simd()):
                _accumulate(own + i, places, here[i])
            place.add(length)
            position.add(length)
        with when(inner != 1):
            length = minimum(minimum(left, inner - offset.get()), _RUN)
            run = Local(as_value(0, F64))
            for i in each(0, length, simd=Simd(interleave=4)):
                run.set(add_in_any_order(run.get(), here[i]))
            _accumulate(own, places, run.get())
            is_done = offset.get() + length == inner
            offset.set(select(is_done, 0, offset.get() + length))
            place.add(is_done.to(I64))
            position.add(length)
        place.set(select(place.get() == places, 0, place.get()))


@cache
def summing_loop() -> int:
    """Its steps are the pieces."""

    def loop(first: Value, end: Value, pointers: Pointer, constants: Pointer) -> int:
        own: Summing[Value] = constants.read(Summing)
        reduction: Reduction[Value] = Pointer(own.reduction).read(Reduction)
        size, pieces, places, _ = reduction
        buffer, operands = on_stack(_CHUNK, F64), on_stack(own.operands)
        for number in each(1, own.operands):
            operands[number] = pointers[number]
        for piece in each(first, end):
            totals = Pointer(pointers[0], F64) + 2 * places * piece
            for place in each(0, 2 * places, simd=Simd()):
                totals[place] = 0
            last = size * (piece + 1) // pieces
            for start in each(size * piece // pieces, last, _CHUNK):
                # The buffer stands for an array of all the terms, of which only these are written.
                terms, stop = buffer + -start, minimum(start + _CHUNK, last)
                operands[0] = terms.address
                call_address(own.terms, start, stop, operands, own.terms_constants)
                _add_chunk(reduction, totals, terms, start, stop)
        return OK

    return compile_loop("sum_pieces", loop)


@cache
def combining_loop(fmt: Format) -> int:
    """Its steps are the places, whose pieces it adds up in the first one's rows."""

    def loop(first: Value, end: Value, pointers: Pointer, constants: Pointer) -> int:
        own: Combining[Value] = constants.read(Combining)
        reduction: Reduction[Value] = Pointer(own.reduction).read(Reduction)
        _, pieces, places, _ = reduction
        for place in each(first, end):
            totals = Pointer(pointers[1], F64) + place
            for piece in each(1, pieces):
                _accumulate(totals, places, totals[2 * places * piece])
                totals[places] += totals[2 * places * piece + places]
            address = pointers[0] + offset_of(Pointer(own.axes), own.rank, place)
            total = compensated(totals[0], totals[places])
            Pointer(address, type_of(fmt.storage))[0] = narrow(total, fmt)
        return OK

    return compile_loop("combine_pieces", loop)
