"""The exponential, in the forms that keep a result's digits down to the smallest subnormal.

All start from exp(z) = 2ⁿ·(1 + p), with n = round(z/log 2) and p a polynomial in z − n·log 2.
They differ in when 2ⁿ is applied: a factor must come first, or it multiplies lost digits.
"""

from collections.abc import Callable

from numbact.codegen.symbolic import is_device_code
from numbact.maths.coefficients import EXP_POLYNOMIAL, LN2, LN2_LO, LOG2_E, LOG2_E_LO
from numbact.maths.low_precision import approximate, is_low_precision, may_approximate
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
    ordered_sum,
    polynomial,
    select,
    square_floored,
)
from numbact.maths.subnormals import SCALE_EXPONENT, scaled_down, unscale_floored, unscale_tail

# Adding this rounds a number to an integer n, and leaves n's biased exponent in the low bits.
_ROUNDER = (1.5 * 2**23 + 127, 1.5 * 2**52 + 1023)
_SCALED_ROUNDER = (_ROUNDER[0] + SCALE_EXPONENT[0], _ROUNDER[1] + SCALE_EXPONENT[1])

# The scaled exponential is normal down to here, and anything it scales has long rounded to 0.
DECAY_CUTOFF = (120.0, 770.0)
_BEYOND_CUTOFF = (128.0, 1024.0)  # the next power of two
# From here on exp(−z) is negligible beside 1.
SATURATION = (20.0, 40.0)
# exp has just overflowed here.
_OVERFLOW = (89.0, 710.0)
# The far exponentials' range: no finite factor brings a result back from beyond it.
_FAR_CUTOFF = (210.0, 1492.0)
# They take so much of n at once, and the rest after the factor.
_NEAR_EXPONENT = (64.0, 128.0)
_NEAR_GROWTH = (100.0, 900.0)
# Added to −n and `_ROUNDER`, this gives the biased exponent of the least normal number times 2⁻ⁿ.
_LEAST_EXPONENT = (-126.0, -1022.0)

# Stands for a missing low part. Unlike x + 0.0, x + -0.0 is always x, so the compiler drops it.
NO_LO = exact(-0.0)


def _reduce(z: Value, lo: Value, rounder: Value, sign: int = 1) -> tuple[Value, Value]:
    """(n + rounder, r), where exp(sign·z + lo) = 2ⁿ·exp(r).

    The sign is apart because LLVM turns a negated minimum into a comparison and a blend.
    """

    def signed(pair: tuple[float, float]) -> Value:
        return constant(z, (sign * pair[0], sign * pair[1]))

    shifted = fma(z, signed(LOG2_E), rounder)
    n = shifted - rounder
    r = fma(n, -signed(LN2), z)
    r = r if is_low_precision() else fma(n, -signed(LN2_LO), r)
    r = r if sign > 0 else -r
    return shifted, r if is_low_precision() else r + lo


def _growth(r: Value) -> Value:
    """p, where it matters only beside 1."""
    square = square_floored(r)
    return fma(polynomial(r, EXP_POLYNOMIAL, square), square, r)


def _bend(r: Value) -> Value:
    """p/r − 1."""
    square = square_floored(r)
    even, odd = (polynomial(square, [own[first::2] for own in EXP_POLYNOMIAL]) for first in (0, 1))
    return fma(even, r, mul(odd, square))


def _exact_growth(r: Value) -> Value:
    """p with all its digits, where r may be so tiny that r² underflows."""
    return fma(_bend(r), r, r)


def scaled_exp(z: Value, lo: Value = NO_LO, *, sign: int = 1, factor: Value | None = None) -> Value:
    """exp(sign·z + lo), scaled, from −DECAY_CUTOFF to SATURATION. `lo` extends z's precision.

    A modest factor given here costs one rounding fewer than a product afterwards.
    """
    if may_approximate():
        rate = constant(z, sign * LOG2_E[0])
        result = approximate("ex2", fma(z, rate, constant(z, SCALE_EXPONENT)))
        return result if factor is None else mul(factor, result)
    shifted, r = _reduce(z, lo, constant(z, _SCALED_ROUNDER), sign)
    power = low_bits_as_exponent(shifted)
    power = power if factor is None else mul(factor, power)
    return exp_of_reduced(r, power)


def scaled_decay(a: Value) -> Value:
    """exp(−a), scaled, for any a ≥ 0."""
    # The GPU's instruction takes any argument.
    return scaled_exp(a if may_approximate() else at_most(a, constant(a, DECAY_CUTOFF)), sign=-1)


def reduced_below_zero(z: Value, lo: Value) -> tuple[Value, Value]:
    """The first half of `scaled_exp_below_zero` on a CPU: (r, the scaled power of two).

    Past the cutoff both are 0, so that the second half meets no subnormal number.
    """
    shifted, r = _reduce(z, lo, constant(z, _SCALED_ROUNDER))
    is_beyond = z < -constant(z, DECAY_CUTOFF)
    return select(is_beyond, ZERO, r), select(is_beyond, ZERO, low_bits_as_exponent(shifted))


def exp_of_reduced(r: Value, power: Value) -> Value:
    return fma(power, _growth(r), power)


def scaled_exp_below_zero(z: Value, lo: Value) -> Value:
    """exp(z + lo), scaled, for any z ≤ 0."""
    if may_approximate():
        return scaled_exp(z)
    if is_device_code():  # it is as fast over subnormals, and so needs one choice only
        return select(z < -constant(z, DECAY_CUTOFF), ZERO, scaled_exp(z, lo))
    return exp_of_reduced(*reduced_below_zero(z, lo))


