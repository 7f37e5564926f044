"""The piecewise stand-ins for sigmoid and silu."""

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.dispatch import run
from numbact.maths.near_zero import LEVEL, PROPORTIONAL
from numbact.maths.primitives import (
    ONE,
    SIX,
    THREE,
    TWO,
    ZERO,
    Value,
    at_least,
    at_most,
    constant,
    fma,
    mul,
    select,
)


def _hardsigmoid(x: Value) -> Value:
    return mul(at_most(at_least(x + THREE, ZERO), SIX), constant(x, 1 / 6))


def _hardsigmoid_slope(x: Value) -> Value:
    return constant(x, 1 / 6)


def _hardsigmoid_flat(x: Value) -> Value:
    return abs(x) >= THREE


_HARDSIGMOID = define(
    "hardsigmoid",
    "relu6(x + 3) / 6",
    value=_hardsigmoid,
    slope=_hardsigmoid_slope,
    flat=_hardsigmoid_flat,
    kinks=lambda: {-3: 0, 3: 0},
    slope_at_kinks="0 at −3 and at 3",
)


@typed.forward
def hardsigmoid(x: Operand, *, out: Out = None) -> Result:
    """relu6(x + 3) / 6.

    >>> hardsigmoid([-3.0, 0.0, 3.0])
    array([0. , 0.5, 1. ])
    """
    return run(_HARDSIGMOID.forward, x, out)


@typed.backward
def hardsigmoid_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad / 6 where −3 < x < 3, else 0. The slope at −3 and at 3 is 0.

    >>> hardsigmoid_backward(1.0, [-3.0, 0.0, 3.0])
    array([0.        , 0.16666667, 0.        ])
    """
    return run(_HARDSIGMOID.backward, grad, x, out)


def _hardswish(x: Value) -> Value:
    # The bound keeps −inf from meeting the gate's 0.
    return mul(at_least(x, -THREE), _hardsigmoid(x))


def _hardswish_slope(x: Value) -> Value:
    return select(x >= THREE, ONE, mul(fma(x, TWO, THREE), constant(x, 1 / 6)))


def _hardswish_flat(x: Value) -> Value:
    return x <= -THREE


def _hardswish_second(grad: Array, x: Array) -> Array:
    return np.where(abs(x) < 3, grad / 3, 0)


_HARDSWISH = define(
    "hardswish",
    "x·hardsigmoid(x)",
    value=_hardswish,
    slope=_hardswish_slope,
    near_zero=(PROPORTIONAL, LEVEL),
    second=_hardswish_second,
    flat=_hardswish_flat,
    kinks=lambda: {-3: 0, 3: 1},
    slope_at_kinks="0 at −3, 1 at 3",
    unlike_torch="No overflow for large x.",
)


@typed.forward
def hardswish(x: Operand, *, out: Out = None) -> Result:
    """x·hardsigmoid(x).

    >>> hardswish([-3.0, 0.0, 3.0])
    array([-0.,  0.,  3.])
    """
    return run(_HARDSWISH.forward, x, out)


@typed.backward
def hardswish_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad times (2x + 3) / 6 where −3 < x < 3. The slope is 0 up to −3, and 1 from 3 on.

    >>> hardswish_backward(1.0, [-3.0, 0.0, 3.0])
    array([0. , 0.5, 1. ])
    """
    return run(_HARDSWISH.backward, grad, x, out)
