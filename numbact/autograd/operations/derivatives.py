"""The derivatives of NumPy's elementwise functions, for both the tape and `fuse`.

They are array code. The tape runs it on arrays, and `fuse` traces it. See `rules.each`.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from numbact.activations.hyperbolic import tanh_backward
from numbact.activations.log_probabilities import share_of_sum
from numbact.autograd.trace import plain
from numbact.autograd.types import Like, Operand, Value

Mask = NDArray[np.bool]


def where_gradient(condition: Mask, g: Value, is_second_choice: int) -> Value:
    return np.where(condition, 0, g) if is_second_choice else np.where(condition, g, 0)


def _power_base_gradient(g: Value, a: Value, b: Operand) -> Value | None:
    # a⁰ is constant, even at 0, where b·aᵇ⁻¹ would be 0·inf.
    if isinstance(b, int | float):
        return None if b == 0 else g * (b * a ** (b - 1))
    exponent: Value = np.where((b == 0) & (a == 0), 1, b - 1.0)
    return g * (b * a**exponent)


def nan_where(is_nan: Mask, g: Value) -> Value:
    """g, with NaN where a maximum or minimum is NaN and its gradient is not 0."""
    return g * np.where(is_nan & (g != 0), np.nan, 1).astype(g.dtype)


def _extremum_gradient(g: Value, is_selected: Mask, is_rejected: Mask, is_tied: Mask) -> Value:
    """The gradient of one operand of a maximum or minimum. A tie gives it half."""
    g = nan_where(~(is_selected | is_rejected | is_tied), g)
    return np.where(is_rejected, 0, np.where(is_tied, g / 2, g))


def _skipping_nan(g: Like, is_selected: Like, own: Like, other: Like) -> Like:
    """The gradient of one operand of `fmax` or `fmin`."""
    is_taken = is_selected | (other != other)
    return np.where(is_taken, nan_where(own != own, g), np.where(own == other, g / 2, 0))


def unchanged(g: Value) -> Value:
    return g


def _none(g: Value) -> None:
    return None


_LOG_2, _LOG_10, _DEGREE = math.log(2), math.log(10), math.pi / 180
_POWER = _power_base_gradient, lambda g, y, a: g * y * np.log(np.where(a == 0, 1.0, a))
_REMAINDER = unchanged, lambda g, a, b, y: -g * np.rint((plain(a) - plain(y)) / plain(b))

# Their slopes are constants, so a gradient of 0 stays 0 by itself.
LINEAR = {np.add, np.subtract, np.positive, np.negative, np.conjugate}

DERIVATIVES: dict[np.ufunc, tuple[Callable[..., Value | None], ...]] = {
    np.add: (unchanged, unchanged),
    np.subtract: (unchanged, lambda g: -g),
    np.multiply: (lambda g, b: g * b, lambda g, a: g * a),
    np.divide: (lambda g, b: g / b, lambda g, y, b: -(g / b) * y),
    np.power: _POWER,
    np.float_power: _POWER,
    np.maximum: (
        lambda g, a, b: _extremum_gradient(g, a > b, a < b, a == b),
        lambda g, a, b: _extremum_gradient(g, b > a, b < a, a == b),
    ),
    np.minimum: (
        lambda g, a, b: _extremum_gradient(g, a < b, a > b, a == b),
        lambda g, a, b: _extremum_gradient(g, b < a, b > a, a == b),
    ),
    np.positive: (unchanged,),
    np.negative: (lambda g: -g,),
    np.absolute: (lambda g, x: g * np.sign(plain(x)),),
    np.exp: (lambda g, y: g * y,),
    np.expm1: (lambda g, x: g * np.exp(x),),
    np.log: (lambda g, x: g / x,),
    np.log1p: (lambda g, x: g / (1 + x),),
    np.sqrt: (lambda g, y: g / (2 * y),),
    np.square: (lambda g, x: g * (2 * x),),
    np.sin: (lambda g, x: g * np.cos(x),),
    np.cos: (lambda g, x: -g * np.sin(x),),
    np.tanh: (lambda g, x: tanh_backward(g, x),),
    np.tan: (lambda g, y: g * (1 + y * y),),
    np.arcsin: (lambda g, x: g / np.sqrt((1 - x) * (1 + x)),),
    np.arccos: (lambda g, x: -g / np.sqrt((1 - x) * (1 + x)),),
    np.arctan: (lambda g, x: g / (1 + x * x),),
    np.arctan2: (
        lambda g, a, b: g * (b / (size := np.hypot(a, b)) / size),
        lambda g, a, b: -g * (a / (size := np.hypot(a, b)) / size),
    ),
    np.sinh: (lambda g, x: g * np.cosh(x),),
    np.cosh: (lambda g, x: g * np.sinh(x),),
    np.arcsinh: (lambda g, x: g / np.hypot(x, 1),),
    np.arccosh: (lambda g, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),),
    np.arctanh: (lambda g, x: g / ((1 - x) * (1 + x)),),
    np.exp2: (lambda g, y: g * (y * _LOG_2),),
    np.log2: (lambda g, x: g / _LOG_2 / x,),
    np.log10: (lambda g, x: g / _LOG_10 / x,),
    np.cbrt: (lambda g, y: g / (3 * y * y),),
    np.reciprocal: (lambda g, y: -(g * y) * y,),
    np.hypot: (
        lambda g, a, y: g * (a / np.where(y == 0, np.inf, y)),
        lambda g, b, y: g * (b / np.where(y == 0, np.inf, y)),
    ),
    np.logaddexp: (
        lambda g, a, b: g * share_of_sum(a, b),
        lambda g, a, b: g * share_of_sum(b, a),
    ),
    np.logaddexp2: (
        lambda g, a, b: g * share_of_sum(a, b, _LOG_2),
        lambda g, a, b: g * share_of_sum(b, a, _LOG_2),
    ),
    np.fmax: (
        lambda g, a, b: _skipping_nan(g, a > b, a, b),
        lambda g, a, b: _skipping_nan(g, b > a, b, a),
    ),
    np.fmin: (
        lambda g, a, b: _skipping_nan(g, a < b, a, b),
        lambda g, a, b: _skipping_nan(g, b < a, b, a),
    ),
    np.fabs: (lambda g, x: g * np.sign(plain(x)),),
    np.copysign: (lambda g, a, y: g * (np.sign(plain(a)) * np.sign(plain(y))), _none),
    np.remainder: _REMAINDER,
    np.fmod: _REMAINDER,
    np.heaviside: (_none, lambda g, a: np.where(a == 0, g, 0)),
    np.ldexp: (lambda g, b: g * np.exp2(b), _none),
    np.nextafter: (unchanged, _none),
    np.conjugate: (unchanged,),
    **dict.fromkeys([np.deg2rad, np.radians], (lambda g: g * _DEGREE,)),
    **dict.fromkeys([np.rad2deg, np.degrees], (lambda g: g / _DEGREE,)),
}
