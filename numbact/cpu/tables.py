"""Costly functions of one 16-bit input, looked up in a table of all 65,536 results.

The computing loops fill the tables, so the bits are theirs. Slopes are kept in float32, so that
the product with grad is still rounded only once.
"""

from collections.abc import Sequence
from functools import cache
from weakref import WeakValueDictionary

import numpy as np

from numbact.codegen.control import Simd
from numbact.codegen.memory import Pointer
from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import F32, I16, I64, Value, select
from numbact.core.dtypes import FLOAT32, Array, Format, converted
from numbact.core.maps import Cost, Map
from numbact.cpu import plans
from numbact.cpu.casts import widen
from numbact.cpu.float_mode import blocks
from numbact.cpu.loop import OK, Arena, Loop, compile_loop
from numbact.cpu.map_loops import (
    Reads,
    arrays_at,
    computing_loop,
    emit_elements,
    emit_pairs,
)
from numbact.maths.subnormals import tail_product

_SIZE = 1 << 16
# A table has at most 256 KiB, so this holds them to 64 MiB.
MAX_TABLES = 256

# The plans own the tables, and those that differ only in layout share one.
TABLES: WeakValueDictionary[tuple[object, ...], Array] = WeakValueDictionary()


def lookup(
    arena: Arena, operation: Map, reads: Reads, numbers: Sequence[float], fmt: Format
) -> Loop | None:
    """None unless a table can serve, and pays."""
    # With 512-bit vectors, one exponential is computed faster than it is looked up.
    is_costly = operation.cost >= (Cost.HEAVY if vector_bytes() >= 64 else Cost.EXPONENTIAL)
    arrays = [position for position, own in enumerate(reads) if own]
    if not (fmt.is_16_bit and is_costly and arrays == [*range(1 + operation.is_backward)]):
        return None
    if (table := TABLES.get(key := (operation, fmt, *numbers))) is None:
        if len(TABLES) >= MAX_TABLES:
            plans.PLANS.clear()
        build = _slope_table if operation.is_backward else _value_table
        if (table := build(operation, reads, np.array(numbers, fmt.compute), fmt)) is None:
            return None
        TABLES[key] = table
    loop = (
        _slope_loop(reads[0], fmt, operation.spares_zeros)
        if operation.is_backward
        else _value_loop()
    )
    return Loop(loop, arena.address_of(table))


def _value_table(operation: Map, reads: Reads, numbers: Array, fmt: Format) -> Array:
    table = np.arange(_SIZE, dtype=np.uint16)
    loop = Loop(computing_loop(operation, reads, fmt), numbers.ctypes.data)
    plans.run_loop(loop, _SIZE, table, table)
    return table


def _slope_table(operation: Map, reads: Reads, numbers: Array, fmt: Format) -> Array | None:
    """None where these parameters make a piece flat: no slope gives 0 for an infinite grad."""
    wide = tuple(own and FLOAT32 for own in reads)
    loop = Loop(computing_loop(operation, wide, FLOAT32), numbers.ctypes.data)

    def backward(grad: float) -> Array:
        dx = np.full(_SIZE, grad, np.float32)
        plans.run_loop(loop, _SIZE, dx, dx, _every_value(fmt))
        return dx

    return backward(1.0) if np.isnan(backward(np.nan)).all() else None


@cache
def _every_value(fmt: Format) -> Array:
    return converted(np.arange(_SIZE, dtype=np.uint16).view(fmt.dtype), FLOAT32.dtype)


@cache
def _value_loop() -> int:
    def loop(start: Value, stop: Value, pointers: Pointer, constants: Pointer) -> int:
        out, x = (Pointer(pointers[number], I16) + start for number in range(2))
        table = constants.view(I16)
        # Single loads beat a vector's gather.
        emit_pairs(
            stop - start, [out], [x], lambda bits: [table[bits.to(I64)]], Simd(1, 4, unrolls=True)
        )
        return OK

    return compile_loop("look_up_value", loop)


@cache
def _slope_loop(grad_fmt: Format, fmt: Format, spares_zeros: bool) -> int:
    def loop(start: Value, stop: Value, pointers: Pointer, constants: Pointer) -> int:
        def compute(grad: Value, bits: Value) -> list[Value]:
            dx = tail_product(grad := widen(grad, grad_fmt), constants.view(F32)[bits.to(I64)])
            return [select(grad == 0, 0, dx) if spares_zeros else dx]

        formats = fmt, grad_fmt, fmt
        for first, count in blocks(stop - start, has_tails=True):
            arrays = arrays_at(pointers, start + first, formats)
            emit_elements(count, arrays, formats, 1, compute, Cost.HEAVY)
        return OK

    return compile_loop(f"look_up_slope_{fmt.name}", loop)
