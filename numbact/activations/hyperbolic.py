"""The hyperbolic tangent, and what it leaves of x."""

from numpy.typing import ArrayLike

from numbact.core.definition import Cost, define
from numbact.core.dtypes import Array
from numbact.dispatch import backward, forward
from numbact.maths.coefficients import TANHSHRINK_POLYNOMIAL
from numbact.maths.exponential import SATURATION, expm1, scaled_decay, unscale
from numbact.maths.logistic import logistic, over_logistic_square
from numbact.maths.primitives import (
    FOUR,
    ONE,
    TWO,
    ZERO,
    at_most,
    constant,
    fma,
    mul,
    polynomial,
    scalar,
    select,
)


@scalar
def _growth(x: float) -> float:
    """m = exp(2|x|) − 1, clamped. Then |tanh x| = m/(m + 2)."""
    return expm1(at_most(mul(TWO, abs(x)), constant(x, SATURATION)))


@scalar
def _tanh(x: float) -> float:
    m = _growth(x)
    size = m / (m + TWO)
    return select(x < ZERO, -size, size)


@scalar
def _tanh_slope(x: float) -> float:
    """4σ′(2x)."""
    scaled = scaled_decay(mul(TWO, abs(x)))
    return over_logistic_square(mul(FOUR, scaled), unscale(scaled))


def _tanh_second(grad: Array, x: Array) -> Array:
    return tanh_backward(-2 * grad * tanh(x), x)


_TANH = define(
    "tanh",
    "tanh x",
    value=_tanh,
    slope=_tanh_slope,
    second=_tanh_second,
    cost=Cost.EXPONENTIAL,
    unlike_torch="The backward takes the input, not the output.",
)


def tanh(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The hyperbolic tangent.

    >>> tanh([-1.0, 0.0, 2.0])
    array([-0.76159416,  0.        ,  0.96402758])
    """
    return forward(_TANH, x, (), out)


def tanh_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad / cosh²(x), from the input x.

    >>> tanh_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.41997434, 1.        , 0.07065082])
    """
    return backward(_TANH, grad, x, (), out)


@scalar
def _tanhshrink(x: float) -> float:
    """A polynomial below 1. From there (|x| − 1) + 2σ(−2|x|), whose terms have one sign."""
    a, square = abs(x), mul(x, x)
    rest = mul(a, polynomial(square, TANHSHRINK_POLYNOMIAL))
    # Without the square's residual, four roundings would come too close to the bound.
    near = fma(square, rest, mul(fma(a, a, -square), rest))
    size = select(a < ONE, near, fma(TWO, logistic(mul(a, -TWO)), a - ONE))
    return select(x < ZERO, -size, size)


@scalar
def _tanhshrink_slope(x: float) -> float:
    """tanh²(x). Squaring the quotient would double its rounding errors."""
    m = _growth(x)
    return mul(m, m) / fma(m, m + FOUR, FOUR)


def _tanhshrink_second(grad: Array, x: Array) -> Array:
    return _tanh_second(-grad, x)


_TANHSHRINK = define(
    "tanhshrink",
    "x − tanh x",
    value=_tanhshrink,
    slope=_tanhshrink_slope,
    second=_tanhshrink_second,
    cost=Cost.HEAVY,
    unlike_torch="No cancellation near 0.",
)


def tanhshrink(x: ArrayLike, *, out: Array | None = None) -> Array:
    """x − tanh x.

    >>> tanhshrink([-1.0, 0.0, 2.0])
    array([-0.23840584,  0.        ,  1.03597242])
    """
    return forward(_TANHSHRINK, x, (), out)


def tanhshrink_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad·tanh²(x).

    >>> tanhshrink_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.58002566, 0.        , 0.92934918])
    """
    return backward(_TANHSHRINK, grad, x, (), out)
