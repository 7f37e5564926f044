"""Values and slopes of float32 inputs in float64 NumPy, at the parameters of `REFERENCES`.

It is for sweeps too long for mpmath, to which a test holds it, and shares no code with numbact.
Arguments are held within range only because NumPy is slow beyond.
"""

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

SELU_SCALE, SELU_ALPHA = 1.0507009873554804934, 1.6732632423543772848
GELU_SCALE, LEAK = 2 * np.sqrt(2 / np.pi), float(np.float32(0.01))


def exp(z):
    return np.exp(z.clip(-700, 700))


def expm1(z):
    return np.expm1(z.clip(-700, 700))


def log(z):
    return np.where(z < 0, np.nan, np.log(abs(z)))


def expit(x):
    return 1 / (1 + exp(-x))


def softplus(x):
    return np.maximum(x, 0) + np.log1p(exp(-abs(x)))


def bell(x):
    return (decay := exp(-abs(x))) / (1 + decay) ** 2


def gated(argument, rate):
    return (
        lambda x: x * expit(argument(x)),
        lambda x: expit(z := argument(x)) + x * rate(x) * bell(z),
    )


def leaky(slope):
    return lambda x: np.where(x > 0, x, slope * x), lambda x: np.where(x > 0, 1, slope)


def exponential(scale, alpha):
    return (
        lambda x: scale * np.where(x > 0, x, alpha * expm1(x)),
        lambda x: scale * np.where(x > 0, 1, alpha * exp(x)),
    )


def tanhshrink(x):
    square = x * x
    series = x * square * (1 / 3 - square * (2 / 15 - square * (17 / 315 - square * (62 / 2835))))
    return np.where(abs(x) < 0.02, series, x - np.tanh(x))


def squareplus(x):
    right = (abs(x) + np.sqrt(x * x + 4)) / 2
    return np.where(x < 0, 1 / right, right)


def log1mexp(x):
    return np.where(x > 1, np.log1p(-exp(-np.maximum(x, 1))), log(-expm1(-x)))


def over(a, b):
    return np.where(b < 0, np.nan, a / abs(b))


FORMULAS = {
    "relu": (lambda x: np.maximum(x, 0), lambda x: x > 0),
    "relu6": (lambda x: np.clip(x, 0, 6), lambda x: (x > 0) & (x < 6)),
    "leaky_relu": leaky(LEAK),
    "prelu": leaky(0.25),
    "threshold": (lambda x: np.where(x <= 0.5, -2, x), lambda x: x > 0.5),
    "hardtanh": (lambda x: np.clip(x, -1, 1), lambda x: abs(x) < 1),
    "clamp": (lambda x: np.clip(x, -0.5, 1.5), lambda x: (x >= -0.5) & (x <= 1.5)),
    "hardsigmoid": (lambda x: np.clip(x + 3, 0, 6) / 6, lambda x: (abs(x) < 3) / 6),
    "hardswish": (
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        lambda x: np.where(abs(x) < 3, (2 * x + 3) / 6, x > 0),
    ),
    "hardshrink": (lambda x: x * (abs(x) > 0.5), lambda x: abs(x) > 0.5),
    "softshrink": (lambda x: x - np.clip(x, -0.5, 0.5), lambda x: abs(x) > 0.5),
    "elu": exponential(1, 1),
    "celu": exponential(1, 1),
    "selu": exponential(SELU_SCALE, SELU_ALPHA),
    "sigmoid": (expit, bell),
    "logsigmoid": (lambda x: -softplus(-x), lambda x: expit(-x)),
    "tanh": (np.tanh, lambda x: 4 * bell(2 * x)),
    "tanhshrink": (tanhshrink, lambda x: np.tanh(x) ** 2),
    "softcap": (lambda x: 50 * np.tanh(x / 50), lambda x: 4 * bell(x / 25)),
    "log_ndtr": (log_ndtr, lambda x: GELU_SCALE / 2 / erfcx(np.maximum(-x / np.sqrt(2), -26))),
    "softsign": (lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2),
    "softplus": (softplus, expit),
    "squareplus": (squareplus, lambda x: squareplus(x) / np.sqrt(x * x + 4)),
    "gelu": (lambda x: x * ndtr(x), lambda x: ndtr(x) + x * exp(-x * x / 2) * GELU_SCALE / 4),
    "gelu_tanh": gated(
        lambda x: GELU_SCALE * x * (1 + 0.044715 * x * x),
        lambda x: GELU_SCALE * (1 + 3 * 0.044715 * x * x),
    ),
    "gelu_sigmoid": gated(lambda x: 1.702 * x, lambda x: 1.702),
    "silu": gated(lambda x: x, lambda x: 1),
    "mish": (
        lambda x: x * np.tanh(softplus(x)),
        lambda x: np.tanh(inner := softplus(x)) + 4 * x * expit(x) * bell(2 * inner),
    ),
    "squared_relu": (lambda x: np.maximum(x, 0) ** 2, lambda x: 2 * np.maximum(x, 0)),
    "sparse_plus": (
        lambda x: np.where(x >= 1, x, np.maximum(x + 1, 0) ** 2 / 4),
        lambda x: np.clip((x + 1) / 2, 0, 1),
    ),
    "sparse_sigmoid": (lambda x: np.clip((x + 1) / 2, 0, 1), lambda x: (abs(x) < 1) / 2),
    "logit": (
        lambda x: np.where(
            abs(x - 0.5) > 0.25, log(x / (1 - x)), 2 * np.arctanh(2 * x.clip(0.25, 0.75) - 1)
        ),
        lambda x: over(1, x * (1 - x)),
    ),
    "log_softplus": (
        lambda x: np.where(x < -50, x, np.log(softplus(x))),
        lambda x: np.where(x < -50, 1, expit(x) / softplus(x)),
    ),
    "softplus_inverse": (lambda x: x + log1mexp(x), lambda x: over(1, -expm1(-x))),
    "log1mexp": (log1mexp, lambda x: over(1, expm1(x))),
}


@np.errstate(all="ignore")
def approximate_results(label, is_slope, x):
    """In the form of `ulps.exact_results`."""
    results = FORMULAS[label][is_slope](x.astype(np.float64)).astype(np.float64)
    head, exponent = np.frexp(results)
    return head, np.zeros_like(head), exponent
