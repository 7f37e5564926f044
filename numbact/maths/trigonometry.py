"""sin and cos for any number, within 2 ULP.

Both start from x = n·π/2 + r + lo, with |r| ≤ π/4 or so, and then choose between two polynomials
by n. So a kernel that needs both does nearly all the work once.
"""

from llvmlite import ir

from numbact.codegen.control import rarely
from numbact.codegen.symbolic import F64, as_value
from numbact.maths.coefficients import (
    COSINE_POLYNOMIAL,
    HALF_PI,
    SINE_POLYNOMIAL,
    TWO_OVER_PI,
    WINDOWS,
)
from numbact.maths.primitives import (
    FOUR,
    HALF,
    INFINITY,
    ONE,
    ZERO,
    Value,
    constant,
    fma,
    mul,
    nearest_integer,
    ordered_sum,
    polynomial,
    select,
    two_product,
    two_sum,
)

# Adding this rounds a number to an integer, and leaves that in the low bits.
_ROUNDER = (1.5 * 2**23, 1.5 * 2**52)
# Up to here three parts of π/2 are enough, even beside a zero of the result.
_NEAR = (2.0**17, 2.0**30)


def _half_pi(like: Value) -> list[Value]:
    return [constant(like, pair) for pair in zip(*HALF_PI, strict=True)]


def _reduce_near(x: Value) -> tuple[Value, Value, Value]:
    """(n + the rounder, r, lo), after Cody and Waite."""
    rounder, (high, middle, low) = constant(x, _ROUNDER), _half_pi(x)
    shifted = fma(x, constant(x, TWO_OVER_PI), rounder)
    minus_n = rounder - shifted
    exact = fma(minus_n, high, x)
    step, step_lo = two_product(minus_n, middle)
    r, lost = ordered_sum(exact, step)
    return shifted, r, fma(minus_n, low, step_lo) + lost


def _modulo_4(value: Value) -> Value:
    return fma(nearest_integer(mul(value, 0.25)), -FOUR, value)


def _reduce_far(given: Value) -> tuple[Value, Value, Value]:
    """The same in float64, after Payne and Hanek.

    x is an integer y times 2³²ᵏ, so x·2/π is y times window k, modulo 4.
    """
    x = given.to(F64)
    scale, window = as_value(1, F64), [as_value(part, F64) for part in WINDOWS[0]]
    for k in range(1, len(WINDOWS) if given.type == F64 else 3):
        is_reached = abs(x) >= 2.0 ** (32 * k + 52)
        scale = select(is_reached, 2.0 ** (-32 * k), scale)
        window = [select(is_reached, new, old) for new, old in zip(WINDOWS[k], window, strict=True)]
    y = mul(x, scale)
    terms = [term for part in window[:3] for term in two_product(y, part)]
    total, losses = _modulo_4(terms[0]), []
    for term in (_modulo_4(terms[1]), _modulo_4(terms[2]), terms[3], terms[4]):
        total, lost = two_sum(total, term)
        losses.append(lost)
    n = nearest_integer(total)
    # What is left may be as small as the losses, so those are added with care too.
    fraction, rest = total - n, fma(y, window[3], terms[5])
    for loss in losses:
        fraction, lost = two_sum(fraction, loss)
        rest += lost
    high, middle, _ = _half_pi(x)
    r, lo = two_product(fraction, high)
    lo += fma(fraction, middle, mul(rest, high))
    rounded = r.to(given.type)
    shifted = n.to(given.type) + constant(given, _ROUNDER)
    return shifted, rounded, ((r - rounded) + lo).to(given.type)


def _sine_of(x: Value, quarter_turns: int) -> Value:
    is_far = (abs(x) > constant(x, _NEAR)) & (abs(x) < INFINITY)
    shifted, r, lo = rarely(is_far, lambda: _reduce_far(x), _reduce_near(x))
    square = mul(r, r)
    sine = r + fma(mul(square, r), polynomial(square, SINE_POLYNOMIAL), lo)
    even = fma(square, polynomial(square, COSINE_POLYNOMIAL), -HALF)
    cosine = ONE + fma(square, even, -mul(r, lo))
    n = shifted.view(ir.IntType(x.bits)) + quarter_turns
    size = select(n & 1 == 0, sine, cosine)
    return select(n & 2 == 0, size, -size)


def sin(x: Value) -> Value:
    return select(x == ZERO, x, _sine_of(x, 0))


def cos(x: Value) -> Value:
    return _sine_of(x, 1)
