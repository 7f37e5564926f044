"""Explicit vectors in traced code, for loops that LLVM's vectoriser would not get right.

A vector may be wider than the processor's. LLVM then splits it, which interleaves the parts.
"""

from collections.abc import Callable, Iterator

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


def _numbers(start: int, stop: int) -> ir.Constant:
    return vector_of(I32, stop - start)([*range(start, stop)])


def lane_numbers(lanes: int) -> Value:
    return Value(_numbers(0, lanes))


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


def folded(value: Value, join: Callable[[Value, Value], Value]) -> Value:
    """All lanes joined into one number, pairwise. Their count is a power of two."""
    while (half := value.lanes // 2) > 0:
        low, high = (
            Value(builder().shuffle_vector(value.ir, value.ir, _numbers(start, start + half)))
            for start in (0, half)
        )
        value = join(low, high)
    return Value(builder().extract_element(value.ir, I32(0)))
