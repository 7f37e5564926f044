"""The hyperbolic tangent, what it leaves of x, and a soft cap made of it."""

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.maps import Cost
from numbact.core.parameters import POSITIVE, Parameter
from numbact.dispatch import run
from numbact.maths.coefficients import TANHSHRINK_POLYNOMIAL
from numbact.maths.exponential import (
    DECAY_CUTOFF,
    NO_LO,
    SATURATION,
    exp_minus,
    exp_plus_one,
    scaled_decay,
    scaled_exp_below_zero,
)
from numbact.maths.logistic import over_logistic_square
from numbact.maths.low_precision import any_quotient, is_low_precision, quotient
from numbact.maths.near_zero import CUBE, LEVEL, PROPORTIONAL, SQUARE, lowered_square
from numbact.maths.primitives import (
    FOUR,
    NEGLIGIBLE,
    ONE,
    TWO,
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
    with_sign_of,
)
from numbact.maths.subnormals import lifted, lowered_product, unscale_tail

# From here on the slope of tanh is 0 in every dtype.
_FLAT_FROM = 400
_TINY_CAP, _LIFT = exact(2.0**-100), exact(2.0**64)


def _doubled(x: Value) -> Value:
    return at_most(mul(TWO, abs(x)), constant(x, SATURATION))


def _growth(x: Value) -> Value:
    """m = exp(2|x|) − 1, clamped. Then |tanh x| = m/(m + 2)."""
    return exp_minus(_doubled(x), 1)


def _deficit(x: Value) -> Value:
    """1 − |tanh x|, as far as it matters beside 1."""
    return quotient(TWO, exp_plus_one(_doubled(x)))


def _tanh(x: Value) -> Value:
    m = _growth(x)
    return with_sign_of(quotient(m, m + TWO), x)


def _tanh_slope(x: Value) -> Value:
    """4σ′(2x)."""
    scaled = scaled_decay(mul(TWO, abs(x)))
    return unscale_tail(over_logistic_square(mul(FOUR, scaled), scaled))


def _tanh_second(grad: Array, x: Array) -> Array:
    return tanh_backward(-2 * grad * tanh(x), x)


_TANH = define(
    "tanh",
    "tanh x",
    value=_tanh,
    slope=_tanh_slope,
    near_zero=(PROPORTIONAL, LEVEL),
    second=_tanh_second,
    cost=Cost.EXPONENTIAL,
    unlike_torch="The backward takes the input, not the output.",
)


@typed.forward
def tanh(x: Operand, *, out: Out = None) -> Result:
    """The hyperbolic tangent.

    >>> tanh([-1.0, 0.0, 2.0])
    array([-0.76159416,  0.        ,  0.96402758])
    """
    return run(_TANH.forward, x, out)


@typed.backward
def tanh_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad / cosh²(x), from the input x.

    >>> tanh_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.41997434, 1.        , 0.07065082])
    """
    return run(_TANH.backward, grad, x, out)


def _tanhshrink(x: Value) -> Value:
    """A polynomial below 1. From there (|x| − 1) + (1 − |tanh x|), whose terms have one sign."""
    a, square = abs(x), mul(x, x)
    rest = mul(a, polynomial(square, TANHSHRINK_POLYNOMIAL))
    # Without the square's residual, four roundings would come too close to the bound.
    near = fma(square, rest, NO_LO if is_low_precision() else mul(fma(a, a, -square), rest))
    return with_sign_of(select(a < ONE, near, _deficit(a) + (a - ONE)), x)


def _tanhshrink_slope(x: Value) -> Value:
    """tanh²(x). Squaring the quotient would double its rounding errors."""
    m = _growth(x)
    return quotient(mul(m, m), fma(m, m + FOUR, FOUR))


def _tanhshrink_slope_near_zero(size: Value, y: Value) -> Value:
    """(2x)²/4, with both of its roundings."""
    return lowered_product(lifted(lowered_square(size + size)), constant(size, 0.25))


def _tanhshrink_second(grad: Array, x: Array) -> Array:
    return _tanh_second(-grad, x)


_TANHSHRINK = define(
    "tanhshrink",
    "x − tanh x",
    value=_tanhshrink,
    slope=_tanhshrink_slope,
    near_zero=(CUBE, SQUARE._replace(finish=_tanhshrink_slope_near_zero)),
    second=_tanhshrink_second,
    cost=Cost.HEAVY,
    unlike_torch="No cancellation near 0.",
)


@typed.forward
def tanhshrink(x: Operand, *, out: Out = None) -> Result:
    """x − tanh x.

    >>> tanhshrink([-1.0, 0.0, 2.0])
    array([-0.23840584,  0.        ,  1.03597242])
    """
    return run(_TANHSHRINK.forward, x, out)


@typed.backward
def tanhshrink_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad·tanh²(x).

    >>> tanhshrink_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.58002566, 0.        , 0.92934918])
    """
    return run(_TANHSHRINK.backward, grad, x, out)


