"""From a thread's number to its elements' addresses, for any strides.

The host describes each axis, innermost first, as (length, multiplier, shift, *strides). The
multiplier and the shift divide by the length, which a GPU has no instruction for.
"""

from collections.abc import Sequence

from llvmlite import ir

from numbact.codegen.control import Local, block
from numbact.codegen.symbolic import I32, I64, Integer, Value, as_value, call_symbol
from numbact.core.dtypes import Shape
from numbact.core.layout import Axis
from numbact.cuda.driver import BLOCK

# The axes that one launch can follow. Each costs kernel arguments; an unused one, no time.
RANK = 4


def axes_words(operands: int, rank: int = RANK) -> int:
    """The length of `packed_axes`."""
    return (3 + operands) * rank


def packed_axes(axes: Sequence[Axis], operands: int, rank: int = RANK, bits: int = 64) -> Shape:
    """As a kernel's arguments. The outermost axis takes all of the index that is left."""
    numbers: list[int] = []
    for position, (length, strides) in enumerate(axes, 1):
        numbers += [length, *((0, 0) if position == len(axes) else divider(length, bits)), *strides]
    return (*numbers, *[0] * ((3 + operands) * (rank - len(axes))))


def divider(length: int, bits: int = 64) -> tuple[int, int]:
    """(m, s) with n // length == (n·m >> bits) >> s for all n < 2^(bits − 1). m is given as signed.

    This is Granlund and Montgomery's rounded-up reciprocal, which the spare bit keeps in one word.
    """
    size = (length - 1).bit_length()
    return -(-(1 << bits - 1 + size) // length) - (1 << bits), size - 1


def divided(index: Value, multiplier: Value, shift: Value) -> Value:
    """The quotient by the length that has this `divider`, for as many bits as the index has."""
    high_product = f"llvm.nvvm.mulhi.{'ull' if index.bits == 64 else 'ui'}"
    kind = index.type
    return call_symbol(high_product, kind, index, multiplier.to(kind)) >> shift.to(kind)


def element_addresses(
    index: Value, axes: Sequence[Value], starts: Sequence[Integer], bits: int = 64
) -> list[Value]:
    """Each operand's address of element number `index`, given those of element 0.

    `bits` is that of `packed_axes`. A GPU needs several instructions for each 64-bit operation.
    """
    places, words, kind = [*map(Local, starts)], axes_words(len(starts), 1), ir.IntType(bits)
    index = index.to(kind)
    with block() as leave_if:
        for first in range(0, len(axes), words):
            length, multiplier, shift = (each.to(kind) for each in axes[first : first + 3])
            outer = as_value(0, kind)
            if first + words < len(axes):
                outer = divided(index, multiplier, shift)
            position, index = index - outer * length, outer
            for place, stride in zip(places, axes[first + 3 : first + words], strict=True):
                place.add(position * stride)
            leave_if(multiplier == 0)
    return [place.get() for place in places]


def special_register(name: str) -> Value:
    """`tid` is the thread's number in its block, and `ctaid` the block's."""
    return call_symbol(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32)


def thread_number() -> Value:
    """`cuda.grid(1)`."""
    return special_register("ctaid").to(I64) * BLOCK + special_register("tid")
