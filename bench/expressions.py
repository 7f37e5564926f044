"""Expressions that people write, each once for numbact, PyTorch and JAX, and as text for numexpr.

`m` has the library's functions. Each takes the best one that the library has for a step.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple


class Expression(NamedTuple):
    function: Callable[..., Any]
    # A letter for each argument: a full array, one value for each column, labels, or weights.
    # Capitals get a gradient.
    arguments: str
    numexpr: tuple[str, ...] = ()  # assignments, of which the last is the result


def library(activations: Any, log: Callable[[Any], Any]) -> SimpleNamespace:
    """`m`, for a module that has PyTorch's names."""
    names = "gelu", "sigmoid", "tanh", "softplus", "logsigmoid", "softshrink"
    return SimpleNamespace(log=log, **{name: getattr(activations, name) for name in names})


def bias_gelu(m, x, b):
    return m.gelu(x + b)


def lstm_cell(m, i, f, g, o, c):
    c = m.sigmoid(f) * c + m.sigmoid(i) * m.tanh(g)
    return m.sigmoid(o) * m.tanh(c), c


def swish_affine(m, x, beta, w, b):
    return x * m.sigmoid(beta * x) * w + b


def logistic_loss(m, z, y, w):
    return (w * (m.softplus(z) - y * z)).mean()


def gaussian_likelihood(m, mean, raw, y):
    scale = m.softplus(raw)
    return (0.5 * ((y - mean) / scale) ** 2 + m.log(scale)).mean()


def focal_loss(m, z, y):
    margin = (2 * y - 1) * z
    return -(m.sigmoid(-margin) ** 2 * m.logsigmoid(margin)).mean()


def proximal_step(m, x, g):
    return m.softshrink(x - 0.1 * g, 0.05)


def _sigmoid(x: str) -> str:
    return f"(1 / (1 + exp(-({x}))))"


EXPRESSIONS = {
    "bias and gelu": Expression(bias_gelu, "AC"),  # numexpr has no erf
    "LSTM cell": Expression(
        lstm_cell,
        "AAAAA",
        (f"c = {_sigmoid('f')} * c + {_sigmoid('i')} * tanh(g)", f"h = {_sigmoid('o')} * tanh(c)"),
    ),
    "swish and affine": Expression(swish_affine, "ACCC", ("y = x / (1 + exp(-beta * x)) * w + b",)),
    "logistic loss": Expression(logistic_loss, "Alw", ("mean = w * (log1p(exp(z)) - y * z)",)),
    "Gaussian likelihood": Expression(
        gaussian_likelihood,
        "AAa",
        ("s = log1p(exp(raw))", "mean = ((y - mean) / s) ** 2 / 2 + log(s)"),
    ),
    "focal loss": Expression(
        focal_loss, "Al", ("e = exp((1 - 2 * y) * z)", "mean = (e / (1 + e)) ** 2 * log1p(e)")
    ),
    "proximal step": Expression(
        proximal_step,
        "AA",
        ("y = where(abs(x - g / 10) * 20 > 1, x - g / 10 - sign(x - g / 10) / 20, 0)",),
    ),
}
