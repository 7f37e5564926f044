"""The public exponentials and logarithms, which take any number."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from numbact.codegen.bridge import JIT_OPTIONS, as_intrinsic
from numbact.maths import elementary
from numbact.maths.primitives import Value

Function = Callable[[Any], Any]


def _compiled_as(implementation: Callable[[Value], Value]) -> Callable[[Function], Function]:
    def typed(x: types.Type) -> Callable[..., object] | None:
        if not isinstance(x, types.Float | types.Integer | types.Boolean):
            return None
        real = types.float32 if x == types.float32 else types.float64
        traced = as_intrinsic(implementation, real, real)

        def call(x: float) -> object:
            return traced((x,))

        call.__name__ = call.__qualname__ = f"any_{implementation.__name__}"
        return call

    def decorate(function: Function) -> Function:
        overload(function, jit_options=JIT_OPTIONS, strict=False)(typed)
        return function

    return decorate


@_compiled_as(elementary.exp)
def exp(x: Any) -> Any:
    """eˣ."""
    with np.errstate(all="ignore"):
        return np.exp(x)


@_compiled_as(elementary.expm1)
def expm1(x: Any) -> Any:
    """eˣ − 1, with all its digits near 0."""
    with np.errstate(all="ignore"):
        return np.expm1(x)


@_compiled_as(elementary.log)
def log(x: Any) -> Any:
    """The natural logarithm: −inf at 0, and NaN below."""
    with np.errstate(all="ignore"):
        return np.log(x)


@_compiled_as(elementary.log1p)
def log1p(x: Any) -> Any:
    """log(1 + x), with all its digits near 0."""
    with np.errstate(all="ignore"):
        return np.log1p(x)
