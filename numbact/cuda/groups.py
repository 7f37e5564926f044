"""Combine a value over a group of a block's threads: by shuffles in a warp, and then across warps.

A group is the threads whose numbers differ only in a run of bits. Every thread of the block must
take part, and all of a group get the same bits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbact.cuda.driver import BLOCK
from numbact.elements import named_scalar
from numbact.maths.primitives import primitive

WARP_BITS, BLOCK_BITS = 5, BLOCK.bit_length() - 1

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_SHARED_MEMORY, _BUTTERFLY = 3, 3


def _nvvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.nvvm.{name}")
    return builder.call(function, arguments)


@primitive
def _shuffle(_: Any, value: Any, distance: Any) -> Any:
    """The value of the lane whose number is this one's xor `distance`."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        words = builder.bitcast(values[0], ir.VectorType(_I32, value.bitwidth // 32))
        outcome = ir.LiteralStructType([_I32, ir.IntType(1)])
        for place in map(_I32, range(words.type.count)):
            operands = builder.extract_element(words, place), builder.trunc(values[1], _I32)
            moved = _nvvm(
                builder, "shfl.sync.i32", outcome, _I32(-1), _I32(_BUTTERFLY), *operands, _I32(31)
            )
            words = builder.insert_element(words, builder.extract_value(moved, 0), place)
        return builder.bitcast(words, values[0].type)

    return value(value, types.int64), generate


def _shared_cell(builder: Any, kind: Any, index: Any) -> Any:
    name = f"numbact_exchange_{kind}"
    if (cells := builder.module.globals.get(name)) is None:
        cells = ir.GlobalVariable(builder.module, ir.ArrayType(kind, BLOCK), name, _SHARED_MEMORY)
        cells.linkage, cells.initializer = "linkonce_odr", cells.value_type(ir.Undefined)
    return builder.gep(cells, [_I64(0), index])


@primitive
def _publish(_: Any, index: Any, value: Any) -> Any:
    """Once every thread has read what was there before, and until all can read this."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        _nvvm(builder, "barrier0", ir.VoidType())
        builder.store(values[1], _shared_cell(builder, values[1].type, values[0]))
        _nvvm(builder, "barrier0", ir.VoidType())

    return types.none(types.int64, value), generate


@primitive
def _published(_: Any, index: Any, like: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.load(_shared_cell(builder, values[1].type, values[0]))

    return like(types.int64, like), generate


@cache
def combiner(name: str, join: Callable[[float, float], float]) -> Callable[..., float]:
    """`combine(value, (thread, low, high))`, for the group with bits `low` to `high` − 1."""

    def combine(value: float, group: tuple[int, int, int]) -> float:
        thread, low, high = group
        bit = low
        while bit < high and bit < WARP_BITS:
            value = join(value, _shuffle(value, 1 << bit))
            bit += 1
        if bit < high:
            _publish(thread, value)
            step = 1 << bit
            member = thread >> high << high | thread & step - 1
            value, end = _published(member, value), member + (1 << high)
            while member + step < end:
                member += step
                value = join(value, _published(member, value))
        return value

    return named_scalar(f"group_{name}", combine)
