"""The derivatives of `scipy.special`'s ufuncs. They are registered when the first one is met.

SciPy is not imported here: whoever calls one of them has done that.
"""

import math
import sys
from collections.abc import Callable
from functools import cache

import numpy as np

from numbact.activations.log_probabilities import log_ndtr_backward
from numbact.activations.sigmoids import logsigmoid_backward, sigmoid_backward
from numbact.autograd.operations.arithmetic import register_ufunc
from numbact.autograd.rules import cast, each
from numbact.autograd.trace import apply
from numbact.autograd.types import Like

_ERF_PEAK, _ROOT_2_PI = 2 / math.sqrt(math.pi), math.sqrt(2 * math.pi)
# From these points on, so many terms reach float64's precision.
_ERFCX_FAR, _ERFCX_TERMS = 4.0, 24
_DIGAMMA_FAR, _DIGAMMA_SERIES = 16.0, (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760)


def _polygamma(order: int, x: Like) -> Like:
    """SciPy's is no ufunc, so the tape would not see it."""

    def forward(x: Like) -> Like:
        return cast(sys.modules["scipy.special"].polygamma(order, x), x.dtype)[()]

    return apply(forward, each(lambda g, x: g * _polygamma(order + 1, x)), x)


def _ratio(a: Like, b: Like) -> Like:
    """a/b, which is 0 where both are."""
    return a / np.where((a == 0) & (b == 0), 1, b)


def _erfcx_slope(x: Like, y: Like) -> Like:
    """2xy − 2/√π cancels for a large x. There the rest of erfcx's continued fraction gives it."""
    if not (is_far := x > _ERFCX_FAR).any():
        return 2 * x * y - _ERF_PEAK
    far = np.where(is_far, x, _ERFCX_FAR)
    rest: Like = 0.0
    for n in range(_ERFCX_TERMS, 0, -1):
        rest = n / 2 / (far + rest)
    return np.where(is_far, -2 * rest * y, 2 * x * y - _ERF_PEAK)


def _digamma_less_log(z: Like) -> Like:
    square, series = (1 / z) ** 2, 0.0
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = (series + coefficient) * square
    return -0.5 / z - series


def _betaln_slope(a: Like, b: Like) -> Like:
    """By a. The two digammas cancel for a large a, so there their logarithms are joined."""
    digamma = sys.modules["scipy.special"].digamma
    near = digamma(a) - digamma(a + b)
    if not np.any(is_far := (a > _DIGAMMA_FAR) & (a + b > _DIGAMMA_FAR) & (b < math.inf)):
        return near
    far = _digamma_less_log(a) - _digamma_less_log(a + b) - np.log1p(b / a)
    return np.where(is_far, far, near)


@cache
def register_special_functions() -> None:
    sp = sys.modules["scipy.special"]
    derivatives: dict[np.ufunc, tuple[Callable[..., Like], ...]] = {
        sp.expit: (lambda g, x: sigmoid_backward(g, x),),
        sp.log_expit: (lambda g, x: logsigmoid_backward(g, x),),
        sp.logit: (lambda g, x: g / (x * (1 - x)),),
        sp.erf: (lambda g, x: g * (_ERF_PEAK * np.exp(-x * x)),),
        sp.erfc: (lambda g, x: g * (-_ERF_PEAK * np.exp(-x * x)),),
        sp.erfcx: (lambda g, x, y: g * _erfcx_slope(x, y),),
        sp.erfinv: (lambda g, y: g * (np.exp(y * y) / _ERF_PEAK),),
        sp.ndtr: (lambda g, x: g * (np.exp(-x * x / 2) / _ROOT_2_PI),),
        sp.ndtri: (lambda g, y: g * (np.exp(y * y / 2) * _ROOT_2_PI),),
        sp.log_ndtr: (lambda g, x: log_ndtr_backward(g, x),),
        sp.gamma: (lambda g, x, y: g * (y * sp.digamma(x)),),
        sp.gammaln: (lambda g, x: g * sp.digamma(x),),
        sp.loggamma: (lambda g, x: g * sp.digamma(x),),
        sp.digamma: (lambda g, x: g * _polygamma(1, x),),
        sp.betaln: (
            lambda g, a, b: g * _betaln_slope(a, b),
            lambda g, a, b: g * _betaln_slope(b, a),
        ),
        sp.beta: (
            lambda g, a, b, y: g * y * _betaln_slope(a, b),
            lambda g, a, b, y: g * y * _betaln_slope(b, a),
        ),
        sp.xlogy: (lambda g, b: g * np.log(b), lambda g, a, b: g * _ratio(a, b)),
        sp.xlog1py: (lambda g, b: g * np.log1p(b), lambda g, a, b: g * _ratio(a, 1 + b)),
        sp.log1p: (lambda g, x: g / (1 + x),),
        sp.expm1: (lambda g, x: g * np.exp(x),),
    }
    for ufunc, rules in derivatives.items():
        register_ufunc(ufunc, each(*rules))
