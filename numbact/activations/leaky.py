"""Rectifiers with a slope on the left: fixed, or learned."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numbact.core.definition import Partial, define
from numbact.core.dtypes import Array
from numbact.core.operands import along_axis, checked_integer
from numbact.core.parameters import FINITE, Parameter
from numbact.dispatch import backward, backward_with_partial, forward, operand
from numbact.dispatch.targets import hook_of
from numbact.maths.primitives import (
    ONE,
    ZERO,
    mul,
    scalar,
    select,
)


@scalar
def _leaky_relu_flat(x: float, slope: float) -> bool:
    return (x <= ZERO) & (slope == ZERO)


@scalar
def _leaky_relu(x: float, slope: float) -> float:
    # 0·inf would be NaN where the limit is 0.
    return select(x > ZERO, x, select(_leaky_relu_flat(x, slope), ZERO, mul(slope, x)))


@scalar
def _leaky_relu_slope(x: float, slope: float) -> float:
    return select(x > ZERO, ONE, slope)


def _left_slope(name: str, example: float | None = None) -> Parameter:
    return Parameter(
        name,
        FINITE,
        example=example,
        gradient=lambda grad, x, _: np.where(x > 0, 0, grad) * np.where(x > 0, 0, x),
        slope_gradient=lambda grad, x, _: np.where(x > 0, 0, grad),
    )


_LEAKY_RELU = define(
    "leaky_relu",
    "x if x > 0, else negative_slope·x",
    value=_leaky_relu,
    slope=_leaky_relu_slope,
    flat=_leaky_relu_flat,
    parameters=(_left_slope("negative_slope"),),
    kinks=lambda slope: {0: slope},
    slope_at_kinks="negative_slope at 0",
    unlike_torch="With a slope of 0 it is relu, at −inf too.",
)


def leaky_relu(
    x: ArrayLike, negative_slope: ArrayLike = 0.01, *, out: Array | None = None
) -> Array:
    """x where x > 0, else negative_slope·x.

    >>> leaky_relu([-1.0, 0.0, 2.0])
    array([-0.01,  0.  ,  2.  ])
    """
    return forward(_LEAKY_RELU, x, (negative_slope,), out)


def leaky_relu_backward(
    grad: ArrayLike, x: ArrayLike, negative_slope: ArrayLike = 0.01, *, out: Array | None = None
) -> Array:
    """grad times 1 where x > 0, else times negative_slope, which is also the slope at 0.

    >>> leaky_relu_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.01, 0.01, 1.  ])
    """
    return backward(_LEAKY_RELU, grad, x, (negative_slope,), out)


@scalar
def _weight_slope(x: float) -> float:
    return x


@scalar
def _weight_flat(x: float) -> bool:
    return x > ZERO


_PRELU = define(
    "prelu",
    "x if x > 0, else weight·x",
    value=_leaky_relu,
    slope=_leaky_relu_slope,
    flat=_leaky_relu_flat,
    parameters=(_left_slope("weight", example=0.25),),
    kinks=lambda weight: {0: weight},
    partial=Partial("prelu_weight", _weight_slope, _weight_flat),
    slope_at_kinks="weight at 0",
    unlike_torch="Takes `axis`, and any weight that broadcasts.",
)


def prelu(x: ArrayLike, weight: ArrayLike, axis: int = 1, *, out: Array | None = None) -> Array:
    """x where x > 0, else weight·x.

    A 1-D weight of several elements runs along `axis`. Any other broadcasts to x's shape.

    >>> prelu([[-1.0, -1.0], [2.0, -4.0]], [0.5, 0.25])
    array([[-0.5 , -0.25],
           [ 2.  , -1.  ]])
    """
    array = operand("x", x)
    return forward(_PRELU, array, (_aligned(weight, array, axis),), out)


def prelu_backward(
    grad: ArrayLike, x: ArrayLike, weight: ArrayLike, axis: int = 1, *, out: Array | None = None
) -> tuple[Array, Array]:
    """(dx, dweight). The slope at 0 is the weight.

    dweight has the weight's shape and dx's dtype. `out` receives dx.

    >>> prelu_backward(1.0, [[-1.0, -1.0], [2.0, -4.0]], [0.5, 0.25])[1]
    array([-1., -5.])
    """
    array = operand("x", x)
    weights: Any = weight if type(weight) is float else operand("weight", weight)
    aligned, shape = _aligned(weights, array, axis), getattr(weights, "shape", ())
    return backward_with_partial(_PRELU, grad, array, aligned, shape, out)


def _aligned(weight: Any, x: Any, axis: int) -> Any:
    """`weight` as one number, or shaped so that broadcasting puts it where it belongs."""
    axis = checked_integer("axis", axis)
    if type(weight) is float:
        return weight
    align = hook.align_weight if (hook := hook_of(x)) else along_axis
    return align(operand("weight", weight), x, axis)
