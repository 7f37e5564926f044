"""From a thread's number to its elements' addresses, for any strides.

The host describes each axis, innermost first, as (length, multiplier, shift, *strides). The
multiplier and the shift divide by the length, which a GPU has no instruction for.
"""

from collections.abc import Sequence

from numbact.codegen.control import Local, block
from numbact.codegen.symbolic import I32, I64, Integer, Value, call_symbol
from numbact.core.dtypes import Shape
from numbact.core.layout import Axis

# The axes that one launch can follow. Each costs kernel arguments; an unused one, no time.
RANK = 4


def axes_words(operands: int, rank: int = RANK) -> int:
    """The length of `packed_axes`."""
    return (3 + operands) * rank


def packed_axes(axes: Sequence[Axis], operands: int, rank: int = RANK) -> Shape:
    """As a kernel's arguments. The outermost axis takes all of the index that is left."""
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


def element_addresses(
    index: Value, axes: Sequence[Value], starts: Sequence[Integer]
) -> list[Value]:
    """Each operand's address of element number `index`, given those of element 0."""
    places, words = [*map(Local, starts)], axes_words(len(starts), 1)
    with block() as leave_if:
        for first in range(0, len(axes), words):
            length, multiplier, shift, *strides = axes[first : first + words]
            outer = call_symbol("llvm.nvvm.mulhi.ull", I64, index, multiplier) >> shift
            position, index = index - outer * length, outer
            for place, stride in zip(places, strides, strict=True):
                place.add(position * stride)
            leave_if(multiplier == 0)
    return [place.get() for place in places]


def thread_number() -> Value:
    """`cuda.grid(1)`."""
    block_number, block_size, thread = (
        call_symbol(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32).to(I64)
        for name in ("ctaid", "ntid", "tid")
    )
    return block_number * block_size + thread
