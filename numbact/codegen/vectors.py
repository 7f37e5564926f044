"""Explicit vectors in traced code, for loops that LLVM's vectoriser would not get right.

A vector may be wider than the processor's. LLVM then splits it, which interleaves the parts.
"""

from collections.abc import Callable, Iterable, Iterator

from llvmlite import ir

from numbact.codegen.control import each, when
from numbact.codegen.memory import Pointer
from numbact.codegen.symbolic import (
    I32,
    VOID,
    Value,
    as_value,
    builder,
    call_symbol,
    mangled,
    minimum,
    vector_of,
)

Join = Callable[[Value, Value], Value]


def _numbers(numbers: Iterable[int]) -> ir.Constant:
    return vector_of(I32, len(own := [*numbers]))(own)


def lane_numbers(lanes: int) -> Value:
    return Value(_numbers(range(lanes)))


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask that has the first `count` lanes, or all."""
    return lane_numbers(lanes) < minimum(count, lanes).to(I32)


def covering(count: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """Loops over (start, mask). Only a last, short vector has one, as masked stores are slow."""
    full = count & -lanes
    for start in each(0, full, lanes):
        yield start, None
    with when(full < count):
        yield full, first_lanes(count - full, lanes)


def load(place: Pointer, lanes: int, mask: Value | None = None) -> Value:
    """Lanes that the mask leaves out are not read, and are 0."""
    zeros = Value((kind := vector_of(place.kind, lanes))(None))
    pointer = place.view(kind).ir
    if mask is None:
        return Value(builder().load(pointer, align=1))
    return call_symbol(f"llvm.masked.load.{mangled(zeros)}.p0", kind, Value(pointer), mask, zeros)


def store(place: Pointer, value: Value, lanes: int, mask: Value | None = None) -> None:
    value = as_value(value, place.kind).splat(lanes)
    pointer = place.view(value.ir.type).ir
    if mask is None:
        builder().store(value.ir, pointer, align=1)
    else:
        call_symbol(f"llvm.masked.store.{mangled(value)}.p0", VOID, value, Value(pointer), mask)


def _shuffled(value: Value, lanes: Iterable[int]) -> Value:
    return Value(builder().shuffle_vector(value.ir, value.ir, _numbers(lanes)))


def padded(value: Value, lanes: int) -> Value:
    """With zeros after it, up to so many lanes."""
    chosen = _numbers(min(lane, value.lanes) for lane in range(lanes))
    return Value(builder().shuffle_vector(value.ir, value.ir.type(None), chosen))


def halved(value: Value, join: Join, lanes: int, groups: int = 1) -> Value:
    """The halves of each group of lanes joined, until so many are left. All are powers of two."""
    while value.lanes > lanes:
        half = value.lanes // groups // 2
        low = [lane for lane in range(value.lanes) if not lane & half]
        value = join(_shuffled(value, low), _shuffled(value, (lane + half for lane in low)))
    return value


def folded(value: Value, join: Join) -> Value:
    """All lanes joined into one number, pairwise."""
    return Value(builder().extract_element(halved(value, join, 1).ir, I32(0)))
