"""Functions that are linear on the right and exponential on the left."""

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.maps import Cost
from numbact.core.parameters import FINITE, NONZERO, Parameter
from numbact.dispatch import run
from numbact.maths.coefficients import SELU_LEFT, SELU_RIGHT
from numbact.maths.exponential import exp, expm1, far_decay, far_expm1, scaled_decay, times_square
from numbact.maths.low_precision import any_quotient, may_approximate
from numbact.maths.near_zero import LEVEL, PROPORTIONAL
from numbact.maths.primitives import (
    ONE,
    ZERO,
    Value,
    at_most,
    constant,
    exact,
    mul,
    select,
    with_sign_of,
)
from numbact.maths.subnormals import unscale_tail


def _elu(x: Value, alpha: Value) -> Value:
    return select(x > ZERO, x, mul(alpha, expm1(at_most(x, ZERO))))


def _elu_slope(x: Value, alpha: Value) -> Value:
    # With AVX-512, LLVM multiplies grad by the side that is not taken, so it must not be subnormal.
    base, finish = far_decay(at_most(x, ZERO))
    size = finish(mul(abs(alpha), base))
    if may_approximate():
        # An approximate exponential may be just over 1, which would overflow the largest alpha.
        size = at_most(size, abs(alpha))
    return select(x > ZERO, ONE, with_sign_of(size, alpha))


def _elu_flat(x: Value, alpha: Value) -> Value:
    return (x <= ZERO) & (alpha == ZERO)


def _elu_second(grad: Array, x: Array, alpha: Array) -> Array:
    return np.where(x > 0, 0, elu_backward(grad, x, alpha))


def _left(x: Array, value: Array) -> Array:
    return np.where(x > 0, 0, value)


_ELU_ALPHA = Parameter(
    "alpha",
    FINITE,
    gradient=lambda grad, x, _: _left(x, grad) * np.expm1(_left(x, x)),
    slope_gradient=lambda grad, x, _: _left(x, grad) * np.exp(_left(x, x)),
)
_ELU = define(
    "elu",
    "x if x > 0, else alpha·(exp(x) − 1)",
    value=_elu,
    slope=_elu_slope,
    near_zero=(PROPORTIONAL, LEVEL),
    second=_elu_second,
    flat=_elu_flat,
    parameters=(_ELU_ALPHA,),
    cost=Cost.EXPONENTIAL,
    kinks=lambda alpha: {0: alpha},
    slope_at_kinks="alpha at 0",
)


@typed.forward
def elu(x: Operand, alpha: Operand = 1.0, *, out: Out = None) -> Result:
    """x where x > 0, else alpha·(exp(x) − 1).

    >>> elu([-1.0, 0.0, 2.0])
    array([-0.63212056,  0.        ,  2.        ])
    """
    return run(_ELU.forward, x, alpha, out)


@typed.backward
def elu_backward(grad: Operand, x: Operand, alpha: Operand = 1.0, *, out: Out = None) -> Result:
    """grad times 1 where x > 0, else times alpha·exp(x). The slope at 0 is alpha.

    >>> elu_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.36787944, 1.        , 1.        ])
    """
    return run(_ELU.backward, grad, x, alpha, out)


# Below this, exp(t) − 1 is t to the last digit.
_LINEAR = exact(2.0**-60)


def _celu(x: Value, alpha: Value) -> Value:
    scaled = any_quotient(x, alpha)
    base, root = far_expm1(scaled)
    # Under a large alpha the quotient may have underflowed, and x still has its digits.
    return select((x > ZERO) | (abs(scaled) < _LINEAR), x, times_square(mul(alpha, base), root))


def _celu_slope(x: Value, alpha: Value) -> Value:
    return select(x > ZERO, ONE, exp(any_quotient(x, alpha)))


def _celu_second(grad: Array, x: Array, alpha: Array) -> Array:
    return np.where(x > 0, 0, celu_backward(grad, x, alpha) / alpha)


def _celu_exponent(x: Array, alpha: Array) -> Array:
    """Finite, so that its product with its exponential has the limit 0."""
    return _left(x, np.where((scaled := x / alpha) < -1e4, -1e4, scaled))


_CELU_ALPHA = Parameter(
    "alpha",
    NONZERO,
    gradient=lambda grad, *at: grad * (np.expm1(t := _celu_exponent(*at)) - t * np.exp(t)),
    slope_gradient=lambda grad, *at: -grad * (t := _celu_exponent(*at)) * np.exp(t) / at[1],
)
_CELU = define(
    "celu",
    "x if x > 0, else alpha·(exp(x/alpha) − 1)",
    value=_celu,
    slope=_celu_slope,
    near_zero=(PROPORTIONAL, LEVEL),
    second=_celu_second,
    parameters=(_CELU_ALPHA,),
    cost=Cost.HEAVY,
)


@typed.forward
def celu(x: Operand, alpha: Operand = 1.0, *, out: Out = None) -> Result:
    """x where x > 0, else alpha·(exp(x/alpha) − 1).

    >>> celu([-1.0, 0.0, 2.0], alpha=2)
    array([-0.78693868,  0.        ,  2.        ])
    """
    return run(_CELU.forward, x, alpha, out)


@typed.backward
def celu_backward(grad: Operand, x: Operand, alpha: Operand = 1.0, *, out: Out = None) -> Result:
    """grad times 1 where x > 0, else times exp(x/alpha).

    >>> celu_backward(1.0, [-1.0, 0.0, 2.0], alpha=2)
    array([0.60653066, 1.        , 1.        ])
    """
    return run(_CELU.backward, grad, x, alpha, out)


def _selu(x: Value) -> Value:
    left = mul(constant(x, SELU_LEFT), expm1(at_most(x, ZERO)))
    return select(x > ZERO, mul(constant(x, SELU_RIGHT), x), left)


def _selu_slope(x: Value) -> Value:
    left = unscale_tail(mul(constant(x, SELU_LEFT), scaled_decay(abs(x))))
    return select(x > ZERO, constant(x, SELU_RIGHT), left)


def _selu_second(grad: Array, x: Array) -> Array:
    return np.where(x > 0, 0, selu_backward(grad, x))


_SELU = define(
    "selu",
    "1.0507…·elu(x, 1.6732…)",
    value=_selu,
    slope=_selu_slope,
    near_zero=(PROPORTIONAL, LEVEL),
    second=_selu_second,
    cost=Cost.EXPONENTIAL,
    kinks=lambda: {0: SELU_LEFT[1]},
    slope_at_kinks="the left slope, 1.7580…, at 0",
)


@typed.forward
def selu(x: Operand, *, out: Out = None) -> Result:
    """1.0507009873554804934·elu(x, 1.6732632423543772848).

    >>> selu([-1.0, 0.0, 2.0])
    array([-1.11133074,  0.        ,  2.10140197])
    """
    return run(_SELU.forward, x, out)


@typed.backward
def selu_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad times selu's slope. At 0 that is the left one, 1.7580993408473768.

    >>> selu_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.6467686 , 1.75809934, 1.05070099])
    """
    return run(_SELU.backward, grad, x, out)
