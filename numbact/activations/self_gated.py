"""Functions that multiply x by a smooth gate of x."""

from numbact.activations import signatures as typed
from numbact.activations.clamps import hardtanh
from numbact.activations.hyperbolic import tanh, tanh_backward
from numbact.activations.sigmoids import sigmoid, sigmoid_backward
from numbact.activations.signatures import Operand, Out, Result
from numbact.activations.smooth_rectifiers import softplus
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.maps import Cost
from numbact.dispatch import run
from numbact.maths.exponential import DECAY_CUTOFF, scaled_exp
from numbact.maths.logistic import self_gated, self_gated_slope
from numbact.maths.low_precision import quotient
from numbact.maths.near_zero import LEVEL, PROPORTIONAL, SCALED_PROPORTIONAL
from numbact.maths.primitives import (
    FOUR,
    ONE,
    SIX,
    TWO,
    Value,
    at_least,
    at_most,
    constant,
    fma,
    mul,
    select,
)
from numbact.maths.subnormals import plus_unscaled, unscale_floored, unscale_tail


def _silu(x: Value) -> Value:
    a = at_most(abs(x), constant(x, DECAY_CUTOFF))
    return self_gated(x, a, scaled_exp(a, sign=-1))


def _silu_slope(x: Value) -> Value:
    a = at_most(abs(x), constant(x, DECAY_CUTOFF))
    return self_gated_slope(x, a, scaled_exp(a, sign=-1))


def clamped(x: Array) -> Array:
    """x within ±1000. Beyond, a gate's derivatives are 0, and powers of x must not overflow."""
    return hardtanh(x, -1000.0, 1000.0)


def gated_second(grad: Array, x: Array, linear: float, cubic: float) -> Array:
    """grad times the second derivative of x·σ(z), for z = linear·x + cubic·x³."""
    x = clamped(x)
    z, rate = x * (linear + cubic * x * x), linear + 3 * cubic * x * x
    return sigmoid_backward(grad * (2 * rate + x * (6 * cubic * x - rate * rate * tanh(z / 2))), z)


def _silu_second(grad: Array, x: Array) -> Array:
    return gated_second(grad, x, 1, 0)


SILU = define(
    "silu",
    "x·σ(x)",
    value=_silu,
    slope=_silu_slope,
    near_zero=(PROPORTIONAL, LEVEL),
    second=_silu_second,
    cost=Cost.EXPONENTIAL,
)


@typed.forward
def silu(x: Operand, *, out: Out = None) -> Result:
    """x·σ(x), also known as swish.

    >>> silu([-1.0, 0.0, 2.0])
    array([-0.26894142,  0.        ,  1.76159416])
    """
    return run(SILU.forward, x, out)


@typed.backward
def silu_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad·σ(x)·(1 + x·σ(−x)).

    >>> silu_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.07232949, 0.5       , 1.09078425])
    """
    return run(SILU.backward, grad, x, out)


# From here on mish is x, and its slope 1, to the last digit.
_MISH_LINEAR = (11.0, 22.0)


def _mish_growth(x: Value) -> tuple[Value, Value, Value]:
    """(x clamped, the scaled exp(x), exp(x))."""
    clamped = at_most(at_least(x, -constant(x, DECAY_CUTOFF)), constant(x, _MISH_LINEAR))
    scaled = scaled_exp(clamped)
    return clamped, scaled, unscale_floored(scaled)


def _mish(x: Value) -> Value:
    """x·m/(m + 2), with e = exp(x) and m = e·(e + 2)."""
    clamped, scaled, e = _mish_growth(x)
    scaled_m = fma(scaled, e, scaled + scaled)
    ratio = quotient(scaled_m, plus_unscaled(TWO, scaled_m))
    return select(x <= clamped, unscale_tail(mul(clamped, ratio), 0), x)


def _mish_slope(x: Value) -> Value:
    """e·(e³ + 4e² + (4x + 6)·e + 4x + 4) / (m + 2)²."""
    clamped, scaled, e = _mish_growth(x)
    cubic = fma(fma(e + FOUR, e, fma(clamped, FOUR, SIX)), e, fma(clamped, FOUR, FOUR))
    m = fma(e, e, e + e)
    slope = quotient(mul(scaled, cubic), fma(m, m + FOUR, FOUR))
    return select(x > clamped, ONE, unscale_tail(slope, 0))


def _mish_second(grad: Array, x: Array) -> Array:
    x = clamped(x)
    gate, inner = sigmoid(x), softplus(x)
    return tanh_backward(grad * gate * (2 + x * (sigmoid(-x) - 2 * tanh(inner) * gate)), inner)


_MISH = define(
    "mish",
    "x·tanh(softplus(x))",
    value=_mish,
    slope=_mish_slope,
    near_zero=(SCALED_PROPORTIONAL, LEVEL),
    second=_mish_second,
    cost=Cost.HEAVY,
)


@typed.forward
def mish(x: Operand, *, out: Out = None) -> Result:
    """x·tanh(softplus(x)).

    >>> mish([-1.0, 0.0, 2.0])
    array([-0.30340146,  0.        ,  1.94395896])
    """
    return run(_MISH.forward, x, out)


@typed.backward
def mish_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad·(t + x·σ(x)·(1 − t²)), where t = tanh(softplus(x)).

    >>> mish_backward(1.0, [-1.0, 0.0, 2.0])
    array([0.05921676, 0.6       , 1.06931793])
    """
    return run(_MISH.backward, grad, x, out)
