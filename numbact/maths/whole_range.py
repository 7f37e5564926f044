"""The public exponentials and logarithms, which take any number."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from numbact.maths.exponential import far_exp, far_expm1, times_square
from numbact.maths.logarithm import any_log
from numbact.maths.primitives import JIT_OPTIONS, ONE, scalar

Function = Callable[[Any], Any]


def _compiled_as(implementation: Function) -> Callable[[Function], Function]:
    def typed(x: Any) -> Any:
        if not isinstance(x, types.Float | types.Integer | types.Boolean):
            return None
        real = np.float32 if x == types.float32 else np.float64

        def call(x: Any) -> Any:
            return implementation(real(x))

        call.__name__ = call.__qualname__ = f"any{implementation.__name__}"
        return call

    def decorate(function: Function) -> Function:
        overload(function, jit_options=JIT_OPTIONS, strict=False)(typed)
        return function

    return decorate


@scalar
def _exp(x: float) -> float:
    return times_square(*far_exp(x))


@scalar
def _expm1(x: float) -> float:
    return times_square(*far_expm1(x))


@scalar
def _log(x: float) -> float:
    return any_log(x, x - ONE)


@scalar
def _log1p(x: float) -> float:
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
