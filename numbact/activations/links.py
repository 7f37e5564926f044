"""Logarithms that statistical models need: link functions, and likelihoods' terms."""

import math

import numpy as np

from numbact.activations import signatures as typed
from numbact.activations.sigmoids import sigmoid
from numbact.activations.signatures import Operand, Out, Result
from numbact.activations.smooth_rectifiers import softplus
from numbact.core.definition import define
from numbact.core.dtypes import Array
from numbact.core.maps import Cost
from numbact.core.parameters import UP_TO_HALF, Parameter, no_gradient
from numbact.dispatch import run
from numbact.maths.coefficients import LOG_SOFTPLUS_POLYNOMIAL
from numbact.maths.exponential import SATURATION, decay_and_complement, exp_minus, expm1, scaled_exp
from numbact.maths.logarithm import any_log, normal_log, unit_log1p
from numbact.maths.low_precision import any_quotient, is_low_precision
from numbact.maths.near_zero import LEVEL, LOGARITHM, RECIPROCAL
from numbact.maths.primitives import (
    HALF,
    INFINITY,
    NAN,
    ONE,
    TWO,
    ZERO,
    Value,
    at_least,
    at_most,
    constant,
    exact,
    fma,
    polynomial,
    select,
)
from numbact.maths.subnormals import unscale, unscale_floored, unscale_tail

# Below this 1 − p is 1, and 1/p may overflow.
_RARE = exact(2.0**-60)


def _rarer(x: Value) -> Value:
    """min(x, 1 − x), which is exact."""
    return select(x > HALF, ONE - x, x)


def _logit(x: Value, eps: Value) -> Value:
    """With p = min(x, 1 − x) the size is log(1 + (1 − 2p)/p), which does not cancel at ½."""
    p = at_least(_rarer(x), eps)
    excess = any_quotient(fma(p, -TWO, ONE), p)
    size = abs(any_log(select(p < _RARE, p, ONE + excess), excess))
    return select(x < HALF, -size, size)


def _logit_slope(x: Value, eps: Value) -> Value:
    p = _rarer(x)
    return select(p < ZERO, NAN, ONE / abs(fma(-p, p, p)))


def _logit_flat(x: Value, eps: Value) -> Value:
    return (_rarer(x) < eps) | (eps == HALF)


def _logit_second(grad: Array, x: Array, eps: Array) -> Array:
    is_flat = (np.minimum(x, 1 - x) < eps) | (eps == 0.5)
    x = np.where(is_flat, 0.5, x)
    return np.where(is_flat, 0, logit_backward(logit_backward(grad * (2 * x - 1), x), x))


def _eps_gradient(grad: Array, x: Array, eps: Array) -> Array:
    is_raised = np.minimum(x, 1 - x) < eps
    slope = np.where(x < 0.5, grad, -grad) / np.where(is_raised, eps * (1 - eps), 1)
    return np.where(is_raised, slope, no_gradient(grad, x))


def _logit_kinks(eps: float) -> dict[float, float]:
    """1 − eps is listed where no compute type rounds it."""
    if not 0 < eps < 0.5:
        return {}
    points = (eps, 1 - eps) if (eps * 2**24).is_integer() else (eps,)
    return dict.fromkeys(points, 1 / (eps * (1 - eps)))


_LOGIT = define(
    "logit",
    "log(x / (1 − x)), with x and 1 − x at least eps",
    value=_logit,
    slope=_logit_slope,
    near_zero=(LOGARITHM, RECIPROCAL),
    second=_logit_second,
    flat=_logit_flat,
    parameters=(Parameter("eps", UP_TO_HALF, if_none=-math.inf, gradient=_eps_gradient),),
    cost=Cost.HEAVY,
    domain=(0, 1),
    kinks=_logit_kinks,
    slope_at_kinks="the inner side's at eps and 1 − eps",
    unlike_torch="1 − eps is never rounded, and an eps outside [0, 0.5] is refused.",
)


@typed.forward
def logit(x: Operand, eps: Operand | None = None, *, out: Out = None) -> Result:
    """log(x / (1 − x)), the inverse of `sigmoid`. It is NaN outside [0, 1].

    With `eps`, min(x, 1 − x) is first scaled to it.

    >>> logit([0.0, 0.5, 0.75], eps=1e-20)
    array([-46.05170186,   0.        ,   1.09861229])
    """
    return run(_LOGIT.forward, x, eps, out)


@typed.backward
def logit_backward(
    grad: Operand, x: Operand, eps: Operand | None = None, *, out: Out = None
) -> Result:
    """grad / (x·(1 − x)), and 0 where min(x, 1 − x) < eps. At eps the slope is the inner side's.

    >>> logit_backward(1.0, [0.0, 0.5, 0.75], eps=1e-20)
    array([0.        , 4.        , 5.33333333])
    """
    return run(_LOGIT.backward, grad, x, eps, out)


# Between these the result is too near 0 for the digits of softplus, and is a polynomial.
_FITTED_FROM, _FITTED_TO = exact(-0.75), ONE


def _softplus_parts(x: Value) -> tuple[Value, Value, Value]:
    """(exp(−|x|), max(x, 0), the rest of softplus). In the tails the first is merely negligible."""
    decay = unscale(scaled_exp(at_most(abs(x), constant(x, SATURATION)), sign=-1))
    return decay, at_least(x, ZERO), unit_log1p(decay)


