"""The summed results of a Map. Its loop writes a chunk of terms, which then join their totals.

Each element of a result is a place, and has a total. Totals are float64, with compensation where
the terms are too. Threads take whole pieces of the terms, and a piece may need its own copy of the
totals. The order of additions depends on the shapes and the order of axes, never on the threads.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Generic, NamedTuple

from numbact.codegen.compiler import c_function
from numbact.codegen.control import Local, Simd, each, when
from numbact.codegen.memory import CACHE_LINE, Pointer, call_address, on_stack, size_of
from numbact.codegen.symbolic import F64, I8, I64, Type, Value, as_value, minimum, type_of
from numbact.core.dtypes import FLOAT64, Format, Shape
from numbact.core.layout import broadcast_strides, dense_strides
from numbact.cpu.casts import narrow
from numbact.cpu.iterator import runs
from numbact.cpu.loop import OK, Word, compile_loop
from numbact.cpu.map_loops import full_width
from numbact.maths.primitives import add_in_any_order, compensated, two_sum

# So many terms are formed at a time, and so many float64 ones are added plainly.
_CHUNK, _PLAIN_RUN = 1024, 256
SPARE = CACHE_LINE // 8
# A core prefetches past the end of its copy of the totals, and would take another core's lines.
_GAP = 256
SHORTEST_PIECE, _MOST_PIECES = 1 << 12, 32
# All copies of a sum's totals together may have 1/64 as many places as there are terms, or 2048.
_TERMS_PER_PLACE, _FEW_PLACES = 64, 2048


class Pieces(NamedTuple, Generic[Word]):
    """The terms, in order, have the shape (outer, length, inner). Pieces divide the middle axis."""

    number: Word
    outer: Word
    length: Word
    inner: Word
    chunk: Word


class Summing(NamedTuple, Generic[Word]):
    """The constants of `summing_loop`. `Pieces` follows, and then a `Sum` for each.

    Its operands are those of the loop that it drives, with each sum's totals in place of its terms.
    """

    loop: Word
    constants: Word
    operands: Word
    outs: Word
    sums: Word


class Sum(NamedTuple, Generic[Word]):
    adder: Word
    term_bytes: Word
    piece_bytes: Word  # from one piece's totals to the next one's; 0 if they share them
    places: Word  # float64 terms have as many rounding errors, after the totals
    rank: Word
    axes: Word  # of the totals, broadcast to the terms


class Combining(NamedTuple, Generic[Word]):
    """The constants of `combining_loop`. Its operands are the result and the totals."""

    copies: Word
    places: Word
    pitch: Word


def pieces_of(
    shape: Shape, order: Sequence[int], parts: Sequence[Shape]
) -> tuple[Pieces[int], dict[Shape, int]]:
    """(the pieces, how many copies of its totals a sum of each shape in `parts` needs).

    Pieces share the totals of a sum that keeps the divided axis, as they write different places.
    `parts` has the inputs' shapes too. Their gradients are sums of those shapes, so a sum has the
    same bits whether or not it is computed together with them.
    """
    strides = [broadcast_strides(own, dense_strides(own, 1), len(shape)) for own in parts]
    # Neighbouring axes are joined where each part keeps both or neither.
    axes: list[tuple[int, list[bool]]] = []
    for axis in (axis for axis in order if shape[axis] > 1):
        is_kept = [own[axis] != 0 for own in strides]
        length = axes.pop()[0] if axes and axes[-1][1] == is_kept else 1
        axes.append((length * shape[axis], is_kept))
    size, outer = math.prod(shape), 1
    row = axes[-1][0] if axes else 1
    chunk = _CHUNK // row * row or _CHUNK  # of whole rows, whose ends would cost scalar code
    best, copies = Pieces(1, 1, 1, size, chunk), dict.fromkeys(parts, 1)
    for length, is_kept in axes:
        inner = size // (outer * length)
        private = [own for own, keeps in zip(parts, is_kept, strict=True) if not keeps]
        room = max(size // _TERMS_PER_PLACE, _FEW_PLACES) // max(map(math.prod, private), default=1)
        most = min(_MOST_PIECES, size // SHORTEST_PIECE, length, length * inner // _CHUNK, room)
        if (number := 1 << most.bit_length() >> 1) > best.number:
            best = Pieces(number, outer, length, inner, chunk)
            copies = {own: number if own in private else 1 for own in parts}
        outer *= length
    return best, copies


def pitch_of(terms: Format, places: int) -> int:
    """The elements of one copy: the totals, for float64 terms their rounding errors, and a gap."""
    return (2 if terms is FLOAT64 else 1) * places + min(places, _GAP)


def _aligned(totals: Value) -> Value:
    """Their array has SPARE elements more, so that no vector of them straddles two cache lines."""
    return totals + (CACHE_LINE - 1) & -CACHE_LINE


def _total_type(terms: Format) -> Type:
    return F64 if terms.is_float else I64


def _accumulate(terms: Format, totals: Pointer, places: Value, term: Value) -> None:
    if terms is FLOAT64:
        totals[0], lost = two_sum(totals[0], term)
        totals[places] += lost
    else:
        totals[0] += term


@cache
def adder(terms: Format) -> int:
    """Adds `count` terms, from number `start`, to their totals."""
    kind, simd = _total_type(terms), Simd(full_width(8), 4)

    def add(room: Value, base: Value, sum_at: Value, start: Value, count: Value) -> int:
        own: Sum[Value] = Pointer(sum_at).read(Sum)
        for done, address, step, run in runs(base, own.rank, Pointer(own.axes), start, count):
            here, totals = Pointer(room, type_of(terms.storage)) + done, Pointer(address, kind)
            with when(step == 8):
                for i in each(0, run, simd=simd._replace(interleave=2)):
                    _accumulate(terms, totals + i, own.places, here[i])
            with when(step > 8):
                for i in each(0, run):
                    _accumulate(terms, totals + i * (step >> 3), own.places, here[i])
            with when(step == 0):
                length = _PLAIN_RUN if terms is FLOAT64 else _CHUNK
                for first in each(0, run, length):
                    total = Local(as_value(0, kind))
                    for i in each(first, minimum(first + length, run), simd=simd):
                        total.set(add_in_any_order(total.get(), here[i]))
                    _accumulate(terms, totals, own.places, total.get())
        return OK

    return c_function(f"add_{terms.name}", add)


@cache
def summing_loop() -> int:
    """Its steps are the pieces."""

    def loop(first: Value, end: Value, pointers: Pointer, constants: Pointer) -> int:
        own: Summing[Value] = constants.read(Summing)
        pieces: Pieces[Value] = (constants + size_of(Summing)).read(Pieces)
        buffers, operands = on_stack(own.sums * _CHUNK * 8, I8), on_stack(own.operands)
        for number in each(0, own.operands):
            operands[number] = pointers[number]

        def parts(n: Value) -> tuple[Pointer, Sum[Value], Pointer]:
            record = constants + size_of(Summing) + size_of(Pieces) + n * size_of(Sum)
            return record, record.read(Sum), buffers + n * _CHUNK * 8

        def do_chunk(piece: Value, start: Value, stop: Value) -> None:
            for n in each(0, own.sums):
                _, total, buffer = parts(n)
                # The buffer stands for an array of all the terms, of which only these are written.
                operands[own.outs + n] = buffer.address - start * total.term_bytes
            call_address(own.loop, start, stop, operands, own.constants)
            for n in each(0, own.sums):
                record, total, buffer = parts(n)
                base = _aligned(pointers[own.outs + n]) + piece * total.piece_bytes
                call_address(total.adder, buffer, base, record, start, stop - start)

        for piece in each(first, end):
            low, high = (pieces.length * (piece + n) // pieces.number for n in range(2))
            for slab in each(0, pieces.outer * pieces.length, pieces.length):
                last = (slab + high) * pieces.inner
                for start in each((slab + low) * pieces.inner, last, pieces.chunk):
                    do_chunk(piece, start, minimum(start + pieces.chunk, last))
        return OK

    return compile_loop("sum_pieces", loop)


@cache
def combining_loop(terms: Format, fmt: Format) -> int:
    """Each step adds up the copies of one place's total, and writes that element of the result."""

    def loop(first: Value, end: Value, pointers: Pointer, constants: Pointer) -> int:
        own: Combining[Value] = constants.read(Combining)
        out = Pointer(pointers[0], type_of(fmt.storage))
        totals, places = Pointer(_aligned(pointers[1]), _total_type(terms)), own.places
        for copy in each(1, own.copies):
            for place in each(first, end, simd=Simd()):
                other = totals + copy * own.pitch + place
                _accumulate(terms, totals + place, places, other[0])
                if terms is FLOAT64:
                    totals[places + place] += other[places]
        for place in each(first, end, simd=Simd()):
            total = totals[place]
            total = compensated(total, totals[places + place]) if terms is FLOAT64 else total
            out[place] = narrow(total, fmt)
        return OK

    return compile_loop("combine_pieces", loop)