def coarsened(row_max: Value) -> Value:
    """A number near the maximum, from which `ordered_sum` subtracts any x within the cutoff.

    A small maximum is rounded to a multiple of the last place of every such x. Beside a large one,
    such an x is smaller or within a factor 2.
    """
    large = constant(row_max, _BEYOND_CUTOFF)
    return select(abs(row_max) < large, (row_max + mul(large, 3)) - mul(large, 3), row_max)


def exact_difference(x: Value, coarse: Value, rest: Value) -> tuple[Value, Value]:
    """x − (coarse + rest) as hi + lo, for an x within the cutoff of a `coarsened` maximum."""
    z, lost = ordered_sum(-coarse, x)
    return z, lost - rest


def device_exp_below_zero(z: Value) -> Value:
    """`scaled_exp_below_zero` with a GPU's instruction in the polynomial's place, for 16-bit data.

    That costs 2 ULP, and is exact at 0.
    """
    rounder = constant(z, _SCALED_ROUNDER)
    shifted = fma(z, constant(z, LOG2_E), rounder)
    fraction = fma(z, constant(z, LOG2_E_LO), fma(z, constant(z, LOG2_E), rounder - shifted))
    result = mul(approximate("ex2", fraction), low_bits_as_exponent(shifted))
    return select(z < -constant(z, DECAY_CUTOFF), ZERO, result)


def exp(z: Value, lo: Value = NO_LO) -> Value:
    """exp(z + lo) for any z. It is computed scaled below 0, and halved above."""
    z, is_low = at_most(at_least(z, -constant(z, DECAY_CUTOFF)), constant(z, _OVERFLOW)), z < ZERO
    rounder = select(is_low, constant(z, _SCALED_ROUNDER), constant(z, _ROUNDER) - ONE)
    shifted, r = _reduce(z, lo, rounder)
    size = exp_of_reduced(r, low_bits_as_exponent(shifted))
    return select(is_low, unscale_tail(size), size + size)


def exp_minus(z: Value, integer: int) -> Value:
    """exp(z) − integer for |z| ≤ SATURATION, where the integer is −1, 1 or 2."""
    shifted, r = _reduce(z, NO_LO, constant(z, _ROUNDER))
    power = low_bits_as_exponent(shifted)
    return fma(power, _growth(r) if integer < 0 else _exact_growth(r), power - integer)


def expm1(z: Value) -> Value:
    """exp(z) − 1 for any z ≤ SATURATION."""
    return exp_minus(at_least(z, -constant(z, SATURATION)), 1)


def exp_plus_one(z: Value) -> Value:
    """For |z| ≤ SATURATION."""
    if may_approximate():
        return approximate("ex2", mul(z, constant(z, LOG2_E))) + ONE
    return exp_minus(z, -1)


def decay_and_complement(a: Value) -> tuple[Value, Value]:
    """(exp(−a), scaled, and 1 − exp(−a)) for any a ≥ 0."""
    a = at_most(a, constant(a, DECAY_CUTOFF))
    shifted, r = _reduce(a, NO_LO, constant(a, _SCALED_ROUNDER), -1)
    scaled, p = low_bits_as_exponent(shifted), _exact_growth(r)
    power = unscale_floored(scaled)
    return fma(scaled, p, scaled), fma(-power, p, ONE - power)


def far_decay(z: Value) -> tuple[Value, Callable[[Value], Value]]:
    """exp(z) for any z ≤ 0, where a factor that a user chooses may bring it back into range.

    It gives a base, which is exp(z) unless that is negligible beside 1, and a function. That takes
    the base's product with a factor ≥ 0, and gives the factor's product with exp(z).
    """
    z, near = at_least(z, -constant(z, _FAR_CUTOFF)), constant(z, _NEAR_EXPONENT)
    if may_approximate():
        exponent = mul(z, constant(z, LOG2_E))
        kept = at_least(exponent, -near)
        root = approximate("ex2", mul(exponent - kept, HALF))
        return approximate("ex2", kept), lambda product: times_square(product, root)
    shifted, r = _reduce(z, NO_LO, rounder := constant(z, _ROUNDER))
    kept = at_least(shifted, rounder - near)
    least = low_bits_as_exponent((kept - shifted) + (rounder + constant(z, _LEAST_EXPONENT)))

    def finish(product: Value) -> Value:
        return select(kept > shifted, scaled_down(product, least), product)

    return exp_of_reduced(r, low_bits_as_exponent(kept)), finish


def far_expm1(z: Value, *, rounds_p: bool = True) -> tuple[Value, Value]:
    """(base, root), where exp(z) − 1 = base·root², for any z. The root is 1 unless z is large.

    Rounding p saves a step, but costs 1 ULP just above log(2)/2, where 1 + 2p cancels.
    """
    z = at_most(at_least(z, -constant(z, SATURATION)), constant(z, _FAR_CUTOFF))
    shifted, r = _reduce(z, NO_LO, rounder := constant(z, _ROUNDER))
    excess = at_least(shifted - (rounder + constant(z, _NEAR_GROWTH)), ZERO)
    half_excess = fma(excess, HALF, rounder)
    power = low_bits_as_exponent(fma(half_excess - rounder, -TWO, shifted))
    base = fma(power, _exact_growth(r) if rounds_p else r, power - ONE)
    base = base if rounds_p else fma(mul(power, _bend(r)), r, base)
    return base, low_bits_as_exponent(half_excess)


def times_square(base: Value, root: Value) -> Value:
    """base·root², where root² alone may be out of range."""
    return mul(mul(base, root), root)
