"""The Gaussian error linear unit, and its two published approximations."""

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.self_gated import clamped, gated_second
from numbact.activations.signatures import Operand, Out, Result
from numbact.core.definition import Approximation, define, variant
from numbact.core.dtypes import Array
from numbact.core.maps import Cost
from numbact.dispatch import run
from numbact.maths.coefficients import (
    GELU_CUBIC,
    GELU_CUBIC_LO,
    GELU_CUBIC_RATE,
    GELU_LINEAR,
    GELU_LINEAR_LO,
    GELU_LINEAR_RATE,
    GELU_SIGMOID,
    GELU_SIGMOID_LO,
    NORMAL_PEAK,
)
from numbact.maths.exponential import scaled_exp
from numbact.maths.logistic import self_gated, self_gated_slope, slope_from_left
from numbact.maths.low_precision import is_low_precision
from numbact.maths.near_zero import LEVEL, PROPORTIONAL, NearZero
from numbact.maths.normal import left_moment, left_moment_slope, lifted_moment
from numbact.maths.primitives import (
    NEGLIGIBLE,
    ZERO,
    Value,
    at_most,
    constant,
    fma,
    mul,
    select,
    square_floored,
    with_sign_of,
)
from numbact.maths.subnormals import lowered, plus_unscaled, unscale_tail


def _gelu(x: Value) -> Value:
    left = left_moment(abs(x))
    return select(x < ZERO, unscale_tail(left, -1), plus_unscaled(x, left))


def _gelu_near_zero(size: Value, y: Value) -> Value:
    left = lifted_moment(size)
    return with_sign_of(lowered(select(y < ZERO, left, size - left)), y)


def _gelu_slope(x: Value) -> Value:
    return slope_from_left(x, left_moment_slope(abs(x)))


# The largest |x| whose argument of σ is within DECAY_CUTOFF. The tails have long been 0 there.
_TANH_CUTOFF = (11.2, 21.7)
_SIGMOID_CUTOFF = (70.0, 450.0)


def _tanh_decay(x: Value) -> tuple[Value, Value]:
    """(|x| clamped, the scaled exp(−|z|)) for z = x·(linear + cubic·x²).

    A rounded z would cost |z| ULP, so every step carries its residual.
    """
    a = at_most(abs(x), constant(x, _TANH_CUTOFF))
    linear, cubic = constant(x, GELU_LINEAR), constant(x, GELU_CUBIC)
    square = square_floored(a)
    if is_low_precision():
        return a, scaled_exp(mul(-a, fma(cubic, square, constant(x, GELU_LINEAR_RATE))))
    ratio = fma(cubic, square, linear)
    # The last bits of `linear` are zero, which makes the difference exact.
    ratio_lo = fma(cubic, square, linear - ratio) + fma(
        cubic,
        fma(a, a, -square),
        fma(constant(x, GELU_CUBIC_LO), square, constant(x, GELU_LINEAR_LO)),
    )
    z = fma(a, ratio, constant(x, NEGLIGIBLE))
    return a, scaled_exp(-z, -fma(a, ratio_lo, fma(a, ratio, -z)))


def _gelu_tanh(x: Value) -> Value:
    a, scaled = _tanh_decay(x)
    return self_gated(x, a, scaled)


def _gelu_tanh_slope(x: Value) -> Value:
    a, scaled = _tanh_decay(x)
    rate = fma(constant(x, GELU_CUBIC_RATE), square_floored(a), constant(x, GELU_LINEAR_RATE))
    return self_gated_slope(x, mul(a, rate), scaled)


def _sigmoid_decay(x: Value) -> tuple[Value, Value, Value]:
    """(|x| clamped, |z|, the scaled exp(−|z|)) for z = 1.702x."""
    a, rate = at_most(abs(x), constant(x, _SIGMOID_CUTOFF)), constant(x, GELU_SIGMOID)
    z = fma(a, rate, constant(x, NEGLIGIBLE))
    return a, z, scaled_exp(-z, -fma(a, constant(x, GELU_SIGMOID_LO), fma(a, rate, -z)))


def _gelu_sigmoid(x: Value) -> Value:
    a, _, scaled = _sigmoid_decay(x)
    return self_gated(x, a, scaled)


def _gelu_sigmoid_slope(x: Value) -> Value:
    _, z, scaled = _sigmoid_decay(x)
    return self_gated_slope(x, z, scaled)


def _gelu_second(grad: Array, x: Array) -> Array:
    square = np.square(clamped(x))
    second: Array = grad * (2 - square) * np.exp(-0.5 * square) * NORMAL_PEAK[1]
    return second


def _gelu_tanh_second(grad: Array, x: Array) -> Array:
    return gated_second(grad, x, GELU_LINEAR_RATE[1], GELU_CUBIC[1])


def _gelu_sigmoid_second(grad: Array, x: Array) -> Array:
    return gated_second(grad, x, GELU_SIGMOID[1], 0)


GELUS = {
    "none": define(
        "gelu",
        "x·Φ(x)",
        value=_gelu,
        slope=_gelu_slope,
        near_zero=(NearZero(_gelu_near_zero), LEVEL),
        second=_gelu_second,
        cost=Cost.HEAVY,
        unlike_torch="The left tail keeps its digits.",
    ),
    "tanh": define(
        "gelu",
        "x·σ(2√(2/π)·(x + 0.044715x³))",
        value=_gelu_tanh,
        slope=_gelu_tanh_slope,
        near_zero=(PROPORTIONAL, LEVEL),
        second=_gelu_tanh_second,
        options={"approximate": "tanh"},
        cost=Cost.HEAVY,
        unlike_torch="The left tail keeps its digits.",
    ),
    "sigmoid": define(
        "gelu",
        "x·σ(1.702x)",
        value=_gelu_sigmoid,
        slope=_gelu_sigmoid_slope,
        near_zero=(PROPORTIONAL, LEVEL),
        second=_gelu_sigmoid_second,
        options={"approximate": "sigmoid"},
        cost=Cost.HEAVY,
        unlike_torch="PyTorch has none.",
    ),
}


@typed.forward
def gelu(x: Operand, approximate: Approximation = "none", *, out: Out = None) -> Result:
    """x·Φ(x), where Φ is the normal distribution function.

    `approximate="tanh"` gives x·σ(2√(2/π)·(x + 0.044715x³)), and `"sigmoid"` gives x·σ(1.702x).

    >>> gelu([-1.0, 0.0, 2.0])
    array([-0.15865525,  0.        ,  1.95449974])
    """
    return run(variant(GELUS, approximate).forward, x, out)


@typed.backward
def gelu_backward(
    grad: Operand, x: Operand, approximate: Approximation = "none", *, out: Out = None
) -> Result:
    """grad·(Φ(x) + x·φ(x)), or grad times the slope of the chosen approximation.

    >>> gelu_backward(1.0, [-1.0, 0.0, 2.0])
    array([-0.08331547,  0.5       ,  1.0852318 ])
    """
    return run(variant(GELUS, approximate).backward, grad, x, out)
