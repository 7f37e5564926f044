"""Functions that keep x on the right and replace it on the left."""

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.parameters import NOT_NAN, Parameter, no_gradient
from numbact.dispatch import run
from numbact.maths.primitives import ONE, ZERO, Value, at_least, select


def _relu(x: Value) -> Value:
    return at_least(x, ZERO)


def _relu_slope(x: Value) -> Value:
    return ONE


def _relu_flat(x: Value) -> Value:
    return x <= ZERO


RELU = define(
    "relu",
    "max(x, 0)",
    value=_relu,
    slope=_relu_slope,
    flat=_relu_flat,
    kinks=lambda: {0: 0},
    slope_at_kinks="0 at 0",
)


@typed.forward
def relu(x: Operand, *, out: Out = None) -> Result:
    """max(x, 0).

    >>> relu([-1.0, 0.0, 2.0])
    array([0., 0., 2.])
    """
    return run(RELU.forward, x, out)


@typed.backward
def relu_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad where x > 0, else 0. The slope at 0 is 0.

    >>> relu_backward(1.0, [-1.0, 0.0, 2.0])
    array([0., 0., 1.])
    """
    return run(RELU.backward, grad, x, out)


def _threshold(x: Value, threshold: Value, value: Value) -> Value:
    return select(x <= threshold, value, x)


def _threshold_slope(x: Value, threshold: Value, value: Value) -> Value:
    return ONE


def _threshold_flat(x: Value, threshold: Value, value: Value) -> Value:
    return x <= threshold


def _value_gradient(grad: Array, x: Array, threshold: Array, value: Array) -> Array:
    return np.where(x <= threshold, grad, no_gradient(grad, x))


_THRESHOLD = define(
    "threshold",
    "value if x ≤ threshold, else x",
    value=_threshold,
    slope=_threshold_slope,
    flat=_threshold_flat,
    parameters=(
        Parameter("threshold", NOT_NAN, example=0.5, gradient=no_gradient),
        Parameter("value", NOT_NAN, example=-2.0, gradient=_value_gradient),
    ),
    kinks=lambda threshold, _: {threshold: 0},
    slope_at_kinks="0 at the threshold",
)


@typed.forward
def threshold(x: Operand, threshold: Operand, value: Operand, *, out: Out = None) -> Result:
    """`value` where x ≤ threshold, else x.

    >>> threshold([0.0, 1.0, 2.0], 1.0, -5.0)
    array([-5., -5.,  2.])
    """
    return run(_THRESHOLD.forward, x, threshold, value, out)


@typed.backward
def threshold_backward(
    grad: Operand,
    x: Operand,
    threshold: Operand,
    value: Operand,
    *,
    out: Out = None,
) -> Result:
    """grad where x > threshold, else 0. The slope at the threshold is 0.

    >>> threshold_backward(1.0, [0.0, 1.0, 2.0], 1.0, -5.0)
    array([0., 0., 1.])
    """
    return run(_THRESHOLD.backward, grad, x, threshold, value, out)
