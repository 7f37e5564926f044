"""Pairs of a forward and a backward: right ones as people write them, and ones with a fault."""

import math

import numpy as np
from scipy.special import erf


def own(function):
    """Keep x's dtype where SciPy or NumPy would widen it."""
    return lambda x: function(x).astype(x.dtype)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def stable_sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def cdf(x):
    return 0.5 * (1 + own(erf)(x / math.sqrt(2)))


def hardswish(x):
    return x * (np.clip(x + 3, 0, 6) / 6)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def softmax_backward(g, x):
    return softmax(x) * (g - (g * softmax(x)).sum(-1, keepdims=True))


def tanh_backward(g, x):
    return g * (1 - np.tanh(x) * np.tanh(x))


def mish_backward(g, x):
    t = np.tanh(np.log(1 + np.exp(x)))
    return g * (t + x * sigmoid(x) * (1 - t * t))


def tanh_gelu(x):
    return 0.5 * x * (1 + np.tanh(0.8 * (x + 0.045 * x * x * x)))


def tanh_gelu_backward(g, x):
    t = np.tanh(0.8 * (x + 0.045 * x * x * x))
    return g * (0.5 * (1 + t) + 0.4 * x * (1 - t * t) * (1 + 0.135 * x * x))


def spoiled(backward):
    def with_one_wrong_entry(g, x):
        dx = backward(g, x)
        dx.flat[dx.size // 3] += 0.5
        return dx

    return with_one_wrong_entry


# name: (forward, backward, the shapes of the inputs)
ONE = [(6, 7)]
RIGHT = {
    "sigmoid": (sigmoid, lambda g, x: g * sigmoid(x) * (1 - sigmoid(x)), ONE),
    "tanh": (np.tanh, tanh_backward, ONE),
    "gelu": (
        lambda x: x * cdf(x),
        lambda g, x: g * (cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)),
        ONE,
    ),
    "gelu by tanh": (tanh_gelu, tanh_gelu_backward, ONE),
    "entropy": (lambda x: -x * np.log(x), lambda g, x: -g * (np.log(x) + 1), ONE),
    "quotient": (np.divide, lambda g, a, b: (g / b, -g * a / b**2), ONE * 2),
    "loss with a constant target": (
        lambda x, t: ((x - t) ** 2).sum(1),
        lambda g, x, t: (2 * g[:, None] * (x - t), None),
        ONE * 2,
    ),
    "silu": (
        lambda x: x * sigmoid(x),
        lambda g, x: g * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
        ONE,
    ),
    "mish": (lambda x: x * np.tanh(np.log(1 + np.exp(x))), mish_backward, ONE),
    "softplus": (softplus, lambda g, x: g * stable_sigmoid(x), ONE),
    "naive softplus": (lambda x: np.log(1 + np.exp(x)), lambda g, x: g * sigmoid(x), ONE),
    "relu": (lambda x: np.where(x > 0, x, 0), lambda g, x: g * (x > 0), ONE),
    "relu, slope 1 at 0": (lambda x: np.maximum(x, 0), lambda g, x: g * (x >= 0), ONE),
    "elu": (
        lambda x: np.where(x > 0, x, np.exp(x) - 1),
        lambda g, x: g * np.where(x > 0, 1, (np.exp(x) - 1) + 1),
        ONE,
    ),
    "hardswish": (
        hardswish,
        lambda g, x: g * np.where(x < -3, 0, np.where(x <= 3, x / 3 + 0.5, 1)),
        ONE,
    ),
    "hardsigmoid": (
        lambda x: np.clip(x + 3, 0, 6) / 6,
        lambda g, x: g * ((x + 3 > 0) & (x + 3 < 6)) / 6,
        ONE,
    ),
    "hardshrink": (lambda x: x * (abs(x) > 0.37), lambda g, x: g * (abs(x) > 0.37), ONE),
    "floor": (np.floor, lambda g, x: g * 0, ONE),
    "log": (np.log, lambda g, x: g / x, ONE),
    "sqrt": (np.sqrt, lambda g, x: g / (2 * np.sqrt(x)), ONE),
    "exp": (np.exp, lambda g, x: g * np.exp(x), ONE),
    "reciprocal": (lambda x: 1 / x, lambda g, x: -g / x / x, ONE),
    "sin": (np.sin, lambda g, x: g * np.cos(x), ONE),
    "fast sine": (lambda x: np.sin(50 * x), lambda g, x: g * 50 * np.cos(50 * x), ONE),
    "bell": (lambda x: np.exp(-x * x), lambda g, x: g * -2 * x * np.exp(-x * x), ONE),
    "versine": (lambda x: 1 - np.cos(x), lambda g, x: g * np.sin(x), ONE),
    "cube": (lambda x: x * x * x, lambda g, x: g * 3 * x * x, ONE),
    "arcsin": (np.arcsin, lambda g, x: g / np.sqrt(1 - x * x), ONE),
    "tanhshrink": (lambda x: x - np.tanh(x), lambda g, x: g - tanh_backward(g, x), ONE),
    "softsign": (lambda x: x / (1 + abs(x)), lambda g, x: g / (1 + abs(x)) ** 2, ONE),
    "softmax": (softmax, softmax_backward, ONE),
    "sum of softmax": (
        lambda x: softmax(x).sum(-1),
        lambda g, x: softmax_backward(g[:, None], x),
        ONE,
    ),
    "cumsum": (lambda x: x.cumsum(1), lambda g, x: g[:, ::-1].cumsum(1)[:, ::-1], ONE),
    "product": (np.multiply, lambda g, a, b: (g * b, (g * a).sum(0)), [(6, 7), (7,)]),
    "layer": (
        lambda x, w: np.maximum(x @ w, 0),
        lambda g, x, w: ((g * (x @ w > 0)) @ w.T, x.T @ (g * (x @ w > 0))),
        [(6, 7), (7, 3)],
    ),
}

