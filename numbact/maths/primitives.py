"""The few operations that all scalar code is made of. Each lowers to plain LLVM instructions.

Three rules keep one source right for every precision and target:

- A Python float would turn float32 arithmetic into float64. Use the float32 numbers below,
  which widen exactly, or `constant`.
- Write `mul(a, b)`, never `a * b`: a GPU compiler fuses the latter into a following sum.
- Choose with `select` and combine conditions with `&` and `|`: a branch stops vectorisation.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Unless it is refused here, a caller's fastmath is inherited. Debug information needs a source
# file, which generated functions lack.
JIT_OPTIONS = {"error_model": "numpy", "forceinline": True, "fastmath": False, "debug": False}


def exact(value: float) -> float:
    """A number that float32 holds exactly, and that therefore serves both precisions."""
    return cast(float, np.float32(value))


ZERO, HALF, ONE, TWO, THREE, FOUR, SIX = map(exact, (0, 0.5, 1, 2, 3, 4, 6))
INFINITY, NAN = exact(np.inf), exact(np.nan)


def scalar(function: Function) -> Function:
    """Let compiled code call `function`. Nothing compiles until a kernel does so."""
    register_jitable(**JIT_OPTIONS)(function)
    return function


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`, typed. `definition` maps argument types to (signature, generator)."""
    return cast(Callable[..., Any], intrinsic(definition))


def _real_primitive(definition: Callable[..., Any]) -> Callable[..., float]:
    return primitive(definition)


def _widest(*operands: Any) -> Any:
    return types.float64 if types.float64 in operands else types.float32


def _call(builder: Any, name: str, arguments: Sequence[Any]) -> Any:
    kind = arguments[0].type
    signature = ir.FunctionType(kind, [kind] * len(arguments))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _fma(builder: Any, *arguments: Any) -> Any:
    # Not llvm.fmuladd: unfused, it would make every exact residual silently 0.
    return _call(builder, f"llvm.fma.{arguments[0].type.intrinsic_name}", arguments)


@_real_primitive
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    real = _widest(a, b, c)
    return real(real, real, real), lambda _, builder, __, values: _fma(builder, *values)


@_real_primitive
def mul(_: Any, a: Any, b: Any) -> Any:
    """a·b, never fused with a sum."""
    real = _widest(a, b)

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        if builder.module.triple.startswith("nvptx"):
            suffix = "f" if real == types.float32 else "d"
            return _call(builder, f"llvm.nvvm.mul.rn.{suffix}", values)
        return builder.fmul(*values)

    return real(real, real), generate


@_real_primitive
def select(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """One of two values, both already computed."""
    real = _widest(if_true, if_false)
    return real(types.boolean, real, real), lambda _, builder, __, values: builder.select(*values)


@_real_primitive
def sqrt(_: Any, x: Any) -> Any:
    """The square root. `math.sqrt` would be a library call, one element at a time."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return _call(builder, f"llvm.sqrt.{values[0].type.intrinsic_name}", values)

    return x(x), generate


def _bounded(comparison: str, x: Any, bound: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *values), values[1], values[0])

    real = _widest(x, bound)
    return real(real, real), generate


@_real_primitive
def at_least(_: Any, x: Any, bound: Any) -> Any:
    """max(x, bound), but a NaN in x stays."""
    return _bounded("<", x, bound)


@_real_primitive
def at_most(_: Any, x: Any, bound: Any) -> Any:
    """min(x, bound), but a NaN in x stays."""
    return _bounded(">", x, bound)


def _member_for(real: Any, builder: Any, pair: Any) -> Any:
    return builder.extract_value(pair, int(real == types.float64))


@_real_primitive
def constant(_: Any, like: Any, value: Any) -> Any:
    """`value` in the type of `like`. A pair holds one value for float32 and one for float64."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        is_pair = isinstance(value, types.BaseTuple)
        chosen = _member_for(like, builder, values[1]) if is_pair else values[1]
        return context.cast(builder, chosen, types.float64, like)

    return like(like, value), generate


@_real_primitive
def polynomial(_: Any, x: Any, pair: Any) -> Any:
    """Horner's rule, unrolled, on the member of a pair of coefficient tuples that suits x."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        *lower, total = (
            context.cast(builder, coefficient, types.float64, x)
            for coefficient in cgutils.unpack_tuple(builder, _member_for(x, builder, values[1]))
        )
        for coefficient in reversed(lower):
            total = _fma(builder, total, values[0], coefficient)
        return total

    return x(x, pair), generate


@_real_primitive
def low_bits_as_exponent(_: Any, x: Any) -> Any:
    """The power of two whose exponent field is the lowest bits of x."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(x.bitwidth))
        shifted = builder.shl(bits, bits.type(int(np.finfo(x.name).nmant)))
        return builder.bitcast(shifted, values[0].type)

    return x(x), generate


@primitive
def split_binade(_: Any, x: Any) -> Any:
    """(m, e) with x = m·2ᵉ and ¾ ≤ m < 1½, for a positive normal x."""
    info, word = np.finfo(x.name), ir.IntType(x.bitwidth)

    def bits_of(value: float) -> int:
        return int(np.array(value, x.name).view(f"i{x.bitwidth // 8}"))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        real, fraction_bits = values[0].type, int(info.nmant)
        moved = builder.add(builder.bitcast(values[0], word), word(bits_of(1) - bits_of(0.75)))
        fraction = builder.and_(moved, word((1 << fraction_bits) - 1))
        m = builder.bitcast(builder.add(fraction, word(bits_of(0.75))), real)
        # AVX2 cannot convert 64-bit integers, so the exponent becomes the low bits of a float.
        biased, carrier = builder.lshr(moved, word(fraction_bits)), 2.0**fraction_bits
        carried = builder.bitcast(builder.or_(biased, word(bits_of(carrier))), real)
        e = builder.fsub(carried, real(carrier + info.maxexp - 1))
        return context.make_tuple(builder, signature.return_type, [m, e])

    return types.UniTuple(x, 2)(x), generate


@_real_primitive
def larger(_: Any, a: Any, b: Any) -> Any:
    """max(a, b), but NaN if either is. LLVM can spread a running one over vector lanes."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        a, b = values
        if builder.module.triple.startswith("nvptx"):
            is_nan = builder.fcmp_unordered("uno", b, b)
            return builder.select(builder.or_(builder.fcmp_ordered(">", b, a), is_nan), b, a)
        result = _call(builder, f"llvm.maximum.{a.type.intrinsic_name}", values)
        result.fastmath.add("nsz")
        return result

    return a(a, a), generate


@scalar
def two_sum(a: float, b: float) -> tuple[float, float]:
    """(a + b, what its rounding lost), after Knuth. If the first is infinite the second is NaN."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


@scalar
def compensated(total: float, error: float) -> float:
    """The sum of what `two_sum` has gathered."""
    return select(abs(total) < INFINITY, total + error, total)


@primitive
def is_device_code(_: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, ___: Any) -> Any:
        return ir.IntType(1)(builder.module.triple.startswith("nvptx"))

    return types.boolean(), generate
