"""Functions that are linear on the right and exponential on the left."""

import numpy as np
from numpy.typing import ArrayLike

from numbact.core.definition import Cost, define
from numbact.core.dtypes import Array
from numbact.core.parameters import FINITE, NONZERO, Parameter
from numbact.dispatch import backward, forward
from numbact.maths.coefficients import SELU_LEFT, SELU_RIGHT
from numbact.maths.exponential import expm1, far_exp, far_expm1, scaled_decay, times_square, unscale
from numbact.maths.primitives import (
    ONE,
    ZERO,
    at_most,
    constant,
    exact,
    mul,
    scalar,
    select,
)


@scalar
def _elu(x: float, alpha: float) -> float:
    return select(x > ZERO, x, mul(alpha, expm1(at_most(x, ZERO))))


@scalar
def _elu_slope(x: float, alpha: float) -> float:
    base, root = far_exp(x)
    return select(x > ZERO, ONE, times_square(mul(alpha, base), root))


@scalar
def _elu_flat(x: float, alpha: float) -> bool:
    return (x <= ZERO) & (alpha == ZERO)


def _elu_second(grad: Array, x: Array, alpha: Array) -> Array:
    return np.where(x > 0, 0, elu_backward(grad, x, alpha))


_ELU = define(
    "elu",
    "x if x > 0, else alpha·(exp(x) − 1)",
    value=_elu,
    slope=_elu_slope,
    second=_elu_second,
    flat=_elu_flat,
    parameters=(Parameter("alpha", FINITE),),
    cost=Cost.EXPONENTIAL,
    kinks=lambda alpha: {0: alpha},
    slope_at_kinks="alpha at 0",
)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0, *, out: Array | None = None) -> Array:
    """x where x > 0, else alpha·(exp(x) − 1).

    >>> elu([-1.0, 0.0, 2.0])
    array([-0.63212056,  0.        ,  2.        ])
    """
    return forward(_ELU, x, (alpha,), out)


def elu_backward(
    grad: ArrayLike, x: ArrayLike, alpha: ArrayLike = 1.0, *, out: Array | None = None
) -> Array:
    """grad times 1 where x > 0, else times alpha·exp(x). The slope at 0 is alpha.

    >>> elu_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.36787944, 1.        , 1.        ])
    """
    return backward(_ELU, grad, x, (alpha,), out)


# Below this, exp(t) − 1 is t to the last digit.
_LINEAR = exact(2.0**-60)


@scalar
def _celu(x: float, alpha: float) -> float:
    scaled = x / alpha
    base, root = far_expm1(scaled)
    # Under a large alpha the quotient may have underflowed, and x still has its digits.
    return select((x > ZERO) | (abs(scaled) < _LINEAR), x, times_square(mul(alpha, base), root))


@scalar
def _celu_slope(x: float, alpha: float) -> float:
    base, root = far_exp(x / alpha)
    return select(x > ZERO, ONE, times_square(base, root))


def _celu_second(grad: Array, x: Array, alpha: Array) -> Array:
    return np.where(x > 0, 0, celu_backward(grad, x, alpha) / alpha)


_CELU = define(
    "celu",
    "x if x > 0, else alpha·(exp(x/alpha) − 1)",
    value=_celu,
    slope=_celu_slope,
    second=_celu_second,
    parameters=(Parameter("alpha", NONZERO),),
    cost=Cost.HEAVY,
)


def celu(x: ArrayLike, alpha: ArrayLike = 1.0, *, out: Array | None = None) -> Array:
    """x where x > 0, else alpha·(exp(x/alpha) − 1).

    >>> celu([-1.0, 0.0, 2.0], alpha=2)
    array([-0.78693868,  0.        ,  2.        ])
    """
    return forward(_CELU, x, (alpha,), out)


def celu_backward(
    grad: ArrayLike, x: ArrayLike, alpha: ArrayLike = 1.0, *, out: Array | None = None
) -> Array:
    """grad times 1 where x > 0, else times exp(x/alpha).

    >>> celu_backward(1.0, [-1.0, 0.0, 2.0], alpha=2)
    array([0.60653066, 1.        , 1.        ])
    """
    return backward(_CELU, grad, x, (alpha,), out)


@scalar
def _selu(x: float) -> float:
    left = mul(constant(x, SELU_LEFT), expm1(at_most(x, ZERO)))
    return select(x > ZERO, mul(constant(x, SELU_RIGHT), x), left)


@scalar
def _selu_slope(x: float) -> float:
    left = unscale(mul(constant(x, SELU_LEFT), scaled_decay(abs(x))))
    return select(x > ZERO, constant(x, SELU_RIGHT), left)


def _selu_second(grad: Array, x: Array) -> Array:
    return np.where(x > 0, 0, selu_backward(grad, x))


_SELU = define(
    "selu",
    "1.0507…·elu(x, 1.6732…)",
    value=_selu,
    slope=_selu_slope,
    second=_selu_second,
    cost=Cost.EXPONENTIAL,
    kinks=lambda: {0: SELU_LEFT[1]},
    slope_at_kinks="the left slope, 1.7580…, at 0",
)


def selu(x: ArrayLike, *, out: Array | None = None) -> Array:
    """1.0507009873554804934·elu(x, 1.6732632423543772848).

    >>> selu([-1.0, 0.0, 2.0])
    array([-1.11133074,  0.        ,  2.10140197])
    """
    return forward(_SELU, x, (), out)


def selu_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad times selu's slope. At 0 that is the left one, 1.7580993408473768.

    >>> selu_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.6467686 , 1.75809934, 1.05070099])
    """
    return backward(_SELU, grad, x, (), out)
