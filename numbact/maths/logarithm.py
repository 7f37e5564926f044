"""The logarithm, over the range that the activations need."""

from numbact.maths.coefficients import LOG_POLYNOMIAL
from numbact.maths.primitives import TWO, fma, mul, polynomial, scalar


@scalar
def unit_log1p(f: float) -> float:
    """log(1 + f) for 0 ≤ f ≤ 1.

    It is 2·atanh(s) with s = f/(2 + f). Writing 2s as f − s·f leaves the division's rounding
    in the smaller term.
    """
    s = f / (TWO + f)
    square = mul(s, s)
    return fma(s, fma(square, polynomial(square, LOG_POLYNOMIAL), -f), f)
