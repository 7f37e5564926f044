"""Between traced code and Numba's front end, in both directions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from numbact.codegen.symbolic import (
    F32,
    I64,
    Condition,
    Real,
    Value,
    as_value,
    call_symbol,
    tracer,
    tracing,
    unified,
    unpacked,
)
from numbact.core.dtypes import DType

Function = Callable[..., Any]

# Unless it is refused here, a caller's fastmath is inherited. Debug information needs a source
# file, which generated functions lack.
JIT_OPTIONS = {"error_model": "numpy", "forceinline": True, "fastmath": False, "debug": False}


def jitable(name: str, function: Function) -> Function:
    """Let code that Numba compiles call `function`, under a name that no other function has.

    Numba derives symbols from names, so namesakes could take each other's place.
    """
    function.__name__ = function.__qualname__ = name
    register_jitable(**JIT_OPTIONS)(function)
    return function


class TracedArray(NamedTuple):
    """One of Numba's arrays."""

    address: Value
    shape: Sequence[Value]
    strides: Sequence[Value]  # in bytes
    dtype: DType


def as_intrinsic(body: Callable[..., object], result: Any, *argument_types: Any) -> Function:
    """`body` for Numba's code, which passes its arguments as one tuple.

    The types are Numba's. Numbers are converted to them, and an array becomes a `TracedArray`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[0])
        with tracing(builder, context):
            return _as_numba(
                body(*map(_as_traced, given, signature.args[0], argument_types)), result
            )

    function: Function = intrinsic(lambda _, arguments: (result(arguments), generate))
    return function


def _as_traced(value: Any, kind: Any, wanted: Any) -> Value | TracedArray:
    context, builder = tracer().context, tracer().builder
    if not isinstance(kind, types.Array):
        return Value(context.cast(builder, value, kind, wanted))
    array = context.make_array(kind)(context, builder, value)
    address, dtype = Value(builder.ptrtoint(array.data, I64)), np.dtype(str(kind.dtype))
    return TracedArray(address, unpacked(array.shape), unpacked(array.strides), dtype)


def require(condition: Condition, message: str) -> None:
    """Raise ValueError in the code that called the intrinsic, unless the condition holds."""
    own = tracer()
    with own.builder.if_then((~as_value(condition)).ir, likely=False):
        own.context.call_conv.return_user_exc(own.builder, ValueError, (message,))


def _as_numba(value: Any, kind: Any) -> Any:
    context = tracer().context
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(tracer().builder, kind, [*map(_as_numba, value, kind)])
    return as_value(value, context.get_value_type(kind)).ir


def call_user_code(function: Function, *arguments: Real) -> Value:
    """Call a function that Numba compiles. It takes a tuple of floats, and gives a number."""
    values, own = unified(*arguments), tracer()
    own.calls_user_code = True
    if own.context is None:
        return call_symbol(f"user_code_{id(function)}", values[0].type, *values)
    typing = own.context.typing_context
    real = types.float32 if values[0].type == F32 else types.float64
    given, kind = types.UniTuple(real, len(values)), typing.resolve_value_type(function)
    call = typing.resolve_function_type(kind, (given,), {})
    packed = own.context.make_tuple(own.builder, given, [each.ir for each in values])
    result = own.context.get_function(kind, call)(own.builder, [packed])
    return Value(own.context.cast(own.builder, result, call.return_type, real))
