"""The exponential, in the forms that keep a result's digits down to the smallest subnormal.

All start from exp(z) = 2ⁿ·(1 + p), with n = round(z/log 2) and p a polynomial in z − n·log 2.
They differ in when 2ⁿ is applied: a factor must come first, or it multiplies lost digits.
"""

from numbact.maths.coefficients import EXP_POLYNOMIAL, LN2, LN2_TAIL, LOG2_E
from numbact.maths.primitives import (
    HALF,
    ONE,
    TWO,
    ZERO,
    at_least,
    at_most,
    constant,
    exact,
    fma,
    low_bits_as_exponent,
    mul,
    polynomial,
    scalar,
    select,
    two_sum,
)

# Adding this rounds a number to an integer n, and leaves n's biased exponent in the low bits.
_ROUNDER = (1.5 * 2**23 + 127, 1.5 * 2**52 + 1023)
# A "raised" value is 2⁴⁸ or 2⁹⁶ times too large, which keeps it clear of the subnormals.
_RAISED_ROUNDER = (_ROUNDER[0] + 48, _ROUNDER[1] + 96)
RAISED_ONE = (2.0**48, 2.0**96)
_LOWERING = (2.0**-48, 2.0**-96)

# The raised exponential is normal down to here, and anything it scales has long rounded to 0.
DECAY_REACH = (120.0, 770.0)
# From here on exp(−z) is negligible beside 1.
SATURATION = (20.0, 40.0)
# The far exponential's range: no finite factor brings a result back from beyond it.
_FAR_REACH = (220.0, 1500.0)
_NEAR_EXPONENT = (100.0, 900.0)

# The one number whose addition the compiler may drop.
NO_TAIL = exact(-0.0)


@scalar
def _reduce(z: float, tail: float, rounder: float) -> tuple[float, float]:
    """(n + rounder, p), where exp(z + tail) = 2ⁿ·(1 + p)."""
    shifted = fma(z, constant(z, LOG2_E), rounder)
    n = shifted - rounder
    r = fma(n, -constant(z, LN2_TAIL), fma(n, -constant(z, LN2), z)) + tail
    return shifted, fma(polynomial(r, EXP_POLYNOMIAL), mul(r, r), r)


@scalar
def raised_exp(z: float, tail: float) -> float:
    """exp(z + tail), raised, for −DECAY_REACH ≤ z ≤ SATURATION. `tail` extends z's precision."""
    shifted, p = _reduce(z, tail, constant(z, _RAISED_ROUNDER))
    power = low_bits_as_exponent(shifted)
    return fma(power, p, power)


@scalar
def lowered(raised: float) -> float:
    """The true size of a raised value. Do this last."""
    return mul(raised, constant(raised, _LOWERING))


@scalar
def raised_decay(a: float) -> float:
    """exp(−a), raised, for any a ≥ 0."""
    return raised_exp(-at_most(a, constant(a, DECAY_REACH)), NO_TAIL)


@scalar
def raised_share(x: float, top: float) -> float:
    """exp(x − top), raised, for any x ≤ top. The difference is rounded."""
    z = x - top
    return select(z < -constant(z, DECAY_REACH), ZERO, raised_exp(z, NO_TAIL))


@scalar
def exact_raised_share(x: float, top: float) -> float:
    """The same, without that rounding."""
    z, tail = two_sum(x, -top)
    return select(z < -constant(z, DECAY_REACH), ZERO, raised_exp(z, tail))


@scalar
def times_exp(factor: float, z: float, tail: float) -> float:
    """factor·exp(z + tail) for a modest factor, with one rounding fewer than `raised_exp` needs."""
    shifted, p = _reduce(z, tail, constant(z, _RAISED_ROUNDER))
    scaled = mul(factor, low_bits_as_exponent(shifted))
    return lowered(fma(scaled, p, scaled))


@scalar
def exp_minus(z: float, integer: float) -> float:
    """exp(z) − integer for any z ≤ SATURATION, where the integer is 1 or 2."""
    shifted, p = _reduce(at_least(z, -constant(z, SATURATION)), NO_TAIL, constant(z, _ROUNDER))
    power = low_bits_as_exponent(shifted)
    return fma(power, p, power - integer)


@scalar
def expm1(z: float) -> float:
    """exp(z) − 1 for any z ≤ SATURATION."""
    return exp_minus(z, ONE)


@scalar
def decay_and_rest(a: float) -> tuple[float, float]:
    """(exp(−a), 1 − exp(−a)) for any a ≥ 0."""
    z = -at_most(a, constant(a, DECAY_REACH))
    shifted, p = _reduce(z, NO_TAIL, constant(z, _RAISED_ROUNDER))
    raised = low_bits_as_exponent(shifted)
    power = lowered(raised)
    return lowered(fma(raised, p, raised)), fma(-power, p, ONE - power)


@scalar
def _split_far(z: float) -> tuple[float, float, float]:
    """(power, p, root), where exp(z) = power·(1 + p)·root², and root is 1 unless z is far out."""
    reach, near, rounder = (
        constant(z, _FAR_REACH),
        constant(z, _NEAR_EXPONENT),
        constant(z, _ROUNDER),
    )
    shifted, p = _reduce(at_most(at_least(z, -reach), reach), NO_TAIL, rounder)
    n = shifted - rounder
    half_excess = fma(n - at_most(at_least(n, -near), near), HALF, rounder)
    power = low_bits_as_exponent(fma(half_excess - rounder, -TWO, shifted))
    return power, p, low_bits_as_exponent(half_excess)


@scalar
def far_exp(z: float) -> tuple[float, float]:
    """(head, root), where exp(z) = head·root², for any z: for factors that a user chooses."""
    power, p, root = _split_far(z)
    return fma(power, p, power), root


@scalar
def far_expm1(z: float) -> tuple[float, float]:
    """(head, root), where exp(z) − 1 = head·root², for any z."""
    power, p, root = _split_far(z)
    return fma(power, p, power - ONE), select(z > ZERO, root, ONE)


@scalar
def times_square(head: float, root: float) -> float:
    """head·root², where root² alone may be out of range."""
    return mul(mul(head, root), root)
