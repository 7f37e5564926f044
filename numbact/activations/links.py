"""Logarithms that statistical models need: link functions, and likelihoods' terms."""

import math

import numpy as np
from numpy.typing import ArrayLike

from numbact.activations.sigmoids import sigmoid
from numbact.activations.smooth_rectifiers import softplus
from numbact.core.definition import Cost, define
from numbact.core.dtypes import Array
from numbact.core.parameters import UP_TO_HALF, Parameter
from numbact.dispatch import backward, forward
from numbact.maths.coefficients import LOG_SOFTPLUS_POLYNOMIAL
from numbact.maths.exponential import (
    NO_LO,
    SATURATION,
    decay_and_complement,
    exp_minus,
    expm1,
    times_exp,
)
from numbact.maths.logarithm import any_log, normal_log, unit_log1p
from numbact.maths.primitives import (
    HALF,
    INFINITY,
    NAN,
    ONE,
    TWO,
    ZERO,
    at_least,
    at_most,
    constant,
    exact,
    fma,
    polynomial,
    scalar,
    select,
)

# Below this 1 − p is 1, and 1/p may overflow.
_RARE = exact(2.0**-60)


@scalar
def _rarer(x: float) -> float:
    """min(x, 1 − x), which is exact."""
    return select(x > HALF, ONE - x, x)


@scalar
def _logit(x: float, eps: float) -> float:
    """With p = min(x, 1 − x) the size is log(1 + (1 − 2p)/p), which does not cancel at ½."""
    p = at_least(_rarer(x), eps)
    excess = fma(p, -TWO, ONE) / p
    size = abs(any_log(select(p < _RARE, p, ONE + excess), excess))
    return select(x < HALF, -size, size)


@scalar
def _logit_slope(x: float, eps: float) -> float:
    p = _rarer(x)
    return select(p < ZERO, NAN, ONE / abs(fma(-p, p, p)))


@scalar
def _logit_flat(x: float, eps: float) -> bool:
    return (_rarer(x) < eps) | (eps == HALF)


def _logit_second(grad: Array, x: Array, eps: Array) -> Array:
    is_flat = (np.minimum(x, 1 - x) < eps) | (eps == 0.5)
    x = np.where(is_flat, 0.5, x)
    return np.where(is_flat, 0, logit_backward(logit_backward(grad * (2 * x - 1), x), x))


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
    second=_logit_second,
    flat=_logit_flat,
    parameters=(Parameter("eps", UP_TO_HALF, if_none=-math.inf),),
    cost=Cost.HEAVY,
    domain=(0, 1),
    kinks=_logit_kinks,
    slope_at_kinks="the inner side's at eps and 1 − eps",
    unlike_torch="1 − eps is never rounded, and an eps outside [0, 0.5] is refused.",
)


def logit(x: ArrayLike, eps: ArrayLike | None = None, *, out: Array | None = None) -> Array:
    """log(x / (1 − x)), the inverse of `sigmoid`. It is NaN outside [0, 1].

    With `eps`, min(x, 1 − x) is first scaled to it.

    >>> logit([0.0, 0.5, 0.75], eps=1e-20)
    array([-46.05170186,   0.        ,   1.09861229])
    """
    return forward(_LOGIT, x, (eps,), out)


def logit_backward(
    grad: ArrayLike, x: ArrayLike, eps: ArrayLike | None = None, *, out: Array | None = None
) -> Array:
    """grad / (x·(1 − x)), and 0 where min(x, 1 − x) < eps. At eps the slope is the inner side's.

    >>> logit_backward(1.0, [0.0, 0.5, 0.75], eps=1e-20)
    array([0.        , 4.        , 5.33333333])
    """
    return backward(_LOGIT, grad, x, (eps,), out)


# Between these the result is too near 0 for the digits of softplus, and is a polynomial.
_FITTED_FROM, _FITTED_TO = exact(-0.75), ONE


@scalar
def _softplus_parts(x: float) -> tuple[float, float, float]:
    """(exp(−|x|), max(x, 0), the rest of softplus). In the tails the first is merely negligible."""
    decay = times_exp(ONE, -at_most(abs(x), constant(x, SATURATION)), NO_LO)
    return decay, at_least(x, ZERO), unit_log1p(decay)