WRONG = {
    "scaled by 20%": (np.tanh, lambda g, x: 1.2 * tanh_backward(g, x), ONE),
    "sign flipped": (np.tanh, lambda g, x: -tanh_backward(g, x), ONE),
    "grad ignored": (np.tanh, lambda g, x: tanh_backward(1, x), ONE),
    "grad squared": (np.tanh, lambda g, x: tanh_backward(g * g, x), ONE),
    "grad made absolute": (np.tanh, lambda g, x: tanh_backward(abs(g), x), ONE),
    "grad of a loss made absolute": (lambda x: (x * x).sum(), lambda g, x: 2 * abs(g) * x, ONE),
    "zeroed tail": (softplus, lambda g, x: g * np.where(x < -9, 0, stable_sigmoid(x)), ONE),
    "infinite in places": (
        lambda x: (x * x).sum(1),
        lambda g, x: np.where(x > 1, np.inf, 2 * g[:, None] * x),
        ONE,
    ),
    "second gradient left out": (np.multiply, lambda g, a, b: g * b, ONE * 2),
    "NaN in the tail": (softplus, lambda g, x: g * np.exp(x) / (1 + np.exp(x)), ONE),
    "NaN at a kink": (abs, lambda g, x: g * (x / abs(x)), ONE),
    "outside a kink's interval": (abs, lambda g, x: g * np.where(x == 0, 2, np.sign(x)), ONE),
    "kink misplaced": (lambda x: np.clip(x, 0, 6), lambda g, x: g * ((x > 0) & (x < 6.5)), ONE),
    "missing term": (lambda x: x * sigmoid(x), lambda g, x: g * sigmoid(x), ONE),
    "one wrong entry": (np.tanh, spoiled(tanh_backward), ONE),
    "one wrong entry of a row function": (softmax, spoiled(softmax_backward), ONE),
    "diagonal only": (softmax, lambda g, x: g * softmax(x) * (1 - softmax(x)), ONE),
    "broadcast not summed": (np.multiply, lambda g, a, b: (g * b, g * a), [(6, 7), (7,)]),
    "broadcast averaged": (np.multiply, lambda g, a, b: (g * b, (g * a).mean(0)), [(6, 7), (7,)]),
    "not transposed": (np.matmul, lambda g, a, b: (g @ b, a.T @ g), [(4, 4), (4, 4)]),
}


