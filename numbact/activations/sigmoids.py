"""The logistic function σ, its logarithm, and its algebraic cousin."""

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.hyperbolic import tanh
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.maps import Cost
from numbact.dispatch import run
from numbact.maths.exponential import scaled_decay
from numbact.maths.logarithm import scaled_log1p
from numbact.maths.logistic import logistic, over_logistic_square
from numbact.maths.near_zero import LEVEL, PROPORTIONAL
from numbact.maths.primitives import (
    ONE,
    ZERO,
    Value,
    at_least,
    at_most,
    exact,
    mul,
    select,
)
from numbact.maths.subnormals import plus_unscaled, unscale_tail


def _sigmoid_slope(x: Value) -> Value:
    scaled = scaled_decay(abs(x))
    return unscale_tail(over_logistic_square(scaled, scaled))


def _sigmoid_second(grad: Array, x: Array) -> Array:
    return sigmoid_backward(-grad * tanh(x / 2), x)


SIGMOID = define(
    "sigmoid",
    "σ(x) = 1 / (1 + exp(−x))",
    value=logistic,
    slope=_sigmoid_slope,
    near_zero=(LEVEL, LEVEL),
    second=_sigmoid_second,
    cost=Cost.EXPONENTIAL,
    unlike_torch="The backward takes the input, not the output.",
)


@typed.forward
def sigmoid(x: Operand, *, out: Out = None) -> Result:
    """σ(x) = 1 / (1 + exp(−x)).

    >>> sigmoid([-1.0, 0.0, 2.0])
    array([0.26894142, 0.5       , 0.88079708])
    """
    return run(SIGMOID.forward, x, out)


@typed.backward
def sigmoid_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad·σ(x)·σ(−x), from the input x.

    >>> sigmoid_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.19661193, 0.25      , 0.10499359])
    """
    return run(SIGMOID.backward, grad, x, out)


def _logsigmoid(x: Value) -> Value:
    rest = -scaled_log1p(scaled_decay(abs(x)))
    return select(x > ZERO, unscale_tail(rest, -1), plus_unscaled(x, rest))


def _logsigmoid_slope(x: Value) -> Value:
    return logistic(-x)


def _logsigmoid_second(grad: Array, x: Array) -> Array:
    return sigmoid_backward(-grad, x)


_LOGSIGMOID = define(
    "logsigmoid",
    "log σ(x)",
    value=_logsigmoid,
    slope=_logsigmoid_slope,
    near_zero=(LEVEL, LEVEL),
    second=_logsigmoid_second,
    cost=Cost.HEAVY,
)


@typed.forward
def logsigmoid(x: Operand, *, out: Out = None) -> Result:
    """log σ(x) = −log(1 + exp(−x)).

    >>> logsigmoid([-1.0, 0.0, 2.0])
    array([-1.31326169, -0.69314718, -0.12692801])
    """
    return run(_LOGSIGMOID.forward, x, out)


@typed.backward
def logsigmoid_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad·σ(−x).

    >>> logsigmoid_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.73105858, 0.5       , 0.11920292])
    """
    return run(_LOGSIGMOID.backward, grad, x, out)


# From here on 1 + |x| is |x|.
_HUGE = exact(2.0**60)


def _softsign(x: Value) -> Value:
    x = at_most(at_least(x, -_HUGE), _HUGE)
    return x / (ONE + abs(x))


def _softsign_slope(x: Value) -> Value:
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
    near_zero=(PROPORTIONAL, None),
    second=_softsign_second,
)


@typed.forward
def softsign(x: Operand, *, out: Out = None) -> Result:
    """x / (1 + |x|).

    >>> softsign([-1.0, 0.0, 3.0])
    array([-0.5 ,  0.  ,  0.75])
    """
    return run(_SOFTSIGN.forward, x, out)


@typed.backward
def softsign_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad / (1 + |x|)².

    >>> softsign_backward(1.0, [-1.0, 0.0, 3.0])
    array([0.25  , 1.    , 0.0625])
    """
    return run(_SOFTSIGN.backward, grad, x, out)
