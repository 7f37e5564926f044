"""The lower tail of the normal distribution, where 1 + erf has cancelled to nothing.

Φ(−a) = exp(−a²/2)·P(w − ½)/(a + K) with w = a/(a + K). All take any a ≥ 0.
"""

from numbact.maths.coefficients import NORMAL_CUTOFF, NORMAL_OFFSET, NORMAL_PEAK, NORMAL_POLYNOMIAL
from numbact.maths.exponential import times_exp
from numbact.maths.primitives import HALF, ONE, Value, at_most, constant, fma, mul, polynomial


def _times_bell(factor: Value, a: Value) -> Value:
    """factor·exp(−a²/2). A rounded a² would cost a² ULP, so its residual is carried along."""
    half = mul(a, -HALF)
    z = mul(half, a)
    return times_exp(factor, z, fma(half, a, -z))


def tail_moment(a: Value) -> Value:
    """a·Φ(−a)."""
    a = at_most(a, constant(a, NORMAL_CUTOFF))
    w = a / (a + constant(a, NORMAL_OFFSET))
    return _times_bell(mul(w, polynomial(w - HALF, NORMAL_POLYNOMIAL)), a)


def tail_moment_slope(a: Value) -> Value:
    """Φ(−a) − a·φ(a)."""
    a = at_most(a, constant(a, NORMAL_CUTOFF))
    inverse = ONE / (a + constant(a, NORMAL_OFFSET))
    shape = polynomial(fma(a, inverse, -HALF), NORMAL_POLYNOMIAL)
    return _times_bell(fma(shape, inverse, mul(a, -constant(a, NORMAL_PEAK))), a)
