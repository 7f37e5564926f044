"""Cheaper arithmetic, for a result that is about to be rounded to 16 bits.

Such a result may be 0.51 ULP off, which leaves 2⁻¹⁷·⁶ of it for the errors before that rounding. So
polynomials are shorter, residuals are left out, and a GPU uses its approximate instructions. The
tests run every 16-bit input with each of those at both ends of its documented error.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from numbact.codegen.symbolic import F32, Real, Value, as_value, is_device_code, ptx, tracer
from numbact.maths.primitives import HALF, ONE, fma, mul, select, sqrt


@contextmanager
def low_precision() -> Iterator[None]:
    """For the code that is traced in the with block, all of which is in float32."""
    own, before = tracer(), tracer().is_low_precision
    own.is_low_precision = True
    try:
        yield
    finally:
        own.is_low_precision = before


def is_low_precision() -> bool:
    return tracer().is_low_precision


def may_approximate() -> bool:
    return is_low_precision() and is_device_code()


def approximate(instruction: str, x: Value, *, keeps_subnormals: bool = False) -> Value:
    """A GPU's `ex2`, `lg2`, `rcp` or a root. Keeping subnormals takes three more instructions."""
    return ptx(
        f"{instruction}.approx{'' if keeps_subnormals else '.ftz'}.f32 $0, $1;", "=f,f", F32, x
    )


def quotient(a: Real, b: Value) -> Value:
    """a/b, where b and 1/b are normal numbers."""
    if not may_approximate():
        return a / b
    inverse = approximate("rcp", b)
    return inverse if not isinstance(a, Value) and a == 1 else mul(as_value(a), inverse)


def any_quotient(a: Value, b: Value) -> Value:
    """a/b, for any numbers."""
    return ptx("div.full.f32 $0, $1, $2;", "=f,f,f", F32, a, b) if may_approximate() else a / b


def normal_sqrt(x: Value) -> Value:
    """√x, where x is not subnormal."""
    return approximate("sqrt", x) if may_approximate() else sqrt(x)


def inverse_sqrt(x: Value, *, is_normal: bool = False) -> Value:
    """1/√x. A step of Newton's makes a GPU's estimate as accurate as a root and a division."""
    if not may_approximate():
        return ONE / sqrt(x)
    estimate = approximate("rsqrt", x, keeps_subnormals=not is_normal)
    refined = fma(fma(-mul(x, estimate), estimate, ONE), mul(estimate, HALF), estimate)
    # The step gives NaN for 0 and for infinity, where the estimate is exact.
    return refined if is_normal else select(refined == refined, refined, estimate)
