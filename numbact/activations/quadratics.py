"""Rectifiers made of parabolas, and the ramp that is the slope of one."""

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.dispatch import run
from numbact.maths.near_zero import LEVEL, PROPORTIONAL, SQUARE
from numbact.maths.primitives import HALF, ONE, ZERO, Value, at_least, at_most, fma, mul, select


def _squared_relu(x: Value) -> Value:
    rectified = at_least(x, ZERO)
    return mul(rectified, rectified)


def _squared_relu_slope(x: Value) -> Value:
    return x + x


def _squared_relu_flat(x: Value) -> Value:
    return x <= ZERO


def _squared_relu_second(grad: Array, x: Array) -> Array:
    return np.where(x > 0, 2 * grad, 0)


_SQUARED_RELU = define(
    "squared_relu",
    "max(x, 0)²",
    value=_squared_relu,
    slope=_squared_relu_slope,
    near_zero=(SQUARE, PROPORTIONAL),
    second=_squared_relu_second,
    flat=_squared_relu_flat,
    unlike_torch="PyTorch has none.",
)


@typed.forward
def squared_relu(x: Operand, *, out: Out = None) -> Result:
    """max(x, 0)².

    >>> squared_relu([-1.0, 0.0, 3.0])
    array([0., 0., 9.])
    """
    return run(_SQUARED_RELU.forward, x, out)


@typed.backward
def squared_relu_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad·2x where x > 0, else 0.

    >>> squared_relu_backward(1.0, [-1.0, 0.0, 3.0])
    array([0., 0., 6.])
    """
    return run(_SQUARED_RELU.backward, grad, x, out)


def _sparse_sigmoid(x: Value) -> Value:
    return fma(at_most(at_least(x, -ONE), ONE), HALF, HALF)


def _sparse_sigmoid_slope(x: Value) -> Value:
    return HALF


def _sparse_sigmoid_flat(x: Value) -> Value:
    return abs(x) >= ONE


_SPARSE_SIGMOID = define(
    "sparse_sigmoid",
    "(hardtanh(x) + 1) / 2",
    value=_sparse_sigmoid,
    slope=_sparse_sigmoid_slope,
    near_zero=(LEVEL, None),
    flat=_sparse_sigmoid_flat,
    kinks=lambda: {-1: 0, 1: 0},
    slope_at_kinks="0 at −1 and at 1",
    unlike_torch="PyTorch has none.",
)


@typed.forward
def sparse_sigmoid(x: Operand, *, out: Out = None) -> Result:
    """(hardtanh(x) + 1) / 2, the slope of `sparse_plus`.

    >>> sparse_sigmoid([-1.0, 0.0, 1.0])
    array([0. , 0.5, 1. ])
    """
    return run(_SPARSE_SIGMOID.forward, x, out)


@typed.backward
def sparse_sigmoid_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad / 2 where −1 < x < 1, else 0. The slope at −1 and at 1 is 0.

    >>> sparse_sigmoid_backward(1.0, [-1.0, 0.0, 1.0])
    array([0. , 0.5, 0. ])
    """
    return run(_SPARSE_SIGMOID.backward, grad, x, out)


def _sparse_plus(x: Value) -> Value:
    ramp = _sparse_sigmoid(x)
    return select(x >= ONE, x, mul(ramp, ramp))


def _sparse_plus_flat(x: Value) -> Value:
    return x <= -ONE


_SPARSE_PLUS = define(
    "sparse_plus",
    "0 if x ≤ −1, x if x ≥ 1, else (x + 1)²/4",
    value=_sparse_plus,
    slope=_sparse_sigmoid,
    near_zero=(LEVEL, LEVEL),
    second=sparse_sigmoid_backward,
    flat=_sparse_plus_flat,
    unlike_torch="PyTorch has none.",
)


@typed.forward
def sparse_plus(x: Operand, *, out: Out = None) -> Result:
    """0 if x ≤ −1, x if x ≥ 1, else (x + 1)²/4.

    >>> sparse_plus([-1.0, 0.0, 2.0])
    array([0.  , 0.25, 2.  ])
    """
    return run(_SPARSE_PLUS.forward, x, out)


@typed.backward
def sparse_plus_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad·sparse_sigmoid(x), and 0 where x ≤ −1.

    >>> sparse_plus_backward(1.0, [-1.0, 0.0, 2.0])
    array([0. , 0.5, 1. ])
    """
    return run(_SPARSE_PLUS.backward, grad, x, out)
