"""Smooth, positive approximations of relu."""

import math

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.sigmoids import sigmoid, sigmoid_backward
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.maps import Cost
from numbact.core.parameters import NONNEGATIVE, NONZERO, NOT_NAN, Parameter, no_gradient
from numbact.dispatch import run
from numbact.maths.exponential import SATURATION, far_decay
from numbact.maths.logarithm import unit_log1p
from numbact.maths.logistic import logistic
from numbact.maths.low_precision import any_quotient, normal_sqrt
from numbact.maths.near_zero import LEVEL, LEVEL_OR_IDENTITY
from numbact.maths.primitives import (
    HALF,
    ONE,
    ZERO,
    Value,
    at_least,
    at_most,
    constant,
    exact,
    fma,
    mul,
    select,
    sqrt,
    with_sign_of,
)


def _softplus(x: Value, beta: Value, threshold: Value) -> Value:
    """With z = beta·x: (max(z, 0) + log1p(exp(−|z|))) / beta."""
    z = mul(beta, x)
    # On the right a tail is negligible beside x, and is held where it is still a normal number.
    base, finish = far_decay(at_most(z, at_least(-z, -constant(z, SATURATION))))
    # Where the base is not the exponential itself, it is so small that log1p is linear in it.
    product = any_quotient(unit_log1p(base), abs(beta))
    size = select(z > ZERO, abs(x) + product, finish(product))
    return select(z > threshold, x, with_sign_of(size, beta))


def _softplus_slope(x: Value, beta: Value, threshold: Value) -> Value:
    z = mul(beta, x)
    return select(z > threshold, ONE, logistic(z))


def _softplus_second(grad: Array, x: Array, beta: Array, threshold: Array) -> Array:
    z = beta * x
    return np.where(z > threshold, 0, sigmoid_backward(grad, z) * beta)


def _finite(z: Array) -> Array:
    """So that its product with a sigmoid's tail has the limit 0."""
    return np.where(z > 1e4, 1e4, np.where(z < -1e4, -1e4, z))


def _beta_gradient(grad: Array, x: Array, beta: Array, threshold: Array) -> Array:
    """(z·σ(z) − softplus(z)) / beta². That is even in z, and does not cancel on the left."""
    z = beta * x
    left = _finite(np.where(z > 0, -z, z))
    return np.where(
        z > threshold, 0, grad * ((left * sigmoid(left) - softplus(left)) / beta / beta)
    )


def _beta_slope_gradient(grad: Array, x: Array, beta: Array, threshold: Array) -> Array:
    z = _finite(beta * x)
    return sigmoid_backward(np.where(beta * x > threshold, 0, grad) * z / beta, z)


_SOFTPLUS = define(
    "softplus",
    "log(1 + exp(beta·x)) / beta; x where beta·x > threshold",
    value=_softplus,
    slope=_softplus_slope,
    near_zero=(LEVEL_OR_IDENTITY, LEVEL),
    second=_softplus_second,
    parameters=(
        Parameter("beta", NONZERO, gradient=_beta_gradient, slope_gradient=_beta_slope_gradient),
        Parameter("threshold", NOT_NAN, if_none=math.inf, gradient=no_gradient),
    ),
    cost=Cost.HEAVY,
    slope_at_kinks="the smooth side's at the threshold",
    unlike_torch="`threshold` defaults to None, not 20: nothing overflows without one.",
)


@typed.forward
def softplus(
    x: Operand,
    beta: Operand = 1.0,
    threshold: Operand | None = None,
    *,
    out: Out = None,
) -> Result:
    """log(1 + exp(beta·x)) / beta. With a threshold, x where beta·x exceeds it.

    >>> softplus([-1.0, 0.0, 2.0])
    array([0.31326169, 0.69314718, 2.12692801])
    """
    return run(_SOFTPLUS.forward, x, beta, threshold, out)


@typed.backward
def softplus_backward(
    grad: Operand,
    x: Operand,
    beta: Operand = 1.0,
    threshold: Operand | None = None,
    *,
    out: Out = None,
) -> Result:
    """grad·σ(beta·x), or grad where beta·x exceeds the threshold.

    At the threshold itself the slope is the smooth side's.

    >>> softplus_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.26894142, 0.5       , 0.88079708])
    """
    return run(_SOFTPLUS.backward, grad, x, beta, threshold, out)


