"""The rules of elementwise NumPy operations, and of matrix products."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from numbact.autograd.derivatives import DERIVATIVES, Mask, where_gradient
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
from numbact.autograd.types import Value
from numbact.core.dtypes import Array


def _register_ufunc(ufunc: np.ufunc) -> None:
    rule = each(*DERIVATIVES[ufunc])
    implements(ufunc)(lambda *operands: apply(ufunc, rule, *map(as_operand, operands)))


def _register_nondifferentiable(function: Callable[..., object]) -> None:
    def call_on_plain(*values: object, **options: object) -> object:
        return function(*map(plain, values), **{key: plain(options[key]) for key in options})

    implements(function)(call_on_plain)


for _ufunc in DERIVATIVES:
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
    rule = linear(partial(where_gradient, mask))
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
