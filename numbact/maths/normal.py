"""The lower tail of the normal distribution, where 1 + erf has cancelled to nothing.

Φ(−a) = exp(−a²/2)·P(w − ½)/(a + K) with w = a/(a + K). All take any a ≥ 0.
"""

from numbact.maths.coefficients import NORMAL_CUTOFF, NORMAL_OFFSET, NORMAL_PEAK, NORMAL_POLYNOMIAL
from numbact.maths.exponential import NO_LO, scaled_exp
from numbact.maths.logarithm import normal_log
from numbact.maths.low_precision import is_low_precision, may_approximate, quotient
from numbact.maths.primitives import (
    HALF,
    NEGLIGIBLE,
    ONE,
    ZERO,
    Value,
    at_least,
    at_most,
    constant,
    exact,
    fma,
    mul,
    polynomial,
    select,
    square_floored,
    two_sum,
)
from numbact.maths.subnormals import (
    lifted,
    lowered_product,
    lowered_quotient,
    plus_unscaled,
    unscale,
    unscale_floored,
    unscale_tail,
)

# Beyond NORMAL_CUTOFF, a·Φ(−a)/φ(a) is this series in 1/a², to the last place.
_TERMS = 1, -1, 3, -15, 105, -945, 10395, -135135
_ASYMPTOTIC_SERIES = _TERMS[:5], _TERMS
# Here a²/2 has overflowed, and 1/a is still a normal number.
_OVERFLOWED = (2.0**66, 2.0**514)
# The ratio is below this only beyond NORMAL_CUTOFF, where a product with it could underflow.
_LEAST_RATIO = exact(1 / 128)
# From here on log Φ(x) is −Φ(−x), to the last place.
_LINEAR_FROM = (6.0, 9.0)


def _times_bell(factor: Value, a: Value, lo: Value = NO_LO) -> Value:
    """factor·exp(lo − a²/2), scaled. A rounded a² would cost a² ULP, so its residual is carried."""
    half = mul(a, -HALF)
    z = fma(half, a, -constant(a, NEGLIGIBLE))
    return scaled_exp(z, fma(half, a, -z) + lo, factor=factor)


def left_moment(a: Value) -> Value:
    """−a·Φ(−a), scaled."""
    a = at_most(a, constant(a, NORMAL_CUTOFF))
    w = quotient(a, a + constant(a, NORMAL_OFFSET))
    return _times_bell(mul(-w, polynomial(w - HALF, NORMAL_POLYNOMIAL)), a)


def lifted_moment(a: Value) -> Value:
    """a·Φ(−a) near 0, where a and the result are lifted. It rounds where `left_moment` does."""
    w = lifted(lowered_quotient(a, constant(a, NORMAL_OFFSET)))
    return lifted(lowered_product(w, polynomial(constant(a, -0.5), NORMAL_POLYNOMIAL)))


def left_moment_slope(a: Value) -> Value:
    """Φ(−a) − a·φ(a), scaled."""
    a = at_most(a, constant(a, NORMAL_CUTOFF))
    inverse = quotient(ONE, a + constant(a, NORMAL_OFFSET))
    shape = polynomial(fma(a, inverse, -HALF), NORMAL_POLYNOMIAL)
    return _times_bell(fma(shape, inverse, mul(a, -constant(a, NORMAL_PEAK))), a)


def _tail_ratio(a: Value) -> tuple[Value, Value, Value, Value]:
    """Φ(−a)·exp(a²/2) as (a numerator, a denominator, and what the last rounding of each lost)."""
    if is_low_precision():  # its polynomial holds for every a
        denominator = a + constant(a, NORMAL_OFFSET)
        shape = polynomial(fma(a, quotient(ONE, denominator), -HALF), NORMAL_POLYNOMIAL)
        return shape, denominator, ZERO, ZERO
    is_far = a > constant(a, NORMAL_CUTOFF)
    denominator, lost = two_sum(a, select(is_far, ZERO, constant(a, NORMAL_OFFSET)))
    inverse = ONE / denominator
    # a/(a + K) − ½, with the roundings of the inverse and of the sum made good.
    w = fma(a, inverse, -HALF)
    w = fma(w + HALF, fma(-lost, inverse, fma(-denominator, inverse, ONE)), w)
    far = mul(polynomial(square_floored(inverse), _ASYMPTOTIC_SERIES), constant(a, NORMAL_PEAK))
    first = constant(a, (NORMAL_POLYNOMIAL[0][0], NORMAL_POLYNOMIAL[1][0]))
    rest = polynomial(w, [each[1:] for each in NORMAL_POLYNOMIAL])
    near = fma(rest, w, first)
    missing = select(is_far, ZERO, fma(rest, w, first - near))
    return select(is_far, far, near), denominator, missing, lost


def log_cdf(x: Value) -> Value:
    """log Φ(x). On the left it is log of the ratio, less x²/2. On the right it is log1p(−Φ(−x))."""
    a = at_most(abs(x), constant(x, _OVERFLOWED))
    numerator, denominator, missing, lost = _tail_ratio(a)
    ratio = quotient(numerator, denominator)
    # What the quotient lacks, relative to it.
    error = fma(-ratio, lost, fma(-ratio, denominator, numerator) + missing) / numerator
    error, is_left = NO_LO if is_low_precision() else error, x < ZERO
    if may_approximate():  # a GPU's exponential needs no bound, and its subnormals no care
        tail = unscale(_times_bell(ratio, a))
    else:
        near = at_most(a, constant(a, NORMAL_CUTOFF))
        tail = unscale_floored(scaled := _times_bell(at_least(ratio, _LEAST_RATIO), near, error))
    log = normal_log(select(is_left, ratio, ONE - tail), select(is_left, ratio - ONE, -tail))
    result = select(x >= ZERO, log, fma(mul(a, -HALF), a, log + error))
    if may_approximate():
        return result
    return select(x > constant(x, _LINEAR_FROM), unscale_tail(-scaled, -1), result)


def log_cdf_slope(x: Value) -> Value:
    """φ(x)/Φ(x)."""
    a, peak = abs(x), constant(x, NORMAL_PEAK)
    near = at_most(a, constant(a, NORMAL_CUTOFF))
    bounded = at_most(-x, constant(x, _OVERFLOWED))
    numerator, denominator, *_ = _tail_ratio(at_least(near, bounded))
    tail = _times_bell(at_least(quotient(numerator, denominator), _LEAST_RATIO), near)
    right = _times_bell(quotient(peak, plus_unscaled(ONE, -tail)), near)
    left = select(a > denominator, a, mul(quotient(peak, numerator), denominator))
    return select(x < ZERO, left, unscale_tail(right))