# Outside these sizes x² + b would overflow or underflow, so both terms are scaled first.
_LARGE, _SHRINK = (2.0**61, 2.0**509), (2.0**-66, 2.0**-514)
_SMALL, _GROW = (2.0**-60, 2.0**-500), (2.0**86, 2.0**563)
_QUARTER = exact(0.25)


def _scaled_hypotenuse(x: Value, b: Value) -> tuple[Value, Value, Value, Value]:
    """(c·√(x² + b), c·squareplus(|x|), c, 1/c), for a power of two c."""
    size = at_least(abs(x), sqrt(b))
    is_large, is_small = size > constant(x, _LARGE), size < constant(x, _SMALL)
    shrink, grow = constant(x, _SHRINK), constant(x, _GROW)
    scale = select(is_large, shrink, select(is_small, grow, ONE))
    inverse = select(is_large, ONE / shrink, select(is_small, ONE / grow, ONE))
    a = mul(abs(x), scale)
    hypotenuse = normal_sqrt(fma(a, a, mul(mul(b, scale), scale)))
    return hypotenuse, mul(a + hypotenuse, HALF), scale, inverse


def _squareplus(x: Value, b: Value) -> Value:
    """The left side would cancel. It comes from f(x)·f(−x) = b/4."""
    _, scaled, _, inverse = _scaled_hypotenuse(x, b)
    right = mul(scaled, inverse)
    return select(x < ZERO, mul(any_quotient(b, right), _QUARTER), right)


def _squareplus_slope(x: Value, b: Value) -> Value:
    """f(x)/√(x² + b) on the left. The slopes at x and −x add up to 1."""
    hypotenuse, scaled, scale, _ = _scaled_hypotenuse(x, b)
    left = mul(any_quotient(mul(b, scale), mul(hypotenuse, scaled)), mul(scale, _QUARTER))
    return select(x < ZERO, left, select(x == ZERO, HALF, ONE - left))


def _squareplus_flat(x: Value, b: Value) -> Value:
    return (x < ZERO) & (b == ZERO)


def _squareplus_second(grad: Array, x: Array, b: Array) -> Array:
    """2·f′(x)·f′(−x)/√(x² + b), and that root is f(x) + f(−x)."""
    root = np.where(b > 0, squareplus(x, b) + squareplus(-x, b), np.inf)
    return squareplus_backward(squareplus_backward(2 * grad / root, x, b), -x, b)


def _b_gradient(grad: Array, x: Array, b: Array) -> Array:
    gradient: Array = grad / (4 * (squareplus(x, b) + squareplus(-x, b)))
    return gradient


def _b_slope_gradient(grad: Array, x: Array, b: Array) -> Array:
    root = squareplus(x, b) + squareplus(-x, b)
    return np.where(np.isinf(x), 0, -grad * (x / root / root / root / 4))


_SQUAREPLUS = define(
    "squareplus",
    "(x + √(x² + b)) / 2",
    value=_squareplus,
    slope=_squareplus_slope,
    near_zero=(LEVEL, LEVEL),
    second=_squareplus_second,
    flat=_squareplus_flat,
    parameters=(
        Parameter("b", NONNEGATIVE, gradient=_b_gradient, slope_gradient=_b_slope_gradient),
    ),
    cost=Cost.HEAVY,
    kinks=lambda b: {} if b else {0: 0.5},
    slope_at_kinks="½ at 0 if b = 0",
    unlike_torch="PyTorch has none.",
)


@typed.forward
def squareplus(x: Operand, b: Operand = 4.0, *, out: Out = None) -> Result:
    """(x + √(x² + b)) / 2.

    >>> squareplus([-1.5, 0.0, 1.5])
    array([0.5, 1. , 2. ])
    """
    return run(_SQUAREPLUS.forward, x, b, out)


@typed.backward
def squareplus_backward(grad: Operand, x: Operand, b: Operand = 4.0, *, out: Out = None) -> Result:
    """grad·(1 + x / √(x² + b)) / 2. With b = 0 the slope at 0 is ½.

    >>> squareplus_backward(1.0, [-1.5, 0.0, 1.5])
    array([0.2, 0.5, 0.8])
    """
    return run(_SQUAREPLUS.backward, grad, x, b, out)
