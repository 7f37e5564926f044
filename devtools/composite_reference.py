"""The losses, the norms and their kin in mpmath, from the textbook formulas.

This shares no code with numbact. A function takes matrices whose rows are the last axis. For each
result it gives (the exact values, the sizes whose ULP is the unit of their error).
"""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.prec = 300

exp, log, log1p, sqrt = (np.frompyfunc(f, 1, 1) for f in (mp.exp, mp.log, mp.log1p, mp.sqrt))


def exactly(value):
    return np.asarray(np.frompyfunc(mp.mpf, 1, 1)(np.asarray(value).astype(float)), object)


def total(terms):
    return terms.sum(-1, keepdims=True)


def mean(terms):
    return total(terms) / terms.shape[-1]


def norm(grad, x, weight, bias, eps, is_centred):
    """y, dx, dweight and dbias. A centred entry has the mean's error, so its size is 1 more."""
    deviation = x - x[:, :1] - mean(x - x[:, :1]) if is_centred else x
    rstd = 1 / sqrt(mean(deviation**2) + eps)
    normal, g = deviation * rstd, grad * weight
    size = abs(normal) + is_centred
    dx = rstd * (g - is_centred * mean(g) - normal * mean(g * normal))
    dx_size = rstd * (abs(g) + is_centred * mean(abs(g)) + size * mean(abs(g) * size))
    return [
        (normal * weight + bias, size * abs(weight) + abs(bias)),
        (dx, dx_size),
        ((grad * normal).sum(0), (abs(grad) * size).sum(0)),
        (grad.sum(0), abs(grad).sum(0)),
    ]


def _softmax(x):
    """(log_softmax, softmax, 1 − softmax)."""
    shifted = x - x.max(-1, keepdims=True)
    is_top = np.arange(x.shape[-1]) == x.argmax(-1)[:, None]
    rest = total(np.where(is_top, 0, exp(shifted)))
    p = exp(shifted) / (1 + rest)
    return shifted - log1p(rest), p, np.where(is_top, rest / (1 + rest), 1 - p)


def softmax(grad, x, temperature):
    """y and dx, then the same for log_softmax."""
    logs, p, _ = _softmax(x / temperature)
    dx, size = p * (grad - total(grad * p)), p * (abs(grad) + total(abs(grad) * p))
    return [
        (p, p),
        (dx / temperature, size / temperature),
        (logs, -logs),
        ((grad - p * total(grad)) / temperature, (abs(grad) + p * total(abs(grad))) / temperature),
    ]


def cross_entropy(grad, x, target, weight, label_smoothing):
    """The rows' losses, and dx. A class is given as probabilities. grad has a row's shape."""
    q = weight * ((1 - label_smoothing) * target + label_smoothing / x.shape[-1])
    logs, p, rest = _softmax(x)
    loss, others = -total(q * logs)[:, 0], total(q) - q
    size = p * others + q * np.where(others == 0, rest, 1)
    return [(loss, loss), (grad * (p * others - q * rest), abs(grad) * size)]


def binary_cross_entropy(grad, x, target, weight, pos_weight):
    yes, no = weight * pos_weight * target, weight * (1 - target)
    loss = yes * log1p(exp(-x)) + no * log1p(exp(x))
    up, down = no / (1 + exp(-x)), yes / (1 + exp(x))
    return [(loss, loss), (grad * (up - down), abs(grad) * (up + down))]


def sparsemax(grad, x):
    """By sorting, as Martins and Astudillo give it."""
    ordered = np.sort(x)[:, ::-1]
    thresholds = (ordered.cumsum(-1) - 1) / np.arange(1, x.shape[-1] + 1)
    y = np.maximum(x - thresholds.max(-1, keepdims=True), 0)
    g, count = grad * (y > 0), total(y > 0)
    return [(y, 1 + 0 * y), ((g - total(g) / count) * (y > 0), abs(g) + total(abs(g)) / count)]


def logaddexp(a, b):
    """The value and the two slopes."""
    value = np.maximum(a, b) + log1p(exp(-abs(a - b)))
    slopes = [1 / (1 + exp(difference)) for difference in (b - a, a - b)]
    size = np.maximum(np.maximum(abs(a), abs(b)), abs(value))
    return [(value, size), *((each, each) for each in slopes)]
