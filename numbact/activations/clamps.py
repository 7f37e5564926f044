"""Functions that hold x between two bounds."""

import math

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.parameters import ANY, NOT_NAN, Parameter
from numbact.dispatch import run
from numbact.maths.primitives import INFINITY, ONE, SIX, ZERO, Value, at_least, at_most, select


def _hardtanh(x: Value, low: Value, high: Value) -> Value:
    return at_most(at_least(x, low), high)


def _hardtanh_slope(x: Value, low: Value, high: Value) -> Value:
    return ONE


def _hardtanh_flat(x: Value, low: Value, high: Value) -> Value:
    # An infinite bound is no bound, even for an infinite x.
    return ((x <= low) & (low > -INFINITY)) | ((x >= high) & (high < INFINITY))


def _taken(is_taken: Array, grad: Array, x: Array, low: Array, high: Array) -> Array:
    is_nan = np.isnan(x) | np.isnan(low) | np.isnan(high)
    return np.where(is_nan, np.nan, np.where(is_taken, grad, 0))


def _min_val_gradient(grad: Array, x: Array, low: Array, high: Array) -> Array:
    return _taken(x <= low, grad, x, low, high)


def _max_val_gradient(grad: Array, x: Array, low: Array, high: Array) -> Array:
    return _taken((x >= high) & (x > low), grad, x, low, high)


_HARDTANH = define(
    "hardtanh",
    "min(max(x, min_val), max_val)",
    value=_hardtanh,
    slope=_hardtanh_slope,
    flat=_hardtanh_flat,
    parameters=(
        Parameter("min_val", NOT_NAN, gradient=_min_val_gradient),
        Parameter("max_val", NOT_NAN, not_below_previous=True, gradient=_max_val_gradient),
    ),
    kinks=lambda low, high: {low: 0, high: 0},
    slope_at_kinks="0 at both bounds",
    unlike_torch="Under an infinite bound the slope at that infinity is 1.",
)


@typed.forward
def hardtanh(
    x: Operand, min_val: Operand = -1.0, max_val: Operand = 1.0, *, out: Out = None
) -> Result:
    """x held between min_val and max_val, which must be in that order.

    >>> hardtanh([-2.0, 0.5, 1.0])
    array([-1. ,  0.5,  1. ])
    """
    return run(_HARDTANH.forward, x, min_val, max_val, out)


@typed.backward
def hardtanh_backward(
    grad: Operand,
    x: Operand,
    min_val: Operand = -1.0,
    max_val: Operand = 1.0,
    *,
    out: Out = None,
) -> Result:
    """grad strictly between the bounds, else 0. The slope at a bound is 0.

    >>> hardtanh_backward(1.0, [-2.0, 0.5, 1.0])
    array([0., 1., 0.])
    """
    return run(_HARDTANH.backward, grad, x, min_val, max_val, out)


def _relu6(x: Value) -> Value:
    return _hardtanh(x, ZERO, SIX)


def _relu6_slope(x: Value) -> Value:
    return ONE


def _relu6_flat(x: Value) -> Value:
    return _hardtanh_flat(x, ZERO, SIX)


_RELU6 = define(
    "relu6",
    "min(max(x, 0), 6)",
    value=_relu6,
    slope=_relu6_slope,
    flat=_relu6_flat,
    kinks=lambda: {0: 0, 6: 0},
    slope_at_kinks="0 at 0 and at 6",
)


@typed.forward
def relu6(x: Operand, *, out: Out = None) -> Result:
    """min(max(x, 0), 6).

    >>> relu6([-1.0, 2.0, 6.0, 7.0])
    array([0., 2., 6., 6.])
    """
    return run(_RELU6.forward, x, out)


@typed.backward
def relu6_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad where 0 < x < 6, else 0. The slope at 0 and at 6 is 0.

    >>> relu6_backward(1.0, [-1.0, 2.0, 6.0, 7.0])
    array([0., 1., 0., 0.])
    """
    return run(_RELU6.backward, grad, x, out)


def _unless_nan_bound(result: Value, low: Value, high: Value) -> Value:
    return select(low != low, low, select(high != high, high, result))


def _clamp(x: Value, low: Value, high: Value) -> Value:
    return _unless_nan_bound(_hardtanh(x, low, high), low, high)


def _clamp_slope(x: Value, low: Value, high: Value) -> Value:
    return _unless_nan_bound(ONE, low, high)


def _clamp_flat(x: Value, low: Value, high: Value) -> Value:
    # Both comparisons of the bounds are false where one is NaN.
    return (low >= high) | ((low < high) & ((x < low) | (x > high)))


def _min_gradient(grad: Array, x: Array, low: Array, high: Array) -> Array:
    return _taken((x < low) & (low < high), grad, x, low, high)


def _max_gradient(grad: Array, x: Array, low: Array, high: Array) -> Array:
    return _taken((x > high) | (low >= high), grad, x, low, high)


_CLAMP = define(
    "clamp",
    "min(max(x, min), max)",
    value=_clamp,
    slope=_clamp_slope,
    flat=_clamp_flat,
    parameters=(
        Parameter(
            "min", ANY, if_none=-math.inf, example=-0.5, gradient=_min_gradient, is_learned=True
        ),
        Parameter(
            "max", ANY, if_none=math.inf, example=1.5, gradient=_max_gradient, is_learned=True
        ),
    ),
    kinks=lambda low, high: dict.fromkeys((low, high), float(low < high)),
    slope_at_kinks="1 at a bound; 0 if min ≥ max",
    unlike_torch="With neither bound it copies. With min = max the slope is 0.",
)


@typed.forward
def clamp(
    x: Operand,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    out: Out = None,
) -> Result:
    """min(max(x, min), max).

    A missing bound is no bound. With min > max every result is max. A NaN bound gives NaN.

    >>> clamp([-1.0, 0.0, float("inf")], min=0)
    array([ 0.,  0., inf])
    """
    return run(_CLAMP.forward, x, min, max, out)


@typed.backward
def clamp_backward(
    grad: Operand,
    x: Operand,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    out: Out = None,
) -> Result:
    """grad between the bounds, else 0. The slope at a bound is 1, unless min ≥ max.

    >>> clamp_backward(1.0, [-1.0, 0.0, float("inf")], min=0)
    array([0., 1., 1.])
    """
    return run(_CLAMP.backward, grad, x, min, max, out)
