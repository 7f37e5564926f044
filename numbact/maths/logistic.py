"""The logistic function σ, and x·σ(z) for an odd z(x).

With E = exp(−|z|): σ(−|z|) = E/(1 + E) and σ′(z) = E/(1 + E)². Neither form cancels. E comes
scaled, as `scaled`, and is never formed itself, since it may be subnormal.
"""

from numbact.maths.exponential import scaled_decay
from numbact.maths.low_precision import quotient
from numbact.maths.primitives import ONE, ZERO, Value, constant, fma, mul, select
from numbact.maths.subnormals import INVERSE_SCALE, plus_unscaled, unscale_tail


def logistic(z: Value) -> Value:
    """σ(z)."""
    scaled = scaled_decay(abs(z))
    ratio = quotient(select(z < ZERO, scaled, ONE), plus_unscaled(ONE, scaled))
    return select(z < ZERO, unscale_tail(ratio), ratio)


def over_logistic_square(numerator: Value, scaled: Value) -> Value:
    """numerator / (1 + E)²."""
    inverse = constant(scaled, INVERSE_SCALE)
    rate = fma(scaled, mul(inverse, inverse), inverse + inverse)
    return quotient(numerator, fma(scaled, rate, ONE))


def self_gated(x: Value, a: Value, scaled: Value) -> Value:
    """x·σ(z), given a = |x| clamped."""
    ratio = quotient(select(x < ZERO, mul(-a, scaled), x), plus_unscaled(ONE, scaled))
    return select(x < ZERO, unscale_tail(ratio, -1), ratio)


def slope_from_left(x: Value, left: Value) -> Value:
    """For a function whose slopes at x and −x add up to 1, given that at −|x|, scaled."""
    return select(x < ZERO, unscale_tail(left, 0), plus_unscaled(ONE, -left))


def self_gated_slope(x: Value, pull: Value, scaled: Value) -> Value:
    """The slope of x·σ(z), given pull = |x|·z′(x) clamped."""
    numerator = mul(scaled, plus_unscaled(ONE - pull, scaled))
    return slope_from_left(x, over_logistic_square(numerator, scaled))
