"""The derivatives of NumPy's elementwise functions, for both the tape and `fuse`.

They are array code. The tape runs it on arrays, and `fuse` traces it. See `rules.each`.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from numbact.activations.hyperbolic import tanh_backward
from numbact.autograd.trace import plain
from numbact.autograd.types import Operand, Value

Mask = NDArray[np.bool]


def where_gradient(condition: Mask, g: Value, is_second_choice: int) -> Value:
    return np.where(condition, 0, g) if is_second_choice else np.where(condition, g, 0)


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


DERIVATIVES: dict[np.ufunc, tuple[Callable[..., Value | None], ...]] = {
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