def widened(function):
    """As a kernel that computes in float32 or better, and stores in its inputs' dtype."""

    def kernel(*arrays):
        dtype = arrays[-1].dtype
        results = function(*(each.astype(np.promote_types(dtype, np.float32)) for each in arrays))
        if isinstance(results, tuple):
            return tuple(np.asarray(each).astype(dtype) for each in results)
        return np.asarray(results).astype(dtype)

    return kernel


def scattered(g, x, places):
    dx = np.zeros_like(x)
    np.put_along_axis(dx, places, g, -1)
    return dx


def standardised(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def standardised_backward(g, x):
    z = standardised(x)
    centred = g - g.mean(-1, keepdims=True) - z * (g * z).mean(-1, keepdims=True)
    return centred / x.std(-1, keepdims=True)


def log_softmax(x):
    return np.log(softmax(x))


def attention_backward(g, q, k):
    scores = softmax_backward(g, q @ k.T / 4) / 4
    return scores @ k, scores.T @ q


# Right pairs that are not elementwise, as a library's kernels would compute them.
OPERATORS = {
    name: (widened(forward), widened(backward), shapes)
    for name, (forward, backward, shapes) in {
        "sum": (np.sum, lambda g, x: np.full_like(x, g), ONE),
        "mean of squares": (lambda x: np.mean(x * x), lambda g, x: g * 2 * x / x.size, ONE),
        "norm": (np.linalg.norm, lambda g, x: g * x / np.linalg.norm(x), ONE),
        "variance": (
            lambda x: x.var(1),
            lambda g, x: g[:, None] * 2 * (x - x.mean(1, keepdims=True)) / x.shape[1],
            ONE,
        ),
        "product of rows": (
            lambda x: x.prod(1),
            lambda g, x: (g * x.prod(1))[:, None] / x,
            [(6, 3)],
        ),
        "maximum of rows": (
            lambda x: x.max(1, keepdims=True),
            lambda g, x: scattered(g, x, x.argmax(1, keepdims=True)),
            ONE,
        ),
        "sort": (np.sort, lambda g, x: scattered(g, x, x.argsort(kind="stable")), [(2, 32)]),
        "transpose": (np.transpose, lambda g, x: g.T, ONE),
        "differences": (np.diff, lambda g, x: -np.diff(g, prepend=0, append=0), ONE),
        "convolution": (
            np.convolve,
            lambda g, x, k: (np.correlate(g, k), np.correlate(g, x)),
            [(30,), (5,)],
        ),
        "matmul": (np.matmul, lambda g, a, b: (g @ b.T, a.T @ g), [(6, 40), (40, 5)]),
        "log_softmax": (log_softmax, lambda g, x: g - softmax(x) * g.sum(-1, keepdims=True), ONE),
        "logsumexp": (
            lambda x: np.log(np.exp(x).sum(1)),
            lambda g, x: g[:, None] * softmax(x),
            ONE,
        ),
        "cross entropy": (
            lambda x: -log_softmax(x).diagonal().mean(),
            lambda g, x: g * (softmax(x) - np.eye(*x.shape)) / len(x),
            ONE,
        ),
        "layer norm": (standardised, standardised_backward, ONE),
        "attention": (lambda q, k: softmax(q @ k.T / 4), attention_backward, [(5, 4), (6, 4)]),
    }.items()
}


def inputs_for(shapes, seed):
    rng = np.random.default_rng(seed)
    return tuple(2 * rng.standard_normal(shape) for shape in shapes)
