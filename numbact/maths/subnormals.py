"""Results near underflow, without a subnormal step in floating point.

Intel's processors take over a hundred cycles for a product or a quotient that meets a subnormal
number. So tails are computed scaled up, and come down by integer arithmetic. Everything here gives
the bits of the product that it stands for.
"""

from typing import Literal

import numpy as np
from llvmlite import ir

from numbact.codegen.symbolic import is_device_code, tracer, unified
from numbact.maths.primitives import (
    INFINITY,
    NEGLIGIBLE,
    Value,
    at_least,
    at_most,
    constant,
    fma,
    mul,
    select,
)

# A scaled value is multiplied by SCALE, which keeps it clear of the subnormals.
SCALE_EXPONENT = (56, 96)
SCALE = (2.0**56, 2.0**96)
INVERSE_SCALE = (2.0**-56, 2.0**-96)
_SCALED_LEAST_NORMAL = (2.0 ** (56 - 126), 2.0 ** (96 - 1022))
# `tail_product` lifts a factor by this power of two, where the product is that near underflow.
_LIFT = 64


def _bits(x: Value) -> Value:
    return x.view(ir.IntType(x.bits))


def _sign_bit(x: Value) -> Value:
    return _bits(x) & -(1 << x.bits - 1)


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
        addend = (_bits(at_least(abs(x), least)) | _sign_bit(x)).view(x.type)
    x, least = unified(x, least)
    return (_bits(x + addend) - _bits(least)).view(x.type)


def unscale_tail(scaled: Value, sign: Literal[-1, 0, 1] = 1) -> Value:
    """Divide by SCALE, for a result that may well be subnormal. See `scaled_down` for the rules."""
    if is_device_code():  # a GPU is as fast with subnormals as without
        return unscale(scaled)
    return scaled_down(scaled, constant(scaled, _SCALED_LEAST_NORMAL), sign)


def scaled_tail_product(factor: Value, scaled: Value) -> Value:
    """`tail_product` of a tail ≥ 0 that is still scaled. A NaN in that may be lost."""
    return tail_product(factor, (unscale_tail if tracer().avoids_subnormals else unscale)(scaled))


def tail_product(factor: Value, tail: Value) -> Value:
    """factor·tail, where the tail or the product may well be subnormal.

    The way round takes some twenty steps. So it is only in the second version of a loop, which
    takes over once the first has met a subnormal number: see `cpu/float_mode.py`.
    """
    if not tracer().avoids_subnormals:
        return mul(factor, tail)
    factor, tail = unified(factor, tail)
    info, kind = np.finfo(f"float{tail.bits}"), tail.type
    unit, size, other = 1 << info.nmant, _bits(abs(tail)), abs(factor)
    least = constant(tail, 2.0 ** (info.minexp + _LIFT))
    # The bits of a product are about the sum of its factors' bits, less those of 1.
    is_subnormal = size < unit
    is_low = is_subnormal | (size < (info.maxexp + 1) * unit - _bits(other))
    lift = select(is_subnormal, _bits(least), select(is_low, _LIFT * unit, size & 0))
    lifted = (size + lift).view(kind) - select(is_subnormal, least, 0)
    product = mul(other, lifted)
    rounded_once = _bits(fma(other, lifted, least)) - _bits(least)
    lowered = select(product < least, rounded_once, _bits(product) - _LIFT * unit)
    result = select(is_low & (product < INFINITY), lowered, _bits(product))
    return (result | _sign_bit(factor) ^ _sign_bit(tail)).view(kind)
