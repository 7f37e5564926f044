"""Keep subnormals whatever mode other code has left a thread in.

PyTorch on request, and any library built with -ffast-math, make a thread flush them to zero. New
threads inherit that, so results would differ between workers, and a table would keep the damage.
This is done on x86 alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbact.codegen.compiler import Kernel, jitted
from numbact.maths.primitives import primitive

# MXCSR as a process starts: round to nearest, no traps, no flushing.
IEEE_MODE = 0x1F80


@primitive
def swap_mode(_: Any, mode: Any) -> Any:
    """Set this thread's floating-point mode, and return the one it had."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        if not builder.module.triple.startswith("x86_64"):
            return values[0]
        before = cgutils.alloca_once(builder, ir.IntType(32))
        after = cgutils.alloca_once_value(builder, values[0])
        for operation, place in (("stmxcsr", before), ("ldmxcsr", after)):
            kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
            name = f"llvm.x86.sse.{operation}"
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            builder.call(function, [builder.bitcast(place, cgutils.voidptr_t)])
        return builder.load(before)

    return types.int32(types.int32), generate


@cache
def _compiled_swap() -> Kernel:
    return jitted("swap_mode", lambda mode: swap_mode(mode), types.int32(types.int32))


@contextmanager
def ieee_mode() -> Iterator[None]:
    swap = _compiled_swap()
    before = swap(IEEE_MODE)
    try:
        yield
    finally:
        swap(before)