def _softcap(x: Value, cap: Value) -> Value:
    """Near 0 it is x less a small term, which holds even where x/cap underflows."""
    t = any_quotient(abs(x), cap)
    square = square_floored(t)
    near = fma(-x, mul(square, polynomial(square, TANHSHRINK_POLYNOMIAL)), x)
    return select(t < ONE, near, with_sign_of(fma(-cap, _deficit(t), cap), x))


def _softcap_slope(x: Value, cap: Value) -> Value:
    """The tail would magnify the rounding of x/cap, so the remainder is carried along."""
    lift = select(cap < _TINY_CAP, _LIFT, constant(cap, 1))  # or that remainder would underflow
    cap = mul(cap, lift)
    a = fma(abs(x), lift, mul(cap, constant(cap, NEGLIGIBLE)))
    t = any_quotient(a, cap)
    z = at_least(mul(t, -TWO), -constant(t, DECAY_CUTOFF) - ONE)
    scaled = scaled_exp_below_zero(z, mul(fma(t, cap, -a) / cap, TWO))
    return unscale_tail(over_logistic_square(mul(FOUR, scaled), scaled))


def _over_cap(x: Array, cap: Array) -> Array:
    """Held where tanh has long been flat, so that its products with the slope are 0."""
    is_far = abs(x) / _FLAT_FROM > cap
    return np.where(is_far, np.sign(x) * _FLAT_FROM, np.where(is_far, 0, x) / cap)


def _cap_gradient(grad: Array, x: Array, cap: Array) -> Array:
    """tanh t − t/cosh² t, which near 0 would cancel."""
    y = tanh(t := _over_cap(x, cap))
    return grad * np.where(abs(t) < 1, t * y * y - tanhshrink(t), y - tanh_backward(t, t))


_SOFTCAP = define(
    "softcap",
    "cap·tanh(x / cap)",
    value=_softcap,
    slope=_softcap_slope,
    near_zero=(PROPORTIONAL, LEVEL),
    second=lambda grad, x, cap: _tanh_second(grad / cap, _over_cap(x, cap)),
    parameters=(
        Parameter(
            "cap",
            POSITIVE,
            example=50.0,
            gradient=_cap_gradient,
            slope_gradient=lambda g, x, cap: _tanh_second(-g * (t := _over_cap(x, cap)) / cap, t),
        ),
    ),
    cost=Cost.HEAVY,
    unlike_torch="PyTorch has none.",
)


@typed.forward
def softcap(x: Operand, cap: Operand, *, out: Out = None) -> Result:
    """cap·tanh(x / cap): x where that is small, and never beyond ±cap.

    >>> softcap([-1000.0, 1.0, 50.0], 50.0)
    array([-50.        ,   0.99986669,  38.0797078 ])
    """
    return run(_SOFTCAP.forward, x, cap, out)


@typed.backward
def softcap_backward(grad: Operand, x: Operand, cap: Operand, *, out: Out = None) -> Result:
    """grad / cosh²(x / cap).

    >>> softcap_backward(1.0, [0.0, 50.0], 50.0)
    array([1.        , 0.41997434])
    """
    return run(_SOFTCAP.backward, grad, x, cap, out)
