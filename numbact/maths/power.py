"""Powers of any numbers, within 2 ULP, with the special values of C's pow."""

from llvmlite import ir

from numbact.maths.coefficients import LN2, LN2_LO, POWER_POLYNOMIAL, TWO_THIRDS, TWO_THIRDS_LO
from numbact.maths.exponential import exp
from numbact.maths.logarithm import any_binade
from numbact.maths.primitives import (
    HALF,
    INFINITY,
    NAN,
    ONE,
    TWO,
    ZERO,
    Value,
    constant,
    fma,
    mul,
    nearest_integer,
    ordered_sum,
    polynomial,
    select,
    two_product,
)

Pair = tuple[Value, Value]  # hi and lo, whose sum has twice the precision

LARGEST_BY_PRODUCTS = 16


def _times(a: Pair, b: Pair) -> Pair:
    hi, lo = two_product(a[0], b[0])
    return hi, fma(a[0], b[1], fma(a[1], b[0], lo))


def _log(a: Value) -> Pair:
    """For a positive, finite a = m·2ᵉ: log m = 2·atanh(s), with s = (m − 1)/(m + 1)."""
    m, e = any_binade(a)
    f = m - ONE
    inverse = ONE / (f + TWO)
    s = mul(f, inverse)
    s_lo = mul(fma(-s, f, fma(s, -TWO, f)), inverse)
    square, square_lo = two_product(s, s)
    cube, cube_lo = two_product(square, s)
    thirds = constant(a, TWO_THIRDS), constant(a, TWO_THIRDS_LO)
    cubic, lo = _times((cube, fma(square_lo, s, cube_lo)), thirds)
    lo = fma(mul(cube, square), polynomial(square, POWER_POLYNOMIAL), lo)
    # The slope of 2·atanh is 2/(1 − s²).
    lo = fma(s_lo + s_lo, fma(square, square, square) + ONE, lo)
    log_m, first_loss = ordered_sum(s + s, cubic)
    whole, whole_lo = two_product(e, constant(a, LN2))
    hi, second_loss = ordered_sum(whole, log_m)
    return ordered_sum(hi, (first_loss + second_loss + fma(e, constant(a, LN2_LO), whole_lo)) + lo)


def power(x: Value, y: Value) -> Value:
    a = abs(x)
    hi, lo = _log(a)
    hi = select(a == ZERO, -INFINITY, select(a < INFINITY, hi, a))
    z, z_lo = two_product(y, hi)
    # Far beyond the range of results the low part may be large, or NaN.
    z_lo = select(abs(z) < 1024, fma(y, lo, z_lo), ZERO)
    size = select((a == ONE) & (y == y), ONE, exp(z, z_lo))
    is_whole, half = nearest_integer(y) == y, mul(y, HALF)
    is_odd = is_whole & (nearest_integer(half) != half)
    signed = select(is_odd & (x.view(ir.IntType(x.bits)) < 0), -size, size)
    signed = select((x < ZERO) & (a < INFINITY) & ~is_whole, NAN, signed)
    return select((y == ZERO) | (x == ONE), ONE, signed)


def whole_power(x: Value, n: int) -> Value:
    """By products, for an n other than 0. They keep their residuals where those would add up."""
    base = ONE / x if n < 0 else x
    if -2 <= n <= 4:
        square = mul(base, base)
        return [base, square, mul(square, base), mul(square, square)][abs(n) - 1]
    first = total = base, mul(fma(-base, x, ONE), base) if n < 0 else constant(x, 0)
    for bit in bin(abs(n))[3:]:
        total = _times(total, total)
        total = _times(total, first) if bit == "1" else total
    hi, lo = total
    return select((abs(hi) < INFINITY) & (hi != ZERO), hi + lo, hi)
