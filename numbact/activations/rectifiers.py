"""Functions that keep x on the right and replace it on the left."""

from numpy.typing import ArrayLike

from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.parameters import NOT_NAN, Parameter
from numbact.dispatch import backward, forward
from numbact.maths.primitives import (
    ONE,
    ZERO,
    at_least,
    scalar,
    select,
)


@scalar
def _relu(x: float) -> float:
    return at_least(x, ZERO)


@scalar
def _relu_slope(x: float) -> float:
    return ONE


@scalar
def _relu_flat(x: float) -> bool:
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


def relu(x: ArrayLike, *, out: Array | None = None) -> Array:
    """max(x, 0).

    >>> relu([-1.0, 0.0, 2.0])
    array([0., 0., 2.])
    """
    return forward(RELU, x, (), out)


def relu_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad where x > 0, else 0. The slope at 0 is 0.

    >>> relu_backward(1.0, [-1.0, 0.0, 2.0])
    array([0., 0., 1.])
    """
    return backward(RELU, grad, x, (), out)


@scalar
def _threshold(x: float, threshold: float, value: float) -> float:
    return select(x <= threshold, value, x)


@scalar
def _threshold_slope(x: float, threshold: float, value: float) -> float:
    return ONE


@scalar
def _threshold_flat(x: float, threshold: float, value: float) -> bool:
    return x <= threshold


_THRESHOLD = define(
    "threshold",
    "value if x ≤ threshold, else x",
    value=_threshold,
    slope=_threshold_slope,
    flat=_threshold_flat,
    parameters=(
        Parameter("threshold", NOT_NAN, example=0.5),
        Parameter("value", NOT_NAN, example=-2.0),
    ),
    kinks=lambda threshold, _: {threshold: 0},
    slope_at_kinks="0 at the threshold",
)


def threshold(
    x: ArrayLike, threshold: ArrayLike, value: ArrayLike, *, out: Array | None = None
) -> Array:
    """`value` where x ≤ threshold, else x.

    >>> threshold([0.0, 1.0, 2.0], 1.0, -5.0)
    array([-5., -5.,  2.])
    """
    return forward(_THRESHOLD, x, (threshold, value), out)


def threshold_backward(
    grad: ArrayLike,
    x: ArrayLike,
    threshold: ArrayLike,
    value: ArrayLike,
    *,
    out: Array | None = None,
) -> Array:
    """grad where x > threshold, else 0. The slope at the threshold is 0.

    >>> threshold_backward(1.0, [0.0, 1.0, 2.0], 1.0, -5.0)
    array([0., 0., 1.])
    """
    return backward(_THRESHOLD, grad, x, (threshold, value), out)
