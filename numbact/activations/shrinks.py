"""Functions that are 0 near 0: the proximal steps of sparse fitting."""

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.parameters import NONNEGATIVE, Parameter, no_gradient
from numbact.dispatch import run
from numbact.maths.primitives import ONE, ZERO, Value, at_least, at_most, select


def _shrink_slope(x: Value, lambd: Value) -> Value:
    return ONE


def _shrink_flat(x: Value, lambd: Value) -> Value:
    return (abs(x) <= lambd) & (lambd > ZERO)


def _shrink_kinks(lambd: float) -> dict[float, float]:
    return dict.fromkeys((-lambd, lambd), float(lambd == 0))


def _hardshrink(x: Value, lambd: Value) -> Value:
    return select(abs(x) <= lambd, ZERO, x)


_HARDSHRINK = define(
    "hardshrink",
    "0 if |x| ≤ lambd, else x",
    value=_hardshrink,
    slope=_shrink_slope,
    flat=_shrink_flat,
    parameters=(Parameter("lambd", NONNEGATIVE, gradient=no_gradient),),
    kinks=_shrink_kinks,
    slope_at_kinks="0 at ±lambd; 1 if lambd = 0",
    unlike_torch="With lambd = 0 the slope at 0 is 1. A negative lambd is refused.",
)


@typed.forward
def hardshrink(x: Operand, lambd: Operand = 0.5, *, out: Out = None) -> Result:
    """0 where |x| ≤ lambd, else x.

    >>> hardshrink([-2.0, 0.5, 1.0])
    array([-2.,  0.,  1.])
    """
    return run(_HARDSHRINK.forward, x, lambd, out)


@typed.backward
def hardshrink_backward(
    grad: Operand, x: Operand, lambd: Operand = 0.5, *, out: Out = None
) -> Result:
    """grad where |x| > lambd, else 0. The slope at ±lambd is 0, unless lambd is 0.

    >>> hardshrink_backward(1.0, [-2.0, 0.5, 1.0])
    array([1., 0., 1.])
    """
    return run(_HARDSHRINK.backward, grad, x, lambd, out)


def _softshrink(x: Value, lambd: Value) -> Value:
    return x - at_most(at_least(x, -lambd), lambd)


def _lambd_gradient(grad: Array, x: Array, lambd: Array) -> Array:
    outside = np.where(np.isnan(x), np.nan, np.where(x > 0, -grad, grad))
    return np.where(abs(x) <= lambd, 0, outside)


_SOFTSHRINK = define(
    "softshrink",
    "0 if |x| ≤ lambd, else x − sign(x)·lambd",
    value=_softshrink,
    slope=_shrink_slope,
    flat=_shrink_flat,
    parameters=(Parameter("lambd", NONNEGATIVE, gradient=_lambd_gradient, is_learned=True),),
    kinks=_shrink_kinks,
    slope_at_kinks="0 at ±lambd; 1 if lambd = 0",
    unlike_torch="With lambd = 0 the slope at 0 is 1.",
)


@typed.forward
def softshrink(x: Operand, lambd: Operand = 0.5, *, out: Out = None) -> Result:
    """0 where |x| ≤ lambd, else x − sign(x)·lambd.

    >>> softshrink([-2.0, 0.5, 1.0])
    array([-1.5,  0. ,  0.5])
    """
    return run(_SOFTSHRINK.forward, x, lambd, out)


@typed.backward
def softshrink_backward(
    grad: Operand, x: Operand, lambd: Operand = 0.5, *, out: Out = None
) -> Result:
    """grad where |x| > lambd, else 0. The slope at ±lambd is 0, unless lambd is 0.

    >>> softshrink_backward(1.0, [-2.0, 0.5, 1.0])
    array([1., 0., 1.])
    """
    return run(_SOFTSHRINK.backward, grad, x, lambd, out)
