"""The logistic function σ, its logarithm, and its algebraic cousin."""

import numpy as np
from numpy.typing import ArrayLike

from numbact.activations.hyperbolic import tanh
from numbact.core.definition import Cost, define
from numbact.core.dtypes import Array
from numbact.dispatch import backward, forward
from numbact.maths.exponential import (
    scaled_decay,
    unscale,
)
from numbact.maths.logarithm import unit_log1p
from numbact.maths.logistic import logistic, over_logistic_square
from numbact.maths.primitives import (
    ONE,
    ZERO,
    at_least,
    at_most,
    exact,
    mul,
    scalar,
)


@scalar
def _sigmoid_slope(x: float) -> float:
    scaled = scaled_decay(abs(x))
    return over_logistic_square(scaled, unscale(scaled))


def _sigmoid_second(grad: Array, x: Array) -> Array:
    return sigmoid_backward(-grad * tanh(x / 2), x)


SIGMOID = define(
    "sigmoid",
    "σ(x) = 1 / (1 + exp(−x))",
    value=logistic,
    slope=_sigmoid_slope,
    second=_sigmoid_second,
    cost=Cost.EXPONENTIAL,
    unlike_torch="The backward takes the input, not the output.",
)


def sigmoid(x: ArrayLike, *, out: Array | None = None) -> Array:
    """σ(x) = 1 / (1 + exp(−x)).

    >>> sigmoid([-1.0, 0.0, 2.0])
    array([0.26894142, 0.5       , 0.88079708])
    """
    return forward(SIGMOID, x, (), out)


def sigmoid_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad·σ(x)·σ(−x), from the input x.

    >>> sigmoid_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.19661193, 0.25      , 0.10499359])
    """
    return backward(SIGMOID, grad, x, (), out)


@scalar
def _logsigmoid(x: float) -> float:
    return at_most(x, ZERO) - unit_log1p(unscale(scaled_decay(abs(x))))


@scalar
def _logsigmoid_slope(x: float) -> float:
    return logistic(-x)


def _logsigmoid_second(grad: Array, x: Array) -> Array:
    return sigmoid_backward(-grad, x)


_LOGSIGMOID = define(
    "logsigmoid",
    "log σ(x)",
    value=_logsigmoid,
    slope=_logsigmoid_slope,
    second=_logsigmoid_second,
    cost=Cost.HEAVY,
)


def logsigmoid(x: ArrayLike, *, out: Array | None = None) -> Array:
    """log σ(x) = −log(1 + exp(−x)).

    >>> logsigmoid([-1.0, 0.0, 2.0])
    array([-1.31326169, -0.69314718, -0.12692801])
    """
    return forward(_LOGSIGMOID, x, (), out)


def logsigmoid_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad·σ(−x).

    >>> logsigmoid_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.73105858, 0.5       , 0.11920292])
    """
    return backward(_LOGSIGMOID, grad, x, (), out)


# From here on 1 + |x| is |x|.
_HUGE = exact(2.0**60)


@scalar
def _softsign(x: float) -> float:
    x = at_most(at_least(x, -_HUGE), _HUGE)
    return x / (ONE + abs(x))


@scalar
def _softsign_slope(x: float) -> float:
    # Squaring the denominator instead would overflow while the slope is still subnormal.
    inverse = ONE / (ONE + abs(x))
    return mul(inverse, inverse)


def _softsign_second(grad: Array, x: Array) -> Array:
    size = softsign_backward(2 * grad / (1 + abs(x)), x)
    # At 0 it jumps from 2 to −2, and counts as 0. Its own slope is 6 on both sides.
    return np.where(x > 0, -size, np.where(x == 0, 6 * grad * np.where(x == 0, x, 0), size))


_SOFTSIGN = define(
    "softsign",
    "x / (1 + |x|)",
    value=_softsign,
    slope=_softsign_slope,
    second=_softsign_second,
)


def softsign(x: ArrayLike, *, out: Array | None = None) -> Array:
    """x / (1 + |x|).

    >>> softsign([-1.0, 0.0, 3.0])
    array([-0.5 ,  0.  ,  0.75])
    """
    return forward(_SOFTSIGN, x, (), out)


def softsign_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad / (1 + |x|)².

    >>> softsign_backward(1.0, [-1.0, 0.0, 3.0])
    array([0.25  , 1.    , 0.0625])
    """
    return backward(_SOFTSIGN, grad, x, (), out)
