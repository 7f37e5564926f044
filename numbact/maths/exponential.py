"""The exponential, in the forms that keep a result's digits down to the smallest subnormal.

All start from exp(z) = 2ⁿ·(1 + p), with n = round(z/log 2) and p a polynomial in z − n·log 2.
They differ in when 2ⁿ is applied: a factor must come first, or it multiplies lost digits.
"""

from numbact.maths.coefficients import EXP_POLYNOMIAL, LN2, LN2_LO, LOG2_E
from numbact.maths.primitives import (
    HALF,
    ONE,
    TWO,
    ZERO,
    Value,
    at_least,
    at_most,
    constant,
    exact,
    fma,
    low_bits_as_exponent,
    mul,
    polynomial,
    select,
    two_sum,
)

# Adding this rounds a number to an integer n, and leaves n's biased exponent in the low bits.
_ROUNDER = (1.5 * 2**23 + 127, 1.5 * 2**52 + 1023)
# A scaled value is multiplied by SCALE, which keeps it clear of the subnormals.
_SCALED_ROUNDER = (_ROUNDER[0] + 48, _ROUNDER[1] + 96)
SCALE = (2.0**48, 2.0**96)
_INVERSE_SCALE = (2.0**-48, 2.0**-96)

# The scaled exponential is normal down to here, and anything it scales has long rounded to 0.
DECAY_CUTOFF = (120.0, 770.0)
# From here on exp(−z) is negligible beside 1.
SATURATION = (20.0, 40.0)
# The far exponential's range: no finite factor brings a result back from beyond it.
_FAR_CUTOFF = (220.0, 1500.0)
_NEAR_EXPONENT = (100.0, 900.0)

# Stands for a missing low part. Unlike x + 0.0, x + -0.0 is always x, so the compiler drops it.
NO_LO = exact(-0.0)


def _reduce(z: Value, lo: Value, rounder: Value) -> tuple[Value, Value]:
    """(n + rounder, p), where exp(z + lo) = 2ⁿ·(1 + p)."""
    shifted = fma(z, constant(z, LOG2_E), rounder)
    n = shifted - rounder
    r = fma(n, -constant(z, LN2_LO), fma(n, -constant(z, LN2), z)) + lo
    return shifted, fma(polynomial(r, EXP_POLYNOMIAL), mul(r, r), r)


def scaled_exp(z: Value, lo: Value) -> Value:
    """exp(z + lo), scaled, for −DECAY_CUTOFF ≤ z ≤ SATURATION. `lo` extends z's precision."""
    shifted, p = _reduce(z, lo, constant(z, _SCALED_ROUNDER))
    power = low_bits_as_exponent(shifted)
    return fma(power, p, power)


def unscale(scaled: Value) -> Value:
    """Divide by SCALE. This is the step that may round to a subnormal, so it comes last."""
    return mul(scaled, constant(scaled, _INVERSE_SCALE))


def scaled_decay(a: Value) -> Value:
    """exp(−a), scaled, for any a ≥ 0."""
    return scaled_exp(-at_most(a, constant(a, DECAY_CUTOFF)), NO_LO)


def scaled_exp_below_zero(z: Value, lo: Value) -> Value:
    """exp(z + lo), scaled, for any z ≤ 0."""
    return select(z < -constant(z, DECAY_CUTOFF), ZERO, scaled_exp(z, lo))


def scaled_exp_difference(x: Value, row_max: Value) -> Value:
    """exp(x − row_max), scaled, for any x ≤ row_max. The difference is rounded."""
    return scaled_exp_below_zero(x - row_max, NO_LO)


def exact_scaled_exp_difference(x: Value, row_max: Value) -> Value:
    """The same, without that rounding."""
    return scaled_exp_below_zero(*two_sum(x, -row_max))


def times_exp(factor: Value, z: Value, lo: Value) -> Value:
    """factor·exp(z + lo) for a modest factor, with one rounding fewer than `scaled_exp` needs."""
    shifted, p = _reduce(z, lo, constant(z, _SCALED_ROUNDER))
    product = mul(factor, low_bits_as_exponent(shifted))
    return unscale(fma(product, p, product))


def exp_minus(z: Value, integer: Value) -> Value:
    """exp(z) − integer for any z ≤ SATURATION, where the integer is 1 or 2."""
    shifted, p = _reduce(at_least(z, -constant(z, SATURATION)), NO_LO, constant(z, _ROUNDER))
    power = low_bits_as_exponent(shifted)
    return fma(power, p, power - integer)


def expm1(z: Value) -> Value:
    """exp(z) − 1 for any z ≤ SATURATION."""
    return exp_minus(z, ONE)


def decay_and_complement(a: Value) -> tuple[Value, Value]:
    """(exp(−a), 1 − exp(−a)) for any a ≥ 0."""
    z = -at_most(a, constant(a, DECAY_CUTOFF))
    shifted, p = _reduce(z, NO_LO, constant(z, _SCALED_ROUNDER))
    scaled = low_bits_as_exponent(shifted)
    power = unscale(scaled)
    return unscale(fma(scaled, p, scaled)), fma(-power, p, ONE - power)


def _split_far(z: Value, lo: Value = NO_LO) -> tuple[Value, Value, Value]:
    """(power, p, root), where exp(z) = power·(1 + p)·root², and root is 1 unless z is far out."""
    cutoff, near, rounder = (
        constant(z, _FAR_CUTOFF),
        constant(z, _NEAR_EXPONENT),
        constant(z, _ROUNDER),
    )
    shifted, p = _reduce(at_most(at_least(z, -cutoff), cutoff), lo, rounder)
    n = shifted - rounder
    half_excess = fma(n - at_most(at_least(n, -near), near), HALF, rounder)
    power = low_bits_as_exponent(fma(half_excess - rounder, -TWO, shifted))
    return power, p, low_bits_as_exponent(half_excess)


def far_exp(z: Value, lo: Value = NO_LO) -> tuple[Value, Value]:
    """(base, root), where exp(z + lo) = base·root², for any z: for factors that a user chooses."""
    power, p, root = _split_far(z, lo)
    return fma(power, p, power), root


def far_expm1(z: Value) -> tuple[Value, Value]:
    """(base, root), where exp(z) − 1 = base·root², for any z."""
    power, p, root = _split_far(z)
    return fma(power, p, power - ONE), select(z > ZERO, root, ONE)


def times_square(base: Value, root: Value) -> Value:
    """base·root², where root² alone may be out of range."""
    return mul(mul(base, root), root)
