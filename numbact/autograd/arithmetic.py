"""The rules of elementwise NumPy operations, and of matrix products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbact.activations.hyperbolic import tanh_backward
from numbact.autograd.rules import as_array, as_operand, cast, each, is_16_bit, refuse, widened
from numbact.autograd.trace import apply, implements, plain


def _power_by_base(g: Any, y: Any, x: Any, p: Any) -> Any:
    # x⁰ is constant, even at 0, where p·xᵖ⁻¹ would be 0·inf.
    if isinstance(p, int | float):
        return None if p == 0 else g * (p * x ** (p - 1))
    return g * (p * x ** np.where((p == 0) & (x == 0), 1, p - 1.0))


def _times_growth(g: Any, growth: Any) -> Any:
    # An exponential that overflowed where nothing depends on it, as in 1/(1 + exp(−x)), is no NaN.
    return g * np.where((g == 0) & np.isinf(growth), 0, growth)


def _share(g: Any, is_beaten: Any, is_tied: Any) -> Any:
    return np.where(is_beaten, 0, np.where(is_tied, g / 2, g))


_RULES: dict[np.ufunc, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    np.subtract: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    np.multiply: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    np.divide: (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    np.power: (_power_by_base, lambda g, y, x, p: g * y * np.log(np.where(x == 0, 1.0, x))),
    np.maximum: (
        lambda g, y, a, b: _share(g, a < b, a == b),
        lambda g, y, a, b: _share(g, b < a, a == b),
    ),
    np.minimum: (
        lambda g, y, a, b: _share(g, a > b, a == b),
        lambda g, y, a, b: _share(g, b > a, a == b),
    ),
    np.positive: (lambda g, y, x: g,),
    np.negative: (lambda g, y, x: -g,),
    np.absolute: (lambda g, y, x: g * np.sign(plain(x)),),
    np.exp: (lambda g, y, x: _times_growth(g, y),),
    np.expm1: (lambda g, y, x: _times_growth(g, np.exp(x)),),
    np.log: (lambda g, y, x: g / x,),
    np.log1p: (lambda g, y, x: g / (1 + x),),
    np.sqrt: (lambda g, y, x: g / (2 * y),),
    np.square: (lambda g, y, x: g * (2 * x),),
    np.sin: (lambda g, y, x: g * np.cos(x),),
    np.cos: (lambda g, y, x: -g * np.sin(x),),
    np.tanh: (lambda g, y, x: tanh_backward(g, x),),
}


def _teach(ufunc: np.ufunc) -> None:
    pullback = each(*_RULES[ufunc])
    implements(ufunc)(lambda *operands: apply(ufunc, pullback, *map(as_operand, operands)))


def _let_look(function: Callable[..., Any]) -> None:
    def look(*values: Any, **options: Any) -> Any:
        return function(*map(plain, values), **{key: plain(options[key]) for key in options})

    implements(function)(look)


for _ufunc in _RULES:
    _teach(_ufunc)

# These only look at a value. Their results have no gradient to lose.
for _function in (
    *(np.less, np.less_equal, np.equal, np.greater, np.greater_equal, np.not_equal),
    *(np.isnan, np.isinf, np.isfinite, np.argmax, np.argmin),
    *(np.shape, np.ndim, np.size, np.zeros_like, np.ones_like),
):
    _let_look(_function)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    condition = as_array(plain(condition))
    pullback = each(
        lambda g, *_: np.where(condition, g, 0), lambda g, *_: np.where(condition, 0, g)
    )
    return apply(lambda *arrays: np.where(condition, *arrays), pullback, *map(as_operand, choices))


def _matrix_product(a: Any, b: Any) -> Any:
    product = np.matmul(widened(a), widened(b))
    if not is_16_bit(a) and not is_16_bit(b):
        return product
    return cast(product, np.multiply.resolve_dtypes((a.dtype, b.dtype, None))[-1])


_MATRIX_PRODUCT = each(
    lambda g, y, a, b: g @ b.swapaxes(-1, -2), lambda g, y, a, b: a.swapaxes(-1, -2) @ g
)


@implements(np.matmul)
def matmul(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    return apply(_matrix_product, _MATRIX_PRODUCT, a, b)


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    refuse("dot", out=out)
    a, b = as_array(a), as_array(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    *stack, inner, columns = b.shape
    matrix = b.transpose(-2, *range(len(stack)), -1).reshape(inner, math.prod(stack) * columns)
    return matmul(a, matrix).reshape(*a.shape[:-1], *stack, columns)
