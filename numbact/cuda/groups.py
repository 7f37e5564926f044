"""Combine a value over a group of a block's threads: by shuffles in a warp, and then across warps.

A group is the threads whose numbers differ only in a run of bits. Every thread of the block must
take part, and all of a group get the same bits.
"""

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir

from numbact.codegen.control import Local, each, when
from numbact.codegen.symbolic import (
    BOOL,
    I32,
    I64,
    VOID,
    Value,
    as_value,
    builder,
    call_symbol,
    maximum,
    minimum,
)
from numbact.cuda.driver import BLOCK

WARP_BITS, BLOCK_BITS = 5, BLOCK.bit_length() - 1

_SHARED_MEMORY, _BUTTERFLY = 3, 3


def _shuffle(value: Value, distance: Value) -> Value:
    """The value of the lane whose number is this one's xor `distance`."""
    words = value.view(ir.VectorType(I32, value.bits // 32)).ir
    every_lane, mode, last_lane = (as_value(each, I32) for each in (-1, _BUTTERFLY, 31))
    for place in map(I32, range(words.type.count)):
        word = Value(builder().extract_element(words, place))
        arguments = every_lane, mode, word, distance.to(I32), last_lane
        moved = call_symbol(
            "llvm.nvvm.shfl.sync.i32", ir.LiteralStructType([I32, BOOL]), *arguments
        )
        words = builder().insert_element(words, builder().extract_value(moved.ir, 0), place)
    return Value(builder().bitcast(words, value.type))


def _shared_cell(like: Value, index: Value) -> object:
    module, name = builder().module, f"numbact_exchange_{like.type}"
    if (cells := module.globals.get(name)) is None:
        cells = ir.GlobalVariable(module, ir.ArrayType(like.type, BLOCK), name, _SHARED_MEMORY)
        cells.linkage, cells.initializer = "linkonce_odr", cells.value_type(ir.Undefined)
    return builder().gep(cells, [I64(0), index.ir])


class Group(NamedTuple):
    """The threads whose numbers in the block differ from this one's in bits low to high − 1."""

    thread: Value
    low: Value
    high: Value

    def combined(self, value: Value, join: Callable[[Value, Value], Value]) -> Value:
        (thread, low, high), total = self, Local(value)
        for bit in each(low, minimum(high, WARP_BITS)):
            total.set(join(total.get(), _shuffle(total.get(), 1 << bit)))
        first_bit = maximum(low, WARP_BITS)
        with when(first_bit < high):
            # The first barrier waits until every thread has read what the cells held before.
            call_symbol("llvm.nvvm.barrier0", VOID)
            builder().store(total.get().ir, _shared_cell(value, thread))
            call_symbol("llvm.nvvm.barrier0", VOID)
            step = 1 << first_bit
            first = thread >> high << high | thread & step - 1
            total.set(Value(builder().load(_shared_cell(value, first))))
            for member in each(first + step, first + (1 << high), step):
                total.set(join(total.get(), Value(builder().load(_shared_cell(value, member)))))
        return total.get()