@scalar
def _log_softplus(x: float) -> float:
    _, linear, rest = _softplus_parts(x)
    outer = normal_log(linear + rest, (linear - ONE) + rest)
    is_fitted = (x > _FITTED_FROM) & (x < _FITTED_TO)
    regular = select(is_fitted, polynomial(x, LOG_SOFTPLUS_POLYNOMIAL), outer)
    return select((x > -constant(x, SATURATION)) & (x < INFINITY), regular, x)


@scalar
def _log_softplus_slope(x: float) -> float:
    decay, linear, rest = _softplus_parts(x)
    total = linear + rest
    return select(x < ZERO, decay, ONE) / fma(total, decay, total)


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
    second=_log_softplus_second,
    cost=Cost.HEAVY,
    unlike_torch="PyTorch has none.",
)


def log_softplus(x: ArrayLike, *, out: Array | None = None) -> Array:
    """log(softplus(x)), which stays finite where softplus underflows.

    >>> log_softplus([-1000.0, 0.0, 2.0])
    array([-1.00000000e+03, -3.66512921e-01,  7.54678690e-01])
    """
    return forward(_LOG_SOFTPLUS, x, (), out)


def log_softplus_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad·σ(x) / softplus(x).

    >>> log_softplus_backward(1.0, [-1000.0, 0.0, 2.0])
    array([1.        , 0.72134752, 0.41411701])
    """
    return backward(_LOG_SOFTPLUS, grad, x, (), out)


@scalar
def _log1mexp(x: float) -> float:
    decay, rest = decay_and_complement(abs(x))
    return select(x < ZERO, NAN, any_log(rest, -decay))


@scalar
def _log1mexp_slope(x: float) -> float:
    decay, rest = decay_and_complement(abs(x))
    return select(x < ZERO, NAN, decay / rest)


def _log1mexp_second(grad: Array, x: Array) -> Array:
    """It is that of softplus_inverse too, which is x + log1mexp(x)."""
    return log1mexp_backward(softplus_inverse_backward(-grad, x), x)


_LOG1MEXP = define(
    "log1mexp",
    "log(1 − exp(−x))",
    value=_log1mexp,
    slope=_log1mexp_slope,
    second=_log1mexp_second,
    cost=Cost.HEAVY,
    domain=(0, math.inf),
    unlike_torch="PyTorch has none.",
)


def log1mexp(x: ArrayLike, *, out: Array | None = None) -> Array:
    """log(1 − exp(−x)). It is NaN below 0.

    >>> log1mexp([0.0, 1.0, 2.0])
    array([       -inf, -0.45867515, -0.14541346])
    """
    return forward(_LOG1MEXP, x, (), out)


def log1mexp_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad / (exp(x) − 1).

    >>> log1mexp_backward(1.0, [0.0, 1.0, 2.0])
    array([       inf, 0.58197671, 0.15651764])
    """
    return backward(_LOG1MEXP, grad, x, (), out)


@scalar
def _softplus_inverse(x: float) -> float:
    clamped = at_most(x, constant(x, SATURATION))
    return select(x > clamped, x, any_log(expm1(clamped), exp_minus(clamped, TWO)))


@scalar
def _softplus_inverse_slope(x: float) -> float:
    return select(x < ZERO, NAN, ONE / abs(expm1(-abs(x))))


_SOFTPLUS_INVERSE = define(
    "softplus_inverse",
    "log(exp(x) − 1)",
    value=_softplus_inverse,
    slope=_softplus_inverse_slope,
    second=_log1mexp_second,
    cost=Cost.HEAVY,
    domain=(0, math.inf),
    unlike_torch="PyTorch has none.",
)


def softplus_inverse(x: ArrayLike, *, out: Array | None = None) -> Array:
    """log(exp(x) − 1), the inverse of `softplus`. It is NaN below 0.

    >>> softplus_inverse([0.0, 1.0, 2.0])
    array([      -inf, 0.54132485, 1.85458654])
    """
    return forward(_SOFTPLUS_INVERSE, x, (), out)


def softplus_inverse_backward(grad: ArrayLike, x: ArrayLike, *, out: Array | None = None) -> Array:
    """grad / (1 − exp(−x)).

    >>> softplus_inverse_backward(1.0, [0.0, 1.0, 2.0])
    array([       inf, 1.58197671, 1.15651764])
    """
    return backward(_SOFTPLUS_INVERSE, grad, x, (), out)
