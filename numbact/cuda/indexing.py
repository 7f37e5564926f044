"""From a thread's number to its elements' addresses, for any strides.

The host describes each axis, innermost first, as (length, multiplier, shift, *strides). The
multiplier and the shift divide by the length, which a GPU has no instruction for.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbact.core.dtypes import Shape
from numbact.core.layout import Axis
from numbact.maths.primitives import primitive

# The axes that one launch can follow. Each costs kernel arguments; an unused one, no time.
RANK = 4

_I64 = ir.IntType(64)


def axes_type(operands: int, rank: int = RANK) -> Any:
    return types.UniTuple(types.UniTuple(types.int64, 3 + operands), rank)


def packed_axes(axes: Sequence[Axis], operands: int, rank: int = RANK) -> Shape:
    """The arguments for `axes_type`. The outermost axis takes all of the index that is left."""
    numbers: list[int] = []
    for position, (length, strides) in enumerate(axes, 1):
        numbers += [length, *((0, 0) if position == len(axes) else divider(length)), *strides]
    return (*numbers, *[0] * ((3 + operands) * (rank - len(axes))))


def divider(length: int) -> tuple[int, int]:
    """(m, s) with n // length == (n·m >> 64) >> s for all n < 2⁶³. m is given as a signed number.

    This is Granlund and Montgomery's rounded-up reciprocal, which 63-bit n keep within 64 bits.
    """
    bits = (length - 1).bit_length()
    return -(-(1 << 63 + bits) // length) - (1 << 64), bits - 1


@primitive
def element_addresses(_: Any, index: Any, axes: Any, addresses: Any) -> Any:
    """`addresses`, each moved to its operand's element number `index`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        high_product = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_I64, [_I64, _I64]), "llvm.nvvm.mulhi.ull"
        )
        rest, moved = values[0], cgutils.unpack_tuple(builder, values[2])
        places = [cgutils.alloca_once_value(builder, address) for address in moved]
        done = builder.append_basic_block()
        for axis in cgutils.unpack_tuple(builder, values[1]):
            length, multiplier, shift, *strides = cgutils.unpack_tuple(builder, axis)
            outer = builder.lshr(builder.call(high_product, [rest, multiplier]), shift)
            position = builder.sub(rest, builder.mul(outer, length))
            for place, stride in zip(places, strides, strict=True):
                builder.store(
                    builder.add(builder.load(place), builder.mul(position, stride)), place
                )
            rest, further = outer, builder.append_basic_block()
            builder.cbranch(cgutils.is_null(builder, multiplier), done, further)
            builder.position_at_end(further)
        builder.branch(done)
        builder.position_at_end(done)
        return context.make_tuple(builder, addresses, [builder.load(place) for place in places])

    return addresses(types.int64, axes, addresses), generate


@primitive
def thread_number(_: Any) -> Any:
    """`cuda.grid(1)`, without importing numba-cuda."""

    def generate(_: Any, builder: Any, __: Any, ___: Any) -> Any:
        def register(name: str) -> Any:
            kind, symbol = ir.FunctionType(ir.IntType(32), []), f"llvm.nvvm.read.ptx.sreg.{name}.x"
            read = cgutils.get_or_insert_function(builder.module, kind, symbol)
            return builder.zext(builder.call(read, []), _I64)

        return builder.add(builder.mul(register("ctaid"), register("ntid")), register("tid"))

    return types.int64(), generate
