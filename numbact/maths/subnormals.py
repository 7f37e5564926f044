"""Results near underflow, without a subnormal step in floating point.

Intel's processors take over a hundred cycles for a product or a quotient that meets a subnormal
number. So tails are computed scaled up, and come down by integer arithmetic. Everything here gives
the bits of the product that it stands for.
"""

from typing import Literal

import numpy as np
from llvmlite import ir

from numbact.codegen.symbolic import is_device_code, maximum, minimum, tracer, unified
from numbact.maths.primitives import (
    INFINITY,
    NEGLIGIBLE,
    TWO,
    ZERO,
    Value,
    at_least,
    at_most,
    constant,
    fma,
    is_widened,
    mul,
    select,
    with_sign_of,
)

# A scaled value is multiplied by SCALE, which keeps it clear of the subnormals.
SCALE_EXPONENT = (56, 96)
SCALE = (2.0**56, 2.0**96)
INVERSE_SCALE = (2.0**-56, 2.0**-96)
_SCALED_LEAST_NORMAL = (2.0 ** (56 - 126), 2.0 ** (96 - 1022))
# Near underflow an operand is lifted by this power of two.
LIFT_EXPONENT = (64, 128)
LIFT = (2.0**64, 2.0**128)
_LIFTED_LEAST_NORMAL = (2.0 ** (64 - 126), 2.0 ** (128 - 1022))
# Within this factor of 1, a parameter cannot take a lifted number out of the normal range.
_MODERATE = 2.0**16


def bits_of(x: Value) -> Value:
    return x.view(ir.IntType(x.bits))


def _sign_bit(x: Value) -> Value:
    return bits_of(x) & -(1 << x.bits - 1)


def unscale(scaled: Value) -> Value:
    """Divide by SCALE, for a result that is seldom subnormal."""
    return mul(scaled, constant(scaled, INVERSE_SCALE))


def plus_unscaled(addend: Value, scaled: Value) -> Value:
    """addend + scaled/SCALE, with no step between them that could underflow."""
    return fma(scaled, constant(scaled, INVERSE_SCALE), addend)


def unscale_floored(scaled: Value) -> Value:
    """Divide by SCALE, for a positive result that matters only beside 1."""
    return plus_unscaled(constant(scaled, NEGLIGIBLE), scaled)


def scaled_down(x: Value, least: Value, sign: Literal[-1, 0, 1] = 1) -> Value:
    """x times the power of two that takes `least`, another one, to the least normal number.

    x has that sign, or either if `sign` is 0, and 2x is finite. A NaN is lost.

    Below `least`, adding it rounds x to the subnormals' spacing, and leaves their bits as its
    mantissa. From there on x is doubled, as the subtraction lowers its exponent by one too many.
    """
    if sign:
        addend = at_least(x, least) if sign > 0 else at_most(x, -least)
    else:
        addend = (bits_of(at_least(abs(x), least)) | _sign_bit(x)).view(x.type)
    x, least = unified(x, least)
    return (bits_of(x + addend) - bits_of(least)).view(x.type)


def unscale_tail(scaled: Value, sign: Literal[-1, 0, 1] = 1) -> Value:
    """Divide by SCALE, for a result that may well be subnormal. See `scaled_down` for the rules."""
    if is_device_code():  # a GPU is as fast with subnormals as without
        return unscale(scaled)
    return scaled_down(scaled, constant(scaled, _SCALED_LEAST_NORMAL), sign)


def scaled_tail_product(factor: Value, scaled: Value) -> Value:
    """`tail_product` of a tail ≥ 0 that is still scaled. A NaN in that may be lost."""
    return tail_product(factor, (unscale_tail if tracer().avoids_subnormals else unscale)(scaled))


def times_power_of_two(x: Value, exponents: tuple[int, int]) -> Value:
    """Where x and the result are normal. The exponents are float32's and float64's."""
    step = exponents[x.bits == 64] << np.finfo(f"float{x.bits}").nmant
    return (bits_of(x) + step).view(x.type)


def lifted(size: Value) -> Value:
    """size·LIFT, for a small size ≥ 0 that may be subnormal."""
    raised = times_power_of_two(size, LIFT_EXPONENT)
    # A subnormal has gained a leading 1. The second number is without it, and else the larger.
    return at_most(raised, fma(raised, TWO, -constant(size, _LIFTED_LEAST_NORMAL)))


def _lifted_below(size: Value, bound: Value) -> tuple[Value, Value]:
    """(whether its bits are below the bound, it lifted if they are)."""
    is_low = bits_of(size) < bound
    return is_low, select(is_low, lifted(minimum(bits_of(size), bound).view(size.type)), size)


def lowered(size: Value) -> Value:
    """size/LIFT, for a finite size ≥ 0."""
    return scaled_down(size, constant(size, _LIFTED_LEAST_NORMAL))


def lowered_product(a: Value, b: Value) -> Value:
    """a·b/LIFT, rounded once, in the way of `scaled_down`. Both are finite and ≥ 0."""
    least = constant(a, _LIFTED_LEAST_NORMAL)
    return (bits_of(fma(a, b, at_least(mul(a, b), least))) - bits_of(least)).view(a.type)


def lowered_quotient(size: Value, divisor: Value) -> Value:
    """size/divisor/LIFT, rounded once, for a finite size ≥ 0 and a moderate divisor > 0."""
    ratio, least = size / divisor, constant(size, _LIFTED_LEAST_NORMAL)
    # The ratio is rounded twice, which may leave it a step off. The remainder shows that.
    remainder = fma(least - (ratio + least), divisor, size)
    half_step = mul(divisor, mul(least, float(np.finfo(f"float{size.bits}").epsneg)))
    is_off, bits = (ratio < least) & (abs(remainder) > half_step), bits_of(lowered(ratio))
    return select(is_off, select(remainder > ZERO, bits + 1, bits - 1), bits).view(size.type)


def tail_product(factor: Value, tail: Value) -> Value:
    """factor·tail, where the tail or the product may well be subnormal.

    The way round takes some sixteen steps. So it is only in the second version of a loop, which
    takes over once the first has met a subnormal number: see `cpu/float_mode.py`.
    """
    # No product of two float32 numbers is near underflow in float64.
    if not tracer().avoids_subnormals or (is_widened(factor) and is_widened(tail)):
        return mul(factor, tail)
    factor, tail = unified(factor, tail)
    info, size, other = np.finfo(f"float{tail.bits}"), abs(tail), abs(factor)
    unit = 1 << info.nmant
    # The bits of a product are about the sum of its factors' bits, less those of 1.
    bound = maximum((info.maxexp + 1) * unit - bits_of(other), unit)
    is_low, size = _lifted_below(size, bound)
    product = mul(other, size)
    result = select(is_low & (product < INFINITY), lowered_product(other, size), product)
    return (bits_of(result) | _sign_bit(factor) ^ _sign_bit(tail)).view(tail.type)


def is_moderate(parameter: Value) -> Value:
    return (abs(parameter) >= 1 / _MODERATE) & (abs(parameter) <= _MODERATE)


def tail_quotient(tail: Value, divisor: Value) -> Value:
    """tail/divisor in the same way, for a divisor > 0. It is fast if that is moderate."""
    if not tracer().avoids_subnormals:
        return tail / divisor
    tail, divisor = unified(tail, divisor)
    bound = select(is_moderate(divisor), constant(tail, _LIFTED_LEAST_NORMAL), ZERO)
    is_low, size = _lifted_below(abs(tail), bits_of(bound))
    return with_sign_of(select(is_low, lowered_quotient(size, divisor), size / divisor), tail)
