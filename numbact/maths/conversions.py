"""Between float32 and the bits of the 16-bit types. Rounding is to even."""

import math

from llvmlite import ir

from numbact.codegen.symbolic import F32, I16, I32, Value, builder, select
from numbact.maths.primitives import mul

_F32_INFINITY, _F16_INFINITY, _F16_NAN, _BF16_NAN = 0x7F80_0000, 0x7C00, 0x7E00, 0x7FC0
_F16_LEAST_NORMAL = 0x0400
_F16_DROPPED_BITS = 13
_F16_REBIAS = 127 - 15


def _shift_rounding(bits: Value, count: int) -> Value:
    return bits + ((1 << count - 1) - 1) + (bits >> count & 1) >> count


def _keeping_nan(value: Value, nan: int, bits: Value) -> Value:
    # Rounding a NaN's payload could carry it into infinity or zero.
    return select(value != value, nan, bits).to(I16)


def widen_bfloat16(stored: Value) -> Value:
    return (stored.to(I32) << 16).view(F32)


def narrow_bfloat16(value: Value) -> Value:
    return _keeping_nan(value, _BF16_NAN, _shift_rounding(value.view(I32), 16))


def narrow_bfloat16_unguarded(value: Value) -> Value:
    """Right unless `value` is a NaN with payload in its lower half."""
    bits = value.view(I32)
    return (bits >> 16 if _needs_no_rounding(value.ir) else _shift_rounding(bits, 16)).to(I16)


def without_payload(value: Value) -> Value:
    """A NaN becomes one that needs no guard. Any other value stays."""
    return select(value != value, math.nan, value) if value.is_float else value


def _needs_no_rounding(node: ir.Value, depth: int = 4) -> bool:
    """Whether it is a choice among zeros and widened bfloat16 numbers, as relu's results are.

    The limit on depth bounds the time that this takes over a long fused chain of choices.
    """
    match node:
        case ir.SelectInstr(operands=[_, *choices]) if depth:
            return all(_needs_no_rounding(each, depth - 1) for each in choices)
        case ir.CastInstr(opname="bitcast", operands=[ir.Instruction(opname="shl") as shift]):
            return getattr(shift.operands[1], "constant", None) == 16
    return getattr(node, "constant", None) == 0


def widen_float16_natively(stored: Value) -> Value:
    return stored.view(ir.HalfType()).to(F32)


def is_zero(value: Value) -> Value:
    """If it has just been widened from float16, its bits tell sooner than a comparison does."""
    match value.ir:
        case ir.CastInstr(opname="fpext", operands=[ir.CastInstr(opname="bitcast") as half]) if (
            half.operands[0].type == I16
        ):
            return Value(half.operands[0]) & 0x7FFF == 0
    return value == 0


def narrow_float16_natively(value: Value) -> Value:
    return value.to(ir.HalfType()).view(I16)


def widen_float16(stored: Value) -> Value:
    bits = stored.to(I32)
    magnitude = bits & 0x7FFF
    shifted = magnitude << _F16_DROPPED_BITS
    # A subnormal is its bits times 2⁻²⁴. No step meets a float32 subnormal, which may be flushed.
    subnormal = mul(magnitude.to(F32, is_signed=True), 2.0**-24).view(I32)
    finite = select(magnitude < _F16_LEAST_NORMAL, subnormal, shifted + (_F16_REBIAS << 23))
    widened = select(magnitude < _F16_INFINITY, finite, shifted | _F32_INFINITY)
    return (widened | (bits & 0x8000) << 16).view(F32)


def narrow_float16(value: Value) -> Value:
    bits = value.view(I32)
    magnitude = bits & 0x7FFF_FFFF
    size = magnitude.view(F32)
    normal = _shift_rounding(magnitude - (_F16_REBIAS << 23), _F16_DROPPED_BITS)
    # float32's spacing at 0.5 is that of float16's subnormals, so this sum does the rounding.
    subnormal = (size + 0.5).view(I32) & 0xFFFF
    narrowed = select(size >= 2.0**16, _F16_INFINITY, select(size < 2.0**-14, subnormal, normal))
    return _keeping_nan(value, _F16_NAN, narrowed | bits >> 16 & 0x8000)


def byte_swapped(value: Value) -> Value:
    """A number of two or more bytes, with those in the other order."""
    return Value(builder().bswap(value.view(ir.IntType(value.bits)).ir)).view(value.type)
