"""The logistic function σ, and x·σ(z) for an odd z(x).

With E = exp(−|z|): σ(−|z|) = E/(1 + E) and σ′(z) = E/(1 + E)². Neither form cancels.
"""

from numbact.maths.exponential import scaled_decay, unscale
from numbact.maths.primitives import ONE, TWO, ZERO, Value, fma, mul, select


def logistic(z: Value) -> Value:
    """σ(z)."""
    decay = unscale(scaled_decay(abs(z)))
    return select(z < ZERO, decay, ONE) / (ONE + decay)


def over_logistic_square(scaled_numerator: Value, decay: Value) -> Value:
    """numerator / (1 + decay)², given the numerator times SCALE."""
    return unscale(scaled_numerator) / fma(decay, decay + TWO, ONE)


def self_gated(x: Value, a: Value, scaled: Value) -> Value:
    """x·σ(z), given a = |x| clamped and the scaled exp(−|z|)."""
    return select(x < ZERO, unscale(mul(-a, scaled)), x) / (ONE + unscale(scaled))


def self_gated_slope(x: Value, pull: Value, scaled: Value) -> Value:
    """The slope of x·σ(z), given pull = |x|·z′(x) clamped and the scaled exp(−|z|)."""
    decay = unscale(scaled)
    left = over_logistic_square(mul(scaled, (ONE - pull) + decay), decay)
    return select(x < ZERO, left, ONE - left)
