"""exp, expm1, log, log1p and tanh for any number, within 2 ULP."""

from numbact.maths import exponential
from numbact.maths.coefficients import TANHSHRINK_POLYNOMIAL
from numbact.maths.exponential import SATURATION, far_expm1, times_square
from numbact.maths.logarithm import any_log
from numbact.maths.primitives import (
    ONE,
    TWO,
    ZERO,
    Value,
    at_most,
    constant,
    fma,
    mul,
    polynomial,
    select,
    square_floored,
)


def exp(x: Value) -> Value:
    return exponential.exp(x)


def _keeping_zero(x: Value, y: Value) -> Value:
    """The sign of a zero decides that of a later quotient by it."""
    return select(x == ZERO, x, y)


def expm1(x: Value) -> Value:
    return _keeping_zero(x, times_square(*far_expm1(x, rounds_p=False)))


def log(x: Value) -> Value:
    return any_log(x, x - ONE)


def log1p(x: Value) -> Value:
    return _keeping_zero(x, any_log(ONE + x, x))


def tanh(x: Value) -> Value:
    """Both forms take a small term from an exact one. The activation's is quicker, at 2.6 ULP."""
    a = at_most(abs(x), ONE)
    square = square_floored(a)
    near = fma(-square, mul(a, polynomial(square, TANHSHRINK_POLYNOMIAL)), a)
    growth = exponential.expm1(at_most(mul(TWO, abs(x)), constant(x, SATURATION)))
    size = select(a < ONE, near, ONE - TWO / (growth + TWO))
    return select(x < ZERO, -size, _keeping_zero(x, size))