def _log_softplus(x: Value) -> Value:
    _, linear, rest = _softplus_parts(x)
    outer = normal_log(linear + rest, (linear - ONE) + rest)
    is_fitted = (x > _FITTED_FROM) & (x < _FITTED_TO)
    fitted = outer if is_low_precision() else polynomial(x, LOG_SOFTPLUS_POLYNOMIAL)
    regular = select(is_fitted, fitted, outer)
    return select((x > -constant(x, SATURATION)) & (x < INFINITY), regular, x)


def _log_softplus_slope(x: Value) -> Value:
    decay, linear, rest = _softplus_parts(x)
    total = linear + rest
    return any_quotient(select(x < ZERO, decay, ONE), fma(total, decay, total))


def _log_softplus_second(grad: Array, x: Array) -> Array:
    """f′·(σ(−x) − f′). On the left that difference cancels, and is a series in softplus(x)."""
    u = softplus(np.where(x < -3, x, -3))
    series = u / math.factorial(9)
    for power in range(7, 0, -1):
        series = u * (1 / math.factorial(power + 1) + series)
    left = grad * sigmoid(-x)
    return log_softplus_backward(
        np.where(x < -3, -series * left, left - log_softplus_backward(grad, x)), x
    )


_LOG_SOFTPLUS = define(
    "log_softplus",
    "log(softplus(x))",
    value=_log_softplus,
    slope=_log_softplus_slope,
    near_zero=(LEVEL, LEVEL),
    second=_log_softplus_second,
    cost=Cost.HEAVY,
    unlike_torch="PyTorch has none.",
)


@typed.forward
def log_softplus(x: Operand, *, out: Out = None) -> Result:
    """log(softplus(x)), which stays finite where softplus underflows.

    >>> log_softplus([-1000.0, 0.0, 2.0])
    array([-1.00000000e+03, -3.66512921e-01,  7.54678690e-01])
    """
    return run(_LOG_SOFTPLUS.forward, x, out)


@typed.backward
def log_softplus_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad·σ(x) / softplus(x).

    >>> log_softplus_backward(1.0, [-1000.0, 0.0, 2.0])
    array([1.        , 0.72134752, 0.41411701])
    """
    return run(_LOG_SOFTPLUS.backward, grad, x, out)


def _log1mexp(x: Value) -> Value:
    scaled, rest = decay_and_complement(abs(x))
    near = select(x < ZERO, NAN, any_log(rest, -unscale_floored(scaled)))
    return select(x > constant(x, SATURATION), unscale_tail(-scaled, -1), near)


def _log1mexp_slope(x: Value) -> Value:
    scaled, rest = decay_and_complement(abs(x))
    near = select(x < ZERO, NAN, any_quotient(unscale_floored(scaled), rest))
    return select(x > constant(x, SATURATION), unscale_tail(scaled), near)


def _log1mexp_second(grad: Array, x: Array) -> Array:
    """It is that of softplus_inverse too, which is x + log1mexp(x)."""
    return log1mexp_backward(softplus_inverse_backward(-grad, x), x)


_LOG1MEXP = define(
    "log1mexp",
    "log(1 − exp(−x))",
    value=_log1mexp,
    slope=_log1mexp_slope,
    near_zero=(LOGARITHM, RECIPROCAL),
    second=_log1mexp_second,
    cost=Cost.HEAVY,
    domain=(0, math.inf),
    unlike_torch="PyTorch has none.",
)


@typed.forward
def log1mexp(x: Operand, *, out: Out = None) -> Result:
    """log(1 − exp(−x)). It is NaN below 0.

    >>> log1mexp([0.0, 1.0, 2.0])
    array([       -inf, -0.45867515, -0.14541346])
    """
    return run(_LOG1MEXP.forward, x, out)


@typed.backward
def log1mexp_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad / (exp(x) − 1).

    >>> log1mexp_backward(1.0, [0.0, 1.0, 2.0])
    array([       inf, 0.58197671, 0.15651764])
    """
    return run(_LOG1MEXP.backward, grad, x, out)


def _softplus_inverse(x: Value) -> Value:
    clamped = at_most(at_least(x, -ONE), constant(x, SATURATION))
    return select(x > clamped, x, any_log(exp_minus(clamped, 1), exp_minus(clamped, 2)))


def _softplus_inverse_slope(x: Value) -> Value:
    return select(x < ZERO, NAN, any_quotient(constant(x, 1), abs(expm1(-abs(x)))))


_SOFTPLUS_INVERSE = define(
    "softplus_inverse",
    "log(exp(x) − 1)",
    value=_softplus_inverse,
    slope=_softplus_inverse_slope,
    near_zero=(LOGARITHM, RECIPROCAL),
    second=_log1mexp_second,
    cost=Cost.HEAVY,
    domain=(0, math.inf),
    unlike_torch="PyTorch has none.",
)


@typed.forward
def softplus_inverse(x: Operand, *, out: Out = None) -> Result:
    """log(exp(x) − 1), the inverse of `softplus`. It is NaN below 0.

    >>> softplus_inverse([0.0, 1.0, 2.0])
    array([      -inf, 0.54132485, 1.85458654])
    """
    return run(_SOFTPLUS_INVERSE.forward, x, out)


@typed.backward
def softplus_inverse_backward(grad: Operand, x: Operand, *, out: Out = None) -> Result:
    """grad / (1 − exp(−x)).

    >>> softplus_inverse_backward(1.0, [0.0, 1.0, 2.0])
    array([       inf, 1.58197671, 1.15651764])
    """
    return run(_SOFTPLUS_INVERSE.backward, grad, x, out)
