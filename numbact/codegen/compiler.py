"""Compile traced code for the CPU, through the cache.

A kernel's key is a hash of the IR that tracing it gives. So whatever changes its code changes the
key, and nothing else does. A user's own code is not in that IR, so its kernels are never stored.
"""

import hashlib
from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir

from numbact.codegen import internals
from numbact.codegen.bridge import as_intrinsic
from numbact.codegen.cache import current_store
from numbact.codegen.compilation import compiling
from numbact.codegen.symbolic import Integer, Real, Value, as_value, builder, tracing, type_of
from numbact.core.dtypes import DType

Body = Callable[..., Real]

_WORD = np.dtype(np.int64)

# Never emptied: these objects own the machine code.
KERNELS: dict[str, Any] = {}


def c_function(name: str, body: Callable[..., Integer]) -> int:
    """The address of `body`, compiled as a C function whose arguments and result are words."""
    dtypes = [_WORD] * len(signature(body).parameters)
    return int(_compiled(internals.cfunc, name, body, _WORD, dtypes).address)


def vectorized(name: str, body: Body, dtype: DType, operands: int) -> np.ufunc:
    """`body` as the ufunc that `@vectorize` makes of it, with one loop."""

    def inlined(*values: Value) -> Real:
        # LLVM would leave a long body as a call, and then not vectorise the loop.
        builder().function.attributes.add("alwaysinline")
        return body(*values)

    ufunc: np.ufunc = _compiled(internals.vectorize, name, inlined, dtype, [dtype] * operands).ufunc
    return ufunc


def _compiled(
    build: Callable[..., Any], name: str, body: Body, result: DType, dtypes: Sequence[DType]
) -> Any:
    # Numba needs a function whose arguments are spelled out.
    arguments = "".join(f"a{number}, " for number in range(len(dtypes)))
    source = f"lambda {arguments}: body(({arguments}))"
    with compiling():
        code, calls_user_code = traced_code(body, result, dtypes)
        key = hashlib.sha256(f"{build.__name__} {source} {code}".encode()).hexdigest()
        name = f"{name}_{key[:32]}"
        if name not in KERNELS:
            kind, *kinds = map(numba.from_dtype, (result, *dtypes))
            scope = {"__name__": __name__, "body": as_intrinsic(body, kind, *kinds)}
            function = eval(source, scope)
            function.__name__ = function.__qualname__ = name
            store = None if calls_user_code else current_store()
            KERNELS[name] = build(
                function, kind(*kinds), store and internals.CacheEntry(store, name)
            )
        return KERNELS[name]


def traced_code(
    body: Body, result: DType, dtypes: Sequence[DType], triple: str = ""
) -> tuple[str, bool]:
    """(the IR, whether it calls a user's code). By default it is for this processor."""
    module = ir.Module()
    module.triple = triple or llvmlite.binding.get_process_triple()
    function = ir.Function(module, ir.FunctionType(type_of(result), map(type_of, dtypes)), "kernel")
    with tracing(ir.IRBuilder(function.append_basic_block())) as tracer:
        tracer.builder.ret(as_value(body(*map(Value, function.args)), type_of(result)).ir)
    return str(module), tracer.calls_user_code
