"""Rectifiers with a slope on the left: fixed, or learned."""

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import Partial, define
from numbact.core.parameters import FINITE, Parameter
from numbact.dispatch import run
from numbact.maths.near_zero import LEVEL, PROPORTIONAL
from numbact.maths.primitives import ONE, ZERO, Value, mul, select


def _leaky_relu_flat(x: Value, slope: Value) -> Value:
    return (x <= ZERO) & (slope == ZERO)


def _leaky_relu(x: Value, slope: Value) -> Value:
    # 0·inf would be NaN where the limit is 0.
    return select(x > ZERO, x, select(_leaky_relu_flat(x, slope), ZERO, mul(slope, x)))


def _leaky_relu_slope(x: Value, slope: Value) -> Value:
    return select(x > ZERO, ONE, slope)


def _left_slope(name: str, example: float | None = None) -> Parameter:
    return Parameter(
        name,
        FINITE,
        example=example,
        is_learned=True,
        gradient=lambda grad, x, _: np.where(x > 0, 0, grad) * np.where(x > 0, 0, x),
        slope_gradient=lambda grad, x, _: np.where(x > 0, 0, grad),
    )


_LEAKY_RELU = define(
    "leaky_relu",
    "x if x > 0, else negative_slope·x",
    value=_leaky_relu,
    slope=_leaky_relu_slope,
    near_zero=(PROPORTIONAL, None),
    flat=_leaky_relu_flat,
    parameters=(_left_slope("negative_slope"),),
    kinks=lambda slope: {0: slope},
    slope_at_kinks="negative_slope at 0",
    unlike_torch="With a slope of 0 it is relu, at −inf too.",
)


@typed.forward
def leaky_relu(x: Operand, negative_slope: Operand = 0.01, *, out: Out = None) -> Result:
    """x where x > 0, else negative_slope·x.

    >>> leaky_relu([-1.0, 0.0, 2.0])
    array([-0.01,  0.  ,  2.  ])
    """
    return run(_LEAKY_RELU.forward, x, negative_slope, out)


@typed.backward
def leaky_relu_backward(
    grad: Operand, x: Operand, negative_slope: Operand = 0.01, *, out: Out = None
) -> Result:
    """grad times 1 where x > 0, else times negative_slope, which is also the slope at 0.

    >>> leaky_relu_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.01, 0.01, 1.  ])
    """
    return run(_LEAKY_RELU.backward, grad, x, negative_slope, out)


def _weight_slope(x: Value) -> Value:
    return x


def _weight_flat(x: Value) -> Value:
    return x > ZERO


_PRELU = define(
    "prelu",
    "x if x > 0, else weight·x",
    value=_leaky_relu,
    slope=_leaky_relu_slope,
    near_zero=(PROPORTIONAL, LEVEL),
    flat=_leaky_relu_flat,
    parameters=(_left_slope("weight", example=0.25),),
    kinks=lambda weight: {0: weight},
    partial=Partial(_weight_slope, _weight_flat),
    slope_at_kinks="weight at 0",
    unlike_torch="Takes `axis`, and any weight that broadcasts.",
)


@typed.forward
def prelu(x: Operand, weight: Operand, axis: int = 1, *, out: Out = None) -> Result:
    """x where x > 0, else weight·x.

    A 1-D weight of several elements runs along `axis`. Any other broadcasts to x's shape.

    >>> prelu([[-1.0, -1.0], [2.0, -4.0]], [0.5, 0.25])
    array([[-0.5 , -0.25],
           [ 2.  , -1.  ]])
    """
    return run(_PRELU.forward, x, weight, axis, out)


@typed.weight_backward
def prelu_backward(
    grad: Operand, x: Operand, weight: Operand, axis: int = 1, *, out: Out = None
) -> Result:
    """(dx, dweight). The slope at 0 is the weight.

    dweight has the weight's shape and dx's dtype. `out` receives dx.

    >>> prelu_backward(1.0, [[-1.0, -1.0], [2.0, -4.0]], [0.5, 0.25])[1]
    array([-1., -5.])
    """
    return run(_PRELU.backward, grad, x, weight, axis, out)
