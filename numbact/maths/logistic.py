"""The logistic function σ, and x·σ(z) for an odd z(x).

With E = exp(−|z|): σ(−|z|) = E/(1 + E) and σ′(z) = E/(1 + E)². Neither form cancels.
"""

from numbact.maths.exponential import lowered, raised_decay
from numbact.maths.primitives import ONE, TWO, ZERO, fma, mul, scalar, select


@scalar
def logistic(z: float) -> float:
    """σ(z)."""
    decay = lowered(raised_decay(abs(z)))
    return select(z < ZERO, decay, ONE) / (ONE + decay)


@scalar
def over_logistic_square(raised_numerator: float, decay: float) -> float:
    """A raised numerator, lowered, over (1 + decay)²."""
    return lowered(raised_numerator) / fma(decay, decay + TWO, ONE)


@scalar
def self_gated(x: float, a: float, raised: float) -> float:
    """x·σ(z), given a = |x| held finite and the raised exp(−|z|)."""
    return select(x < ZERO, lowered(mul(-a, raised)), x) / (ONE + lowered(raised))


@scalar
def self_gated_slope(x: float, pull: float, raised: float) -> float:
    """The slope of x·σ(z), given pull = |x|·z′(x) held finite and the raised exp(−|z|)."""
    decay = lowered(raised)
    left = over_logistic_square(mul(raised, (ONE - pull) + decay), decay)
    return select(x < ZERO, left, ONE - left)
