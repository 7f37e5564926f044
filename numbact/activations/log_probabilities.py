"""Probabilities that are held as logarithms: that of a normal tail, and that of a sum."""

from typing import Any

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.sigmoids import sigmoid, sigmoid_backward
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.call import split_out
from numbact.core.definition import Binary, define, register
from numbact.core.dtypes import Array
from numbact.core.maps import Cost
from numbact.dispatch import run
from numbact.maths import normal
from numbact.maths.exponential import scaled_exp_below_zero
from numbact.maths.logarithm import scaled_log1p
from numbact.maths.low_precision import quotient
from numbact.maths.near_zero import LEVEL
from numbact.maths.primitives import ONE, Value, constant, select, two_sum
from numbact.maths.subnormals import SCALE, plus_unscaled, unscale_tail

# Left of minus the first, so many terms of a continued fraction give x + slope to 16 digits.
_FRACTION_FROM, _FRACTION_TERMS = 5, 28
# From here on the slope is 0 in every dtype.
_FLAT_FROM = 40


def _log_ndtr_second(grad: Array, x: Array) -> Array:
    """−slope·(x + slope). On the left that sum cancels, and is 1/(a + 2/(a + 3/…)) for a = −x."""
    is_left = x < -_FRACTION_FROM
    a = np.where(is_left, -x, _FRACTION_FROM)
    rest = _FRACTION_TERMS / a
    for term in range(_FRACTION_TERMS - 1, 1, -1):
        rest = term / (a + rest)
    left = 1 / (1 + rest / a) + np.square(1 / (a + rest))
    near = np.where(is_left, 0, np.where(x > _FLAT_FROM, _FLAT_FROM, x))
    right = log_ndtr_backward(grad * (near + log_ndtr_backward(1, near)), near)
    return -np.where(is_left, grad * left, right)


_LOG_NDTR = define(
    "log_ndtr",
    "log Φ(x)",
    value=normal.log_cdf,
    slope=normal.log_cdf_slope,
    near_zero=(LEVEL, LEVEL),
    second=_log_ndtr_second,
    cost=Cost.HEAVY,
    unlike_torch="It is `torch.special.log_ndtr`. The slope is right far to the left.",
)


@typed.forward
def log_ndtr(x: Operand, *, out: Out = None) -> Result:
    """log Φ(x), the logarithm of the normal distribution function.

    >>> log_ndtr([-40.0, 0.0, 10.0])
    array([-8.04608442e+02, -6.93147181e-01, -7.61985302e-24])
    """
    return run(_LOG_NDTR.forward, x, out)


@typed.backward
def log_ndtr_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad·φ(x)/Φ(x), where φ is the normal density.

    >>> log_ndtr_backward(1.0, [-40.0, 0.0])
    array([40.02496885,  0.79788456])
    """
    return run(_LOG_NDTR.backward, grad, x, out)


def _larger_and_decay(a: Value, b: Value) -> tuple[Value, Value]:
    """(the larger, exp(−|a − b|) scaled). Equal infinities differ by 0. NaN reaches the second."""
    larger, smaller = select(a < b, b, a), select(a < b, a, b)
    scaled = scaled_exp_below_zero(*two_sum(smaller, -larger))
    return larger, select(a == b, constant(scaled, SCALE), scaled)


def _logaddexp(a: Value, b: Value) -> Value:
    larger, scaled = _larger_and_decay(a, b)
    return plus_unscaled(larger, scaled_log1p(scaled))


def _logaddexp_slopes(a: Value, b: Value) -> tuple[Value, Value]:
    _, scaled = _larger_and_decay(a, b)
    major, minor = (quotient(each, plus_unscaled(ONE, scaled)) for each in (ONE, scaled))
    minor = select(minor == minor, unscale_tail(minor), minor)
    return select(a < b, minor, major), select(a < b, major, minor)


def _difference(a: Array, b: Array) -> Array:
    return np.where((a == b) & np.isinf(a), 0, a - b)


def share_of_sum(a: Any, b: Any, scale: float = 1.0) -> Any:
    """exp(a·scale) / (exp(a·scale) + exp(b·scale)), as array code."""
    return sigmoid(_difference(a, b) if scale == 1 else scale * _difference(a, b))


def _logaddexp_second(grad: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    curvature = grad * sigmoid_backward(1, _difference(a, b))
    return curvature, -curvature, curvature


_LOGADDEXP = register(
    Binary(
        "logaddexp",
        "log(exp(a) + exp(b))",
        value=_logaddexp,
        slopes=_logaddexp_slopes,
        first=lambda grad, a, b: (grad * share_of_sum(a, b), grad * share_of_sum(b, a)),
        second=_logaddexp_second,
        cost=Cost.HEAVY,
        unlike_torch="Equal infinities get half the gradient each.",
    )
)


def logaddexp(a: Operand, b: Operand, *, out: Out = None) -> Result:
    """log(exp(a) + exp(b)). a and b broadcast against each other.

    >>> logaddexp([0.0, -40.0, 1000.0], 0.0)
    array([6.93147181e-01, 4.24835426e-18, 1.00000000e+03])
    """
    return run(_LOGADDEXP.forward, a, b, out)


def logaddexp_backward(
    grad: Operand, a: Operand, b: Operand, *, out: tuple[Out, Out] | None = None
) -> tuple[Result, Result]:
    """(da, db) = (grad·σ(a − b), grad·σ(b − a)), each summed to its operand's shape.

    >>> logaddexp_backward(1.0, [0.0, 1000.0], [0.0])
    (array([0.5, 1. ]), array([0.5]))
    """
    results: tuple[Result, Result] = run(_LOGADDEXP.backward, grad, a, b, *split_out(out))
    return results
