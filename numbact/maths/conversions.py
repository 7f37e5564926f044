"""Between float32 and the 16-bit types, which Numba sees as uint16. Rounding is to even."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from numbact.maths.primitives import primitive

_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()

_F32_INFINITY, _F16_INFINITY, _F16_NAN, _BF16_NAN = 0x7F80_0000, 0x7C00, 0x7E00, 0x7FC0
_F16_LEAST_NORMAL = 0x0400
_F16_DROPPED_BITS = 13
_F16_REBIAS = 127 - 15


def _conversion(source: Any, target: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(build: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        def definition(_: Any, value: Any) -> Any:
            return target(source), lambda _, builder, __, values: build(builder, values[0])

        definition.__name__ = build.__name__
        return primitive(definition)

    return decorate


_widening = _conversion(types.uint16, types.float32)
_narrowing = _conversion(types.float32, types.uint16)


def _shift_rounding(builder: Any, bits: Any, count: int) -> Any:
    odd = builder.and_(builder.lshr(bits, _I32(count)), _I32(1))
    bumped = builder.add(builder.add(bits, _I32((1 << count - 1) - 1)), odd)
    return builder.lshr(bumped, _I32(count))


def _keeping_nan(builder: Any, value: Any, nan: int, bits: Any) -> Any:
    # Rounding a NaN's payload could carry it into infinity or zero.
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, _I32(nan), bits), _I16)


def bfloat16_value(builder: Any, stored: Any) -> Any:
    return builder.bitcast(builder.shl(builder.zext(stored, _I32), _I32(16)), _F32)


def bfloat16_bits(builder: Any, value: Any) -> Any:
    rounded = _shift_rounding(builder, builder.bitcast(value, _I32), 16)
    return _keeping_nan(builder, value, _BF16_NAN, rounded)


widen_bfloat16, narrow_bfloat16 = _widening(bfloat16_value), _narrowing(bfloat16_bits)


@_narrowing
def narrow_bfloat16_unguarded(builder: Any, value: Any) -> Any:
    """Right unless `value` is a NaN with payload in its lower half."""
    return builder.trunc(_shift_rounding(builder, builder.bitcast(value, _I32), 16), _I16)


@_widening
def widen_float16_natively(builder: Any, stored: Any) -> Any:
    return builder.fpext(builder.bitcast(stored, ir.HalfType()), _F32)


@_narrowing
def narrow_float16_natively(builder: Any, value: Any) -> Any:
    return builder.bitcast(builder.fptrunc(value, ir.HalfType()), _I16)


@_widening
def widen_float16(builder: Any, stored: Any) -> Any:
    bits = builder.zext(stored, _I32)
    sign = builder.shl(builder.and_(bits, _I32(0x8000)), _I32(16))
    magnitude = builder.and_(bits, _I32(0x7FFF))
    shifted = builder.shl(magnitude, _I32(_F16_DROPPED_BITS))
    # A subnormal is its bits times 2⁻²⁴. No step meets a float32 subnormal, which may be flushed.
    subnormal = builder.fmul(builder.sitofp(magnitude, _F32), _F32(2.0**-24))
    finite = builder.select(
        builder.icmp_unsigned("<", magnitude, _I32(_F16_LEAST_NORMAL)),
        builder.bitcast(subnormal, _I32),
        builder.add(shifted, _I32(_F16_REBIAS << 23)),
    )
    widened = builder.select(
        builder.icmp_unsigned("<", magnitude, _I32(_F16_INFINITY)),
        finite,
        builder.or_(shifted, _I32(_F32_INFINITY)),
    )
    return builder.bitcast(builder.or_(widened, sign), _F32)


@_narrowing
def narrow_float16(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, _I32)
    sign = builder.and_(builder.lshr(bits, _I32(16)), _I32(0x8000))
    magnitude = builder.and_(bits, _I32(0x7FFF_FFFF))
    size = builder.bitcast(magnitude, _F32)
    rebiased = builder.sub(magnitude, _I32(_F16_REBIAS << 23))
    normal = _shift_rounding(builder, rebiased, _F16_DROPPED_BITS)
    # float32's spacing at 0.5 is that of float16's subnormals, so this sum does the rounding.
    subnormal = builder.and_(builder.bitcast(builder.fadd(size, _F32(0.5)), _I32), _I32(0xFFFF))
    narrowed = builder.select(builder.fcmp_ordered("<", size, _F32(2.0**-14)), subnormal, normal)
    overflows = builder.fcmp_ordered(">=", size, _F32(2.0**16))
    narrowed = builder.select(overflows, _I32(_F16_INFINITY), narrowed)
    return _keeping_nan(builder, value, _F16_NAN, builder.or_(narrowed, sign))


@primitive
def byte_swapped(_: Any, value: Any) -> Any:
    """A number of two or more bytes, with those in the other order."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(value.bitwidth))
        return builder.bitcast(builder.bswap(bits), values[0].type)

    return value(value), generate


@primitive
def unchanged(_: Any, value: Any) -> Any:
    """The conversion of a type that is stored as it is computed."""
    return value(value), lambda _, __, ___, values: values[0]
