"""The piecewise stand-ins for sigmoid and silu."""

import numpy as np
from numpy.typing import ArrayLike

from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.dispatch import backward, forward
from numbact.maths.primitives import (
    ONE,
    SIX,
    THREE,
    TWO,
    ZERO,
    at_least,
    at_most,
    constant,
    fma,
    mul,
    scalar,
    select,
)


@scalar
def _hardsigmoid(x: float) -> float:
    return mul(at_most(at_least(x + THREE, ZERO), SIX), constant(x, 1 / 6))


@scalar
def _hardsigmoid_slope(x: float) -> float:
    return constant(x, 1 / 6)


@scalar
def _hardsigmoid_flat(x: float) -> bool:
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


def hardsigmoid(x: ArrayLike, *, out: Array | None = None) -> Array:
    """relu6(x + 3) / 6.

    >>> hardsigmoid([-3.0, 0.0, 3.0])
    array([0. , 0.5, 1. ])
    """
    return forward(_HARDSIGMOID, x, (), out)


def hardsigmoid_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad / 6 where −3 < x < 3, else 0. The slope at −3 and at 3 is 0.

    >>> hardsigmoid_backward(1.0, [-3.0, 0.0, 3.0])
    array([0.        , 0.16666667, 0.        ])
    """
    return backward(_HARDSIGMOID, grad, x, (), out)


@scalar
def _hardswish(x: float) -> float:
    # The bound keeps −inf from meeting the gate's 0.
    return mul(at_least(x, -THREE), _hardsigmoid(x))


@scalar
def _hardswish_slope(x: float) -> float:
    return select(x >= THREE, ONE, mul(fma(x, TWO, THREE), constant(x, 1 / 6)))


@scalar
def _hardswish_flat(x: float) -> bool:
    return x <= -THREE


def _hardswish_second(grad: Array, x: Array) -> Array:
    return np.where(abs(x) < 3, grad / 3, 0)


_HARDSWISH = define(
    "hardswish",
    "x·hardsigmoid(x)",
    value=_hardswish,
    slope=_hardswish_slope,
    second=_hardswish_second,
    flat=_hardswish_flat,
    kinks=lambda: {-3: 0, 3: 1},
    slope_at_kinks="0 at −3, 1 at 3",
    unlike_torch="No overflow for large x.",
)


def hardswish(x: ArrayLike, *, out: Array | None = None) -> Array:
    """x·hardsigmoid(x).

    >>> hardswish([-3.0, 0.0, 3.0])
    array([-0.,  0.,  3.])
    """
    return forward(_HARDSWISH, x, (), out)


def hardswish_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad times (2x + 3) / 6 where −3 < x < 3. The slope is 0 up to −3, and 1 from 3 on.

    >>> hardswish_backward(1.0, [-3.0, 0.0, 3.0])
    array([0. , 0.5, 1. ])
    """
    return backward(_HARDSWISH, grad, x, (), out)
