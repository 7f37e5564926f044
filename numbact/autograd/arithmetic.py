"""The rules of elementwise NumPy operations, and of matrix products."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numbact.activations.hyperbolic import tanh_backward
from numbact.autograd.rules import (
    as_array,
    as_operand,
    cast,
    each,
    frozen,
    is_16_bit,
    linear,
    refuse,
    widened,
)
from numbact.autograd.trace import apply, implements, plain, snapshot
from numbact.autograd.types import Operand, Value
from numbact.core.dtypes import Array

Mask = NDArray[np.bool]


def _power_base_gradient(g: Value, a: Value, b: Operand) -> Value | None:
    # a⁰ is constant, even at 0, where b·aᵇ⁻¹ would be 0·inf.
    if isinstance(b, int | float):
        return None if b == 0 else g * (b * a ** (b - 1))
    exponent: Value = np.where((b == 0) & (a == 0), 1, b - 1.0)
    return g * (b * a**exponent)


def _times_exp(g: Value, exp_x: Value) -> Value:
    # Where exp(x) has overflowed but its gradient is 0, as in 1/(1 + exp(−x)), return 0 and not
    # 0·inf, which is NaN.
    return g * np.where((g == 0) & np.isinf(exp_x), 0, exp_x)


def nan_where(is_nan: Mask, g: Value) -> Value:
    """g, with NaN where a maximum or minimum is NaN and its gradient is not 0."""
    return g * np.where(is_nan & (g != 0), np.nan, 1).astype(g.dtype)


def _extremum_gradient(g: Value, is_selected: Mask, is_rejected: Mask, is_tied: Mask) -> Value:
    """The gradient of one operand of a maximum or minimum. A tie gives it half."""
    g = nan_where(~(is_selected | is_rejected | is_tied), g)
    return np.where(is_rejected, 0, np.where(is_tied, g / 2, g))


_RULES: dict[np.ufunc, tuple[Callable[..., Value | None], ...]] = {
    np.add: (lambda g: g, lambda g: g),
    np.subtract: (lambda g: g, lambda g: -g),
    np.multiply: (lambda g, b: g * b, lambda g, a: g * a),
    np.divide: (lambda g, b: g / b, lambda g, y, b: -(g / b) * y),
    np.power: (_power_base_gradient, lambda g, y, a: g * y * np.log(np.where(a == 0, 1.0, a))),
    np.maximum: (
        lambda g, a, b: _extremum_gradient(g, a > b, a < b, a == b),
        lambda g, a, b: _extremum_gradient(g, b > a, b < a, a == b),
    ),
    np.minimum: (
        lambda g, a, b: _extremum_gradient(g, a < b, a > b, a == b),
        lambda g, a, b: _extremum_gradient(g, b < a, b > a, a == b),
    ),
    np.positive: (lambda g: g,),
    np.negative: (lambda g: -g,),
    np.absolute: (lambda g, x: g * np.sign(plain(x)),),
    np.exp: (lambda g, y: _times_exp(g, y),),
    np.expm1: (lambda g, x: _times_exp(g, np.exp(x)),),
    np.log: (lambda g, x: g / x,),
    np.log1p: (lambda g, x: g / (1 + x),),
    np.sqrt: (lambda g, y: g / (2 * y),),
    np.square: (lambda g, x: g * (2 * x),),
    np.sin: (lambda g, x: g * np.cos(x),),
    np.cos: (lambda g, x: -g * np.sin(x),),
    np.tanh: (lambda g, x: tanh_backward(g, x),),
}


def _register_ufunc(ufunc: np.ufunc) -> None:
    rule = each(*_RULES[ufunc])
    implements(ufunc)(lambda *operands: apply(ufunc, rule, *map(as_operand, operands)))


def _register_nondifferentiable(function: Callable[..., object]) -> None:
    def call_on_plain(*values: object, **options: object) -> object:
        return function(*map(plain, values), **{key: plain(options[key]) for key in options})

    implements(function)(call_on_plain)


for _ufunc in _RULES:
    _register_ufunc(_ufunc)

# These only inspect a value. Their results are not differentiable, so they run on plain arrays.
for _function in (
    *(np.less, np.less_equal, np.equal, np.greater, np.greater_equal, np.not_equal),
    *(np.isnan, np.isinf, np.isfinite, np.argmax, np.argmin),
    *(np.shape, np.ndim, np.size, np.zeros_like, np.ones_like),
):
    _register_nondifferentiable(_function)


@implements(np.where)
def where(condition: ArrayLike, *choices: ArrayLike) -> Value:
    mask: Mask = frozen(plain(condition))
    rule = linear(lambda g, n: np.where(mask, 0, g) if n else np.where(mask, g, 0))
    return apply(lambda *arrays: np.where(mask, *arrays), rule, *map(as_operand, choices))


def _matrix_product(a: Array, b: Array) -> Value:
    product: Value = np.matmul(widened(a), widened(b))
    if is_16_bit(a) or is_16_bit(b):
        product = cast(product, np.multiply.resolve_dtypes((a.dtype, b.dtype, None))[-1])
    return product


_MATRIX_PRODUCT = each(lambda g, b: g @ b.swapaxes(-1, -2), lambda g, a: a.swapaxes(-1, -2) @ g)


@implements(np.matmul)
def matmul(a: Value, b: Value) -> Value:
    a, b = as_array(a), as_array(b)
    if b.ndim == 1:
        column = matmul(a, b[:, None])
        # NumPy's result is not a view.
        return snapshot(column[0] if a.ndim == 1 else column[..., 0])
    if a.ndim == 1:
        return snapshot(matmul(a[None], b)[..., 0, :])
    return apply(_matrix_product, _MATRIX_PRODUCT, a, b)


@implements(np.dot)
def dot(a: Value, b: Value, out: object = None) -> Value:
    refuse("dot", out=out)
    a, b = as_array(a), as_array(b)
    if a.ndim == 0 or b.ndim == 0:
        product: Value = a * b
        return product.copy("C" if a.ndim + b.ndim == 2 else "K")  # the layout of NumPy's result
    if b.ndim <= 2:
        return matmul(a, b)
    *stack, inner, columns = b.shape
    matrix = b.transpose(-2, *range(len(stack)), -1).reshape(inner, math.prod(stack) * columns)
    return matmul(a, matrix).reshape(*a.shape[:-1], *stack, columns)
