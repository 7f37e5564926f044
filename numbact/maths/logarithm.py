"""The logarithm."""

from numbact.maths.coefficients import (
    LN2,
    LN2_LO,
    LOG_POLYNOMIAL,
    NEAR_LOG_POLYNOMIAL,
    NEAR_LOG_RANGE,
)
from numbact.maths.low_precision import approximate, may_approximate, quotient
from numbact.maths.primitives import (
    HALF,
    INFINITY,
    NAN,
    ONE,
    TWO,
    ZERO,
    Value,
    constant,
    exact,
    fma,
    mul,
    polynomial,
    select,
    split_binade,
    square_floored,
)
from numbact.maths.subnormals import LIFT_EXPONENT, unscale_floored

# Any subnormal number is below the first, and is normal once multiplied by the second.
_TINY, _LIFT, _LIFT_EXPONENT = map(exact, (2.0**-100, 2.0**64, 64))


def _atanh_rest(s: Value, f: Value) -> Value:
    square = square_floored(s)
    return fma(square, polynomial(square, LOG_POLYNOMIAL), -f)


def unit_log1p(f: Value) -> Value:
    """log(1 + f) for −½ ≤ f ≤ 1.

    It is 2·atanh(s) with s = f/(2 + f). Writing 2s as f − s·f leaves the division's rounding
    in the smaller term.
    """
    s = quotient(f, TWO + f)
    return fma(s, _atanh_rest(s, f), f)


def scaled_log1p(scaled: Value) -> Value:
    """The same for 0 ≤ f ≤ 1, where f and the result are scaled."""
    f = unscale_floored(scaled)
    s = quotient(scaled, TWO + f)
    return fma(s, _atanh_rest(unscale_floored(s), f), scaled)


def _approximate_log(u: Value, excess: Value, *, keeps_subnormals: bool) -> Value:
    """Near 1 the instruction's error is absolute, so a series takes over there."""
    far = mul(approximate("lg2", u, keeps_subnormals=keeps_subnormals), constant(u, LN2))
    near = mul(excess, polynomial(excess, NEAR_LOG_POLYNOMIAL))
    return select(abs(excess) < NEAR_LOG_RANGE, near, far)


def _joined(u: Value, excess: Value, m: Value, e: Value) -> Value:
    is_near = (excess >= -HALF) & (excess <= ONE)
    f, e = select(is_near, excess, m - ONE), select(is_near, ZERO, e)
    return fma(e, constant(u, LN2), fma(e, constant(u, LN2_LO), unit_log1p(f)))


def normal_log(u: Value, excess: Value) -> Value:
    """log(u) for a positive normal u. Near 1 it uses excess = u − 1, which has more digits."""
    if may_approximate():
        return _approximate_log(u, excess, keeps_subnormals=False)
    m, e = split_binade(u)
    return _joined(u, excess, m, e)


def any_binade(u: Value) -> tuple[Value, Value]:
    """`split_binade` for subnormal numbers too."""
    is_tiny = u < _TINY
    m, e = split_binade(mul(u, select(is_tiny, _LIFT, ONE)))
    return m, e - select(is_tiny, _LIFT_EXPONENT, ZERO)


def lifted_log(size: Value) -> Value:
    """`any_log` of a number near 0, given that number `lifted`."""
    m, e = split_binade(size)
    return _joined(size, constant(size, -1), m, e - constant(size, LIFT_EXPONENT))


def any_log(u: Value, excess: Value) -> Value:
    """`normal_log` for any u: −inf at 0, and NaN below."""
    if may_approximate():
        return _approximate_log(u, excess, keeps_subnormals=True)
    regular = _joined(u, excess, *any_binade(u))
    edge = select(u == ZERO, -INFINITY, select(u < ZERO, NAN, u))
    return select((u > ZERO) & (u < INFINITY), regular, edge)
