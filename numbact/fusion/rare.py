"""Scalar code for the rarer ufuncs, which take floats alone. Many call the C library."""

import math
from collections.abc import Callable, Hashable

import numpy as np

from numbact.codegen.symbolic import F64, I32, Value, call_symbol, is_device_code, select, tracer
from numbact.maths import elementary
from numbact.maths.power import power
from numbact.maths.primitives import at_least, at_most, mul, nearest_integer, with_sign_of

Scalar = Callable[..., Value]


def _library(name: str, *arguments: Value) -> Value:
    tracer().calls_library = True
    return call_symbol("__nv_" * is_device_code() + name, arguments[0].type, *arguments)


def _in_float64(name: str) -> Scalar:
    return lambda *values: _library(name, *(each.to(F64) for each in values))


def _floor(x: Value) -> Value:
    nearest = nearest_integer(x)
    return select(nearest > x, nearest - 1, nearest)


def _remainder(a: Value, b: Value) -> Value:
    rest = _in_float64("fmod")(a, b).to(a.type)
    return with_sign_of(abs(select((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)), b)


def _logaddexp(scale: float) -> Scalar:
    def compute(a: Value, b: Value) -> Value:
        distance = select(a == b, 0, abs(a - b))
        excess = elementary.log1p(elementary.exp(mul(distance, -scale)))
        return select(a > b, a, b) + excess / scale

    return compute


def _ldexp(x: Value, n: Value) -> Value:
    return _library("ldexp", x.to(F64), at_most(at_least(n, -4096), 4096).to(I32))


_NAMESAKES = np.tan, np.sinh, np.cosh, np.exp2, np.log2, np.log10, np.cbrt, np.hypot, np.fmod
_INVERSES = np.arcsin, np.arccos, np.arctan, np.arctan2, np.arcsinh, np.arccosh, np.arctanh

FUNCTIONS: dict[Hashable, Scalar] = {
    **{each: _in_float64(each.__name__) for each in (*_NAMESAKES, np.copysign)},
    **{each: _in_float64(each.__name__.replace("arc", "a")) for each in _INVERSES},
    **dict.fromkeys([np.deg2rad, np.radians], lambda x: mul(x, math.pi / 180)),
    **dict.fromkeys([np.rad2deg, np.degrees], lambda x: mul(x, 180 / math.pi)),
    np.float_power: power,
    np.reciprocal: lambda x: 1 / x,
    np.fabs: abs,
    np.conjugate: lambda x: x,
    np.fmax: lambda a, b: select((a > b) | (b != b), a, b),
    np.fmin: lambda a, b: select((a < b) | (b != b), a, b),
    np.heaviside: lambda x, at_0: select(x == 0, at_0, select(x > 0, 1, select(x < 0, 0, x))),
    np.logaddexp: _logaddexp(1),
    np.logaddexp2: _logaddexp(math.log(2)),
    np.remainder: _remainder,
    np.ldexp: _ldexp,
    np.nextafter: lambda a, b: _library("nextafter" + "f" * (a.type != F64), a, b),
    np.rint: nearest_integer,
    np.floor: _floor,
    np.ceil: lambda x: -_floor(-x),
    np.trunc: lambda x: select(x < 0, -_floor(-x), _floor(x)),
}
