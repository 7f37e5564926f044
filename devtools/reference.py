"""Every activation's value and slope in mpmath, from the textbook formulas.

This shares no code with numbact. Cancellation is met with precision rather than with care.
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath

mp = mpmath.mp.clone()
mp.prec = 160
mpf = mp.mpf

SELU_SCALE, SELU_ALPHA = mpf("1.0507009873554804934"), mpf("1.6732632423543772848")
GELU_SCALE, GELU_CUBIC, GELU_SIGMOID = 2 * mp.sqrt(2 / mp.pi), mpf("0.044715"), mpf("1.702")


class Reference(NamedTuple):
    value: Callable
    slope: Callable
    parameters: dict = {}  # noqa: RUF012  the defaults, or a choice where there is none
    variations: tuple = ()  # other parameters to try
    limits: tuple = ()  # value at -inf, value at inf, slope at -inf, slope at inf
    bounds: tuple = (4, 6)  # in ULP, for the value and the slope
    slope_crosses_zero: bool = False  # somewhere in [-3, 0]
    value_crosses_zero: bool = False  # somewhere in (0, 2]


def _held(z):
    # exp(±5000) is beyond every dtype, and mpmath takes very long over exp(1e300).
    return max(-5000, min(5000, z))


def exp(z):
    return mp.exp(_held(z))


def expm1(z):
    return mp.expm1(_held(z))


def sigmoid(z):
    return 1 / (1 + exp(-z))


def softplus(z):
    return z if z > 5000 else mp.log1p(exp(z))


def tanh(z):
    return mp.tanh(_held(z))


def sech_squared(z):
    return 1 / mp.cosh(_held(z)) ** 2


def normal_cdf(z):
    return mp.ncdf(max(-100, min(100, z)))


def log_normal_cdf(x):
    """Far to the left, mpmath's erfc gives up, and the asymptotic series is exact enough."""
    if x < -1e8:
        return -x * x / 2 - mp.log(-x * mp.sqrt(2 * mp.pi)) + mp.log1p(-1 / x**2)
    return mp.log1p(-normal_cdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


def log_normal_cdf_slope(x):
    if x < -1e8:
        return -x - 1 / x + 2 / x**3
    return mp.npdf(min(x, 100)) / mp.ncdf(min(x, 100))


def tanhshrink(x):
    return x**3 / 3 - 2 * x**5 / 15 if abs(x) < 1e-10 else x - tanh(x)


def squareplus(x, b):
    with mp.workprec(3400):
        return (x + mp.sqrt(x * x + b)) / 2


def log(z):
    return mp.nan if z < 0 else mp.log(z)


def over(a, b):
    """a/b, where b is negative outside the domain."""
    return mp.nan if b < 0 else a / b if b else mp.inf


def logit(x, eps):
    p = max(min(x, 1 - x), eps)
    return mp.sign(0.5 - x) * (log(p) - mp.log1p(-p))


def logit_slope(x, eps):
    return 0 if min(x, 1 - x) < eps or eps == 0.5 else over(1, x * (1 - x))


def gated(argument, rate):
    """x·σ(argument(x)), where rate is the argument's derivative."""
    return Reference(
        lambda x: x * sigmoid(argument(x)),
        lambda x: sigmoid(argument(x)) * (1 + x * rate(x) * sigmoid(-argument(x))),
        limits=RECTIFIER,
        bounds=(5, 6),
        slope_crosses_zero=True,
    )


def leaky(name, default):
    return Reference(
        lambda x, slope: x if x > 0 else slope * x,
        lambda x, slope: 1 if x > 0 else slope,
        {name: default},
        ({name: 0.0}, {name: -3.0}, {name: 1.5}),
        (-INF, INF, default, 1),
    )


INF, NAN = float("inf"), float("nan")
RECTIFIER = (0, INF, 0, 1)
SHRINKS = {
    "slope": lambda x, lambd: int(abs(x) > lambd or lambd == 0),
    "parameters": {"lambd": 0.5},
    "variations": ({"lambd": 0.0}, {"lambd": 9.99}),
    "limits": (-INF, INF, 1, 1),
}

REFERENCES = {
    "relu": Reference(lambda x: max(x, 0), lambda x: int(x > 0), limits=RECTIFIER),
    "relu6": Reference(lambda x: min(max(x, 0), 6), lambda x: int(0 < x < 6), limits=(0, 6, 0, 0)),
    "leaky_relu": leaky("negative_slope", 0.01),
    "prelu": leaky("weight", 0.25),
    "threshold": Reference(
        lambda x, threshold, value: value if x <= threshold else x,
        lambda x, threshold, value: int(x > threshold),
        {"threshold": 0.5, "value": -2.0},
        ({"threshold": -0.1, "value": 7.3},),
        (-2, INF, 0, 1),
    ),
    "hardtanh": Reference(
        lambda x, low, high: min(max(x, low), high),
        lambda x, low, high: int(low < x < high),
        {"min_val": -1.0, "max_val": 1.0},
        ({"min_val": 2.0, "max_val": 2.0}, {"min_val": -INF, "max_val": 0.1}),
        (-1, 1, 0, 0),
    ),
    "clamp": Reference(
        lambda x, low, high: min(max(x, low), high),
        lambda x, low, high: int(low <= x <= high and low < high),
        {"min": -0.5, "max": 1.5},
        ({"min": 1.0, "max": 0.5}, {"min": 2.0, "max": 2.0}, {"min": 0.1, "max": INF}),
        (-0.5, 1.5, 0, 0),
    ),
    "hardsigmoid": Reference(
        lambda x: mpf(min(max(x + 3, 0), 6)) / 6,
        lambda x: mpf(int(-3 < x < 3)) / 6,
        limits=(0, 1, 0, 0),
    ),
    "hardswish": Reference(
        lambda x: x * min(max(x + 3, 0), 6) / 6,
        lambda x: 0 if x <= -3 else 1 if x >= 3 else (2 * x + 3) / 6,
        limits=RECTIFIER,
    ),
    "hardshrink": Reference(lambda x, lambd: 0 if abs(x) <= lambd else x, **SHRINKS),
    "softshrink": Reference(lambda x, lambd: mp.sign(x) * max(abs(x) - lambd, 0), **SHRINKS),
    "elu": Reference(
        lambda x, alpha: x if x > 0 else alpha * expm1(x),
        lambda x, alpha: 1 if x > 0 else alpha * exp(x),
        {"alpha": 1.0},
        ({"alpha": 0.0}, {"alpha": -2.3}, {"alpha": 3e38}),
        (-1, INF, 0, 1),
    ),
    # Powers of two scale the argument exactly, so celu and softplus keep their bounds with them.
    "celu": Reference(
        lambda x, alpha: x if x > 0 else alpha * expm1(x / alpha),
        lambda x, alpha: 1 if x > 0 else exp(x / alpha),
        {"alpha": 1.0},
        ({"alpha": -0.5}, {"alpha": 2.0**100}, {"alpha": -(2.0**-140)}),
        (-1, INF, 0, 1),
    ),
    "selu": Reference(
        lambda x: SELU_SCALE * (x if x > 0 else SELU_ALPHA * expm1(x)),
        lambda x: SELU_SCALE * (1 if x > 0 else SELU_ALPHA * exp(x)),
        limits=(-SELU_SCALE * SELU_ALPHA, INF, 0, SELU_SCALE),
    ),
    "sigmoid": Reference(sigmoid, lambda x: sigmoid(x) * sigmoid(-x), limits=(0, 1, 0, 0)),
    "logsigmoid": Reference(lambda x: -softplus(-x), lambda x: sigmoid(-x), limits=(-INF, 0, 1, 0)),
    "tanh": Reference(tanh, sech_squared, limits=(-1, 1, 0, 0)),
    "tanhshrink": Reference(tanhshrink, lambda x: tanh(x) ** 2, limits=(-INF, INF, 1, 1)),
    "softcap": Reference(
        lambda x, cap: cap * tanh(x / cap),
        lambda x, cap: sech_squared(x / cap),
        {"cap": 50.0},
        ({"cap": 30.0}, {"cap": 0.7}, {"cap": 3e38}, {"cap": 1e-40}),
        (-50, 50, 0, 0),
    ),
    "log_ndtr": Reference(log_normal_cdf, log_normal_cdf_slope, limits=(-INF, 0, INF, 0)),
    "softsign": Reference(
        lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2, limits=(-1, 1, 0, 0)
    ),
    "softplus": Reference(
        lambda x, beta, threshold: x if beta * x > threshold else softplus(beta * x) / beta,
        lambda x, beta, threshold: 1 if beta * x > threshold else sigmoid(beta * x),
        {"beta": 1.0, "threshold": INF},
        (
            {"beta": -4.0, "threshold": 2.0},
            {"beta": 2.0**-100, "threshold": INF},
            {"beta": 2.0**100, "threshold": INF},
            {"beta": 1.0, "threshold": -1.0},
        ),
        RECTIFIER,
    ),
    "squareplus": Reference(
        squareplus,
        lambda x, b: squareplus(x, b) / mp.sqrt(x * x + b) if x else 0.5,
        {"b": 4.0},
        ({"b": 0.0}, {"b": 1.3}, {"b": 1e-44}, {"b": 3e38}),
        RECTIFIER,
    ),
    "gelu": Reference(
        lambda x: x * normal_cdf(x),
        lambda x: normal_cdf(x) + x * exp(-x * x / 2) / mp.sqrt(2 * mp.pi),
        limits=RECTIFIER,
        bounds=(5, 6),
        slope_crosses_zero=True,
    ),
    "gelu_tanh": gated(
        lambda x: GELU_SCALE * (x + GELU_CUBIC * x**3),
        lambda x: GELU_SCALE * (1 + 3 * GELU_CUBIC * x**2),
    ),
    "gelu_sigmoid": gated(lambda x: GELU_SIGMOID * x, lambda x: GELU_SIGMOID),
    "silu": gated(lambda x: x, lambda x: 1)._replace(bounds=(4, 6)),
    "mish": Reference(
        lambda x: x * tanh(softplus(x)),
        lambda x: tanh(softplus(x)) + x * sigmoid(x) * sech_squared(softplus(x)),
        limits=RECTIFIER,
        bounds=(5, 6),
        slope_crosses_zero=True,
    ),
    "squared_relu": Reference(
        lambda x: max(x, 0) ** 2, lambda x: 2 * max(x, 0), limits=(0, INF, 0, INF)
    ),
    "sparse_plus": Reference(
        lambda x: 0 if x <= -1 else x if x >= 1 else (x + 1) ** 2 / 4,
        lambda x: min(max((x + 1) / 2, 0), 1),
        limits=RECTIFIER,
    ),
    "sparse_sigmoid": Reference(
        lambda x: min(max((x + 1) / 2, 0), 1), lambda x: (abs(x) < 1) / 2, limits=(0, 1, 0, 0)
    ),
    "logit": Reference(
        logit,
        logit_slope,
        {"eps": None},
        ({"eps": 0.25}, {"eps": 1e-20}, {"eps": 0.0}, {"eps": 0.5}),
        (NAN,) * 4,
    ),
    "log_softplus": Reference(
        lambda x: x if x < -5000 else mp.log(softplus(x)),
        lambda x: sigmoid(x) / softplus(x),
        limits=(-INF, INF, 1, 0),
        value_crosses_zero=True,
    ),
    "softplus_inverse": Reference(
        lambda x: x if x > 5000 else log(expm1(x)),
        lambda x: over(1, -expm1(-x)),
        limits=(NAN, INF, NAN, 1),
        value_crosses_zero=True,
    ),
    "log1mexp": Reference(
        lambda x: mp.log1p(-exp(-x)) if x > 1 else log(-expm1(-x)),
        lambda x: over(1, expm1(x)),
        limits=(NAN, 0, NAN, 0),
    ),
}


def exactly(parameters, real=float):
    """The parameters' values, rounded to `real`. No eps is one that nothing is below."""
    return [-mp.inf if each is None else mpf(float(real(each))) for each in parameters.values()]
