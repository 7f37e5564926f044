"""The few operations that all scalar code is made of. It is traced, so each emits LLVM IR.

Three rules keep one source right for every precision and target:

- A constant takes the type of the value that it meets. Use the exact numbers below, or `constant`.
- Write `mul(a, b)`: a GPU compiler would fuse a plain product into a following sum.
- Choose with `select` and combine conditions with `&` and `|`: a branch stops vectorisation.

Tracing raises TypeError for a product by `*`, and for a branch.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np
from llvmlite import ir

from numbact.codegen.processor import vector_bytes
from numbact.codegen.symbolic import (
    F64,
    Condition,
    Real,
    Value,
    as_value,
    builder,
    call_symbol,
    is_device_code,
    llvm_function,
    maximum,
    minimum,
    select,
    tracer,
    unified,
)

__all__ = ["Value", "select"]  # scalar code takes these from here too

Member = TypeVar("Member")


def exact(value: float) -> Value:
    """A number that float32 holds exactly, and that therefore serves both precisions.

    It is a NumPy scalar, which takes part in traced code as a Value does.
    """
    return cast(Value, np.float32(value))


ZERO, HALF, ONE, TWO, THREE, FOUR, SIX = map(exact, (0, 0.5, 1, 2, 3, 4, 6))
INFINITY, NAN = exact(np.inf), exact(np.nan)
# Far below the last place of 1, and its square is still a normal number.
NEGLIGIBLE = (2.0**-60, 2.0**-200)
_LONG_CHAIN = 9


def fma(a: Real, b: Real, c: Real) -> Value:
    """a·b + c, rounded once."""
    # Not llvm.fmuladd: unfused, it would make every exact residual silently 0.
    return llvm_function("fma", a, b, c)


def mul(a: Real, b: Real) -> Value:
    """a·b, never fused with a sum."""
    a, b = unified(a, b)
    if is_device_code():
        return call_symbol(f"llvm.nvvm.mul.rn.{_member_for(a, ('f', 'd'))}", a.type, a, b)
    return Value(builder().fmul(a.ir, b.ir))


def unless_zero(factor: Value, value: Value) -> Value:
    """factor·value, but 0 where the factor is, whatever the value."""
    return select(factor == ZERO, ZERO, mul(factor, value))


def sqrt(x: Real) -> Value:
    return llvm_function("sqrt", x)


def with_sign_of(size: Value, model: Value) -> Value:
    """For a size whose own sign bit is clear."""
    size, model = unified(size, model)
    kind = ir.IntType(size.bits)
    return (size.view(kind) | model.view(kind) & -(1 << size.bits - 1)).view(size.type)


def is_widened(x: Real) -> bool:
    """Whether x has just been made from a narrower float."""
    return isinstance(x, Value) and getattr(x.ir, "opname", None) == "fpext"


def _bounded(x: Real, bound: Real, is_beyond: Callable[[Real, Real], Condition]) -> Value:
    x = as_value(x)
    if is_widened(x) and not isinstance(bound, Value) and bound == 0:
        # Left to itself, LLVM moves this choice before the widening, and loses the sign of −0.
        return _bounded(Value(x.ir.operands[0]), bound, is_beyond).to(x.type)
    return select(is_beyond(x, bound), bound, x)


def at_least(x: Real, bound: Real) -> Value:
    """max(x, bound), but a NaN in x stays."""
    return _bounded(x, bound, operator.lt)


def at_most(x: Real, bound: Real) -> Value:
    """min(x, bound), but a NaN in x stays."""
    return _bounded(x, bound, operator.gt)


def _member_for(like: Real, pair: Sequence[Member]) -> Member:
    """A third member, if there is one, is for low precision."""
    if as_value(like).type == F64:
        return pair[1]
    return pair[2 if tracer().is_low_precision and len(pair) > 2 else 0]


def constant(like: Real, value: float | tuple[float, ...]) -> Value:
    """`value` in the type of `like`. A pair holds one value for float32 and one for float64."""
    chosen = _member_for(like, value) if isinstance(value, tuple) else value
    return as_value(chosen, as_value(like).type)


def square_floored(x: Value) -> Value:
    """x², for a result that matters only beside 1. It never underflows."""
    return fma(x, x, constant(x, NEGLIGIBLE))


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = constant(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Value, pair: Sequence[Sequence[float]], square: Value | None = None) -> Value:
    """That of the member of a pair of coefficient tuples that suits x.

    Horner's rule is a chain in which each step waits for the last. Given x², or if the chain would
    be long, the even and the odd terms make two chains.
    """
    own = _member_for(x, pair)
    if square is not None:
        return fma(_horner(square, own[1::2]), x, _horner(square, own[::2]))
    if len(own) < _LONG_CHAIN or tracer().is_low_precision:
        return _horner(x, own)
    # The last two steps decide the error, so they stay as they are.
    higher = polynomial(x, [own[2:]] * 2, square_floored(x))
    return fma(fma(higher, x, own[1]), x, own[0])


def low_bits_as_exponent(x: Real) -> Value:
    """The power of two whose exponent field is the lowest bits of x."""
    x = as_value(x)
    return (x.view(ir.IntType(x.bits)) << np.finfo(f"float{x.bits}").nmant).view(x.type)


def inverse_binade(x: Value) -> Value:
    """The normal power of two that brings a positive x nearest to between 2 and 4."""
    info = np.finfo(f"float{x.bits}")
    exponent = x.view(ir.IntType(x.bits)) >> info.nmant
    largest = 2 * info.maxexp - 2  # of a finite number's exponent field
    return (maximum(minimum(largest + 1 - exponent, largest), 1) << info.nmant).view(x.type)


def split_binade(x: Real) -> tuple[Value, Value]:
    """(m, e) with x = m·2ᵉ and ¾ ≤ m < 1½, for a positive normal x."""
    x = as_value(x)
    info = np.finfo(f"float{x.bits}")

    def bits_of(value: float) -> int:
        return int(np.array(value, info.dtype).view(f"int{info.bits}"))

    moved = x.view(ir.IntType(x.bits)) + (bits_of(1) - bits_of(0.75))
    m = ((moved & (1 << info.nmant) - 1) + bits_of(0.75)).view(x.type)
    # AVX2 cannot convert 64-bit integers, so the exponent becomes the low bits of a float.
    carrier = 2.0**info.nmant
    carried = (moved >> info.nmant | bits_of(carrier)).view(x.type)
    return m, carried - (carrier + info.maxexp - 1)


def larger(a: Value, b: Value) -> Value:
    """max(a, b), but NaN if either is. LLVM can spread a running one over vector lanes."""
    if is_device_code():
        return select((b > a) | (b != b), b, a)
    result = llvm_function("maximum", a, b)
    result.ir.fastmath.add("nsz")
    return result


def larger_number(a: Value, b: Value) -> Value:
    """max(a, b), which skips a NaN in b. Of two zeros it gives either."""
    if is_device_code():
        return call_symbol(f"llvm.nvvm.fmax.{_member_for(a, ('f', 'd'))}", a.type, *unified(a, b))
    return select(b > a, b, a)


def add_if(condition: Value, total: Value, term: Value) -> Value:
    """total + term where the condition holds, for a total that is not −0.

    A GPU and AVX-512 do that in one instruction. With AVX2 a mask is cheaper than a blend.
    """
    if is_device_code():  # LLVM would move the choice before a plain sum
        name = f"llvm.nvvm.add.rn.{_member_for(total, ('f', 'd'))}"
        return select(condition, call_symbol(name, total.type, *unified(total, term)), total)
    return total + select(condition, term, -ZERO if vector_bytes() == 64 else ZERO)


def add_fused(total: Value, term: Value) -> Value:
    """total + term. On a GPU, a term that `mul` has just made is added without being rounded."""
    callee = getattr(term.ir, "callee", None)
    if callee is not None and callee.name.startswith("llvm.nvvm.mul.rn"):
        return fma(Value(term.ir.args[0]), Value(term.ir.args[1]), total)
    return total + term


def add_in_any_order(a: Real, b: Real) -> Value:
    """A running sum that LLVM may spread over vector lanes."""
    a, b = unified(a, b)
    return Value(builder().fadd(a.ir, b.ir, flags=["reassoc"])) if a.is_float else a + b


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """(a + b, what its rounding lost), after Knuth. If the first is infinite the second is NaN."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def ordered_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """`two_sum` in half the steps, where a is a multiple of b's last place, as a larger one is."""
    total = a + b
    return total, b - (total - a)


def two_product(a: Real, b: Real) -> tuple[Value, Value]:
    """(a·b, what its rounding lost)."""
    product = mul(a, b)
    return product, fma(a, b, -product)


def nearest_integer(x: Value) -> Value:
    """Ties go to the even one."""
    if is_device_code():
        return call_symbol(f"llvm.nvvm.round.{_member_for(x, ('f', 'd'))}", x.type, x)
    return llvm_function("rint", x)


def compensated(total: Value, error: Value) -> Value:
    """The sum of what `two_sum` has gathered."""
    return select(abs(total) < INFINITY, total + error, total)
