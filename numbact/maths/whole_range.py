"""The public exponentials and logarithms, which take any number."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from numbact.codegen.bridge import JIT_OPTIONS, as_intrinsic
from numbact.maths.exponential import far_exp, far_expm1, times_square
from numbact.maths.logarithm import any_log
from numbact.maths.primitives import ONE, Value

Function = Callable[[Any], Any]


def _compiled_as(implementation: Callable[[Value], Value]) -> Callable[[Function], Function]:
    def typed(x: types.Type) -> Callable[..., object] | None:
        if not isinstance(x, types.Float | types.Integer | types.Boolean):
            return None
        real = types.float32 if x == types.float32 else types.float64
        traced = as_intrinsic(implementation, real, real)

        def call(x: float) -> object:
            return traced((x,))

        call.__name__ = call.__qualname__ = f"any{implementation.__name__}"
        return call

    def decorate(function: Function) -> Function:
        overload(function, jit_options=JIT_OPTIONS, strict=False)(typed)
        return function

    return decorate


def _exp(x: Value) -> Value:
    return times_square(*far_exp(x))


def _expm1(x: Value) -> Value:
    return times_square(*far_expm1(x))


def _log(x: Value) -> Value:
    return any_log(x, x - ONE)


def _log1p(x: Value) -> Value:
    return any_log(ONE + x, x)


@_compiled_as(_exp)
def exp(x: Any) -> Any:
    """eˣ."""
    with np.errstate(all="ignore"):
        return np.exp(x)


@_compiled_as(_expm1)
def expm1(x: Any) -> Any:
    """eˣ − 1, with all its digits near 0."""
    with np.errstate(all="ignore"):
        return np.expm1(x)


@_compiled_as(_log)
def log(x: Any) -> Any:
    """The natural logarithm: −inf at 0, and NaN below."""
    with np.errstate(all="ignore"):
        return np.log(x)


@_compiled_as(_log1p)
def log1p(x: Any) -> Any:
    """log(1 + x), with all its digits near 0."""
    with np.errstate(all="ignore"):
        return np.log1p(x)
