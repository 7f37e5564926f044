"""Combine a value over a group of a block's threads: by shuffles in a warp, and then across warps.

A group is the threads whose numbers differ only in a run of bits. Every thread of the block must
take part, and all of a group get the same bits.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from numbact.codegen.control import Local, when
from numbact.codegen.symbolic import (
    BOOL,
    I32,
    I64,
    VOID,
    Value,
    as_value,
    builder,
    call_symbol,
    select,
)
from numbact.cuda.access import VECTOR_BYTES
from numbact.cuda.driver import BLOCK

WARP_BITS, BLOCK_BITS = 5, BLOCK.bit_length() - 1

_SHARED_MEMORY, _BUTTERFLY = 3, 3
# In a smaller group, parting two values again costs more than their common shuffles save.
_FEWEST_BITS_FOR_PAIRS = 3

Join = Callable[[Value, Value], Value]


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


def _shared_cell(number: int, like: Value, index: Value) -> object:
    module, name = builder().module, f"numbact_exchange_{number}_{like.type}"
    if (cells := module.globals.get(name)) is None:
        cells = ir.GlobalVariable(module, ir.ArrayType(like.type, BLOCK), name, _SHARED_MEMORY)
        cells.linkage, cells.initializer = "linkonce_odr", cells.value_type(ir.Undefined)
        cells.align = VECTOR_BYTES
    return builder().gep(cells, [I64(0), index.to(I64).ir])


def any_in_block(condition: Value) -> Value:
    """Whether it holds in any thread of the block, all of which must come here."""
    return call_symbol("llvm.nvvm.barrier0.or", I32, condition.to(I32)) != 0


class Group(NamedTuple):
    """The threads whose numbers in the block differ from this one's in bits low to high − 1."""

    thread: Value
    low: Value
    high: Value
    certain_bits: int = 0  # high − low, if the kernel is for contiguous groups of one size

    def combined(self, values: Sequence[Value], joins: Sequence[Join]) -> list[Value]:
        """Several values go together, so that they share the barriers."""
        if not values:
            return []
        # This waits until every thread has read what the cells held before. Ahead of the shuffles,
        # it also shows the assembler that a warp is together, so that it tests for that no more.
        with when(self.high > WARP_BITS):
            call_symbol("llvm.nvvm.barrier0", VOID)
        return self._in_pairs(values, joins)

    def _in_pairs(self, values: Sequence[Value], joins: Sequence[Join]) -> list[Value]:
        """Two values with the same join travel as one, after the first step.

        Half of the threads then have the first and half the second, as two interleaved groups.
        """
        alike = [[n for n, own in enumerate(joins) if own is join] for join in dict.fromkeys(joins)]
        sets = [numbers[n : n + 2] for numbers in alike for n in range(0, len(numbers), 2)]
        if len(sets) == len(values) or self.certain_bits < _FEWEST_BITS_FOR_PAIRS:
            return self._one_by_one(values, joins)
        distance = 1 << self.low
        is_odd = self.thread & distance != 0

        def swapped(pair: Sequence[Value]) -> Sequence[Value]:
            return [select(is_odd, a, b) for a, b in zip(pair[::-1], pair, strict=True)]

        halved = []
        for numbers in sets:
            own = swapped([values[n] for n in numbers])
            halved.append(joins[numbers[0]](own[0], _shuffle(own[-1], distance)))
        half = self._replace(low=self.low + 1, certain_bits=self.certain_bits - 1)
        found: dict[int, Value] = {}
        totals = half._in_pairs(halved, [joins[n] for n, *_ in sets])
        for numbers, total in zip(sets, totals, strict=True):
            own = swapped([total, _shuffle(total, distance)]) if numbers[1:] else [total]
            found.update(zip(numbers, own, strict=True))
        return [found[n] for n in range(len(values))]

    def _one_by_one(self, values: Sequence[Value], joins: Sequence[Join]) -> list[Value]:
        thread, low, high, certain_bits = self
        totals = [*map(Local, values)]

        def join_with(others: Sequence[Value]) -> None:
            for total, join, other in zip(totals, joins, others, strict=True):
                total.set(join(total.get(), other))

        def cells(warp: Value, offset: int = 0) -> list[object]:
            # Where a warp has few distinct values, those of all warps lie side by side, and one
            # load takes several. Otherwise each lane has a bank of the memory to itself.
            if certain_bits:
                place, pitch = (thread & (1 << low) - 1) << BLOCK_BITS - WARP_BITS | warp, 1
            else:
                place, pitch = warp << WARP_BITS | thread & (1 << WARP_BITS) - 1, 1 << WARP_BITS
            index = place.to(I64) + offset * pitch
            return [_shared_cell(n, value, index) for n, value in enumerate(values)]

        for bit in range(WARP_BITS):
            with when((low <= bit) & (high > bit)):
                join_with([_shuffle(total.get(), as_value(1 << bit)) for total in totals])
        # A group never starts above a warp's bits, so its parts are a warp apart.
        with when(high > WARP_BITS):
            for total, cell in zip(totals, cells(thread >> WARP_BITS), strict=True):
                builder().store(total.get().ir, cell)
            call_symbol("llvm.nvvm.barrier0", VOID)
            first = thread >> high << high - WARP_BITS
            for total, cell in zip(totals, cells(first), strict=True):
                total.set(Value(builder().load(cell)))
            for bit in range(WARP_BITS, BLOCK_BITS):
                with when(high > bit):
                    for offset in range(1 << bit - WARP_BITS, 2 << bit - WARP_BITS):
                        join_with([Value(builder().load(cell)) for cell in cells(first, offset)])
        return [total.get() for total in totals]
