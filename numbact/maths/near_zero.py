"""Inputs at the bottom of the range, without a subnormal step.

That near 0 a formula has become constant, proportional to x, or the like. So the second version of
a loop gives it a normal number in place of x, and makes the result from what that returns. The bits
are those that the formula would give for x.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from numbact.codegen.symbolic import as_value, minimum, tracer
from numbact.maths.logarithm import lifted_log
from numbact.maths.primitives import (
    INFINITY,
    ONE,
    ZERO,
    Value,
    at_least,
    constant,
    mul,
    select,
    with_sign_of,
)
from numbact.maths.subnormals import (
    LIFT,
    bits_of,
    is_moderate,
    lifted,
    lowered,
    lowered_product,
    times_power_of_two,
)

# Above this no formula takes a subnormal step, unless its result vanishes faster than x.
_TINY_EXPONENT = (100, 996)
_TINY = (2.0 ** -_TINY_EXPONENT[0], 2.0 ** -_TINY_EXPONENT[1])
# No proportional formula's result is as large there, and no logarithm.
_ABOVE_PROPORTIONAL, _ABOVE_LOGARITHM = (2.0**-64, 2.0**-960), -64
# Below this a product with a moderate parameter may be subnormal.
_NEARLY_SUBNORMAL = (2.0**-110, 2.0**-1006)
# x² is normal from the first on, and 0 below the second. x³ is 0 below the third.
_NORMAL_SQUARE, _ZERO_SQUARE = (2.0**-62, 2.0**-510), (2.0**-76, 2.0**-539)
_ZERO_CUBE = (2.0**-51, 2.0**-359)


class NearZero(NamedTuple):
    """What a formula does for 0 < |x| < `reach`."""

    # From |x| lifted, and the formula's result for the stand-in. None leaves that as it is.
    finish: Callable[[Value, Value], Value] | None = None
    reach: tuple[float, float] = _TINY
    stand_in: tuple[float, float] = _TINY  # it takes the sign of x
    slow_below: tuple[float, float] = _NEARLY_SUBNORMAL  # see `is_tiny`


def _slope(y: Value) -> Value:
    """|y|/_TINY. The bound keeps the side that is not taken in range."""
    bounded = minimum(bits_of(abs(y)), bits_of(constant(y, _ABOVE_PROPORTIONAL)))
    return times_power_of_two(bounded.view(y.type), _TINY_EXPONENT)


def lowered_square(size: Value) -> Value:
    """x², given |x| lifted."""
    size = at_least(size, mul(constant(size, _ZERO_SQUARE), constant(size, LIFT)))
    return lowered_product(size, size / constant(size, LIFT))


def _x_if_unchanged(size: Value, y: Value) -> Value:
    return select(abs(y) == constant(y, _TINY), with_sign_of(lowered(size), y), y)


def _reciprocal(size: Value, y: Value) -> Value:
    return select(y == y, mul(ONE / size, constant(size, LIFT)), y)


LEVEL = NearZero()
LEVEL_OR_IDENTITY = NearZero(_x_if_unchanged)  # as the parameters have it
PROPORTIONAL = NearZero(lambda size, y: with_sign_of(lowered_product(_slope(y), size), y))
# The same for a formula whose product is scaled, and so is rounded again as it comes down.
SCALED_PROPORTIONAL = NearZero(lambda size, y: with_sign_of(lowered(mul(_slope(y), size)), y))
# log x and 1/x, but for a NaN outside the domain, or a logarithm that a parameter has clamped.
LOGARITHM = NearZero(lambda size, y: select(y < _ABOVE_LOGARITHM, lifted_log(size), y))
RECIPROCAL = NearZero(_reciprocal)
# x², or 0 on a flat side.
SQUARE = NearZero(lambda size, y: select(y == ZERO, y, lowered_square(size)), *[_NORMAL_SQUARE] * 3)
CUBE = NearZero(reach=_ZERO_CUBE, stand_in=(0.0, 0.0), slow_below=_ZERO_CUBE)


def _is_below(x: Value, bound: Value) -> Value:
    """0 < |x| < bound, by a comparison that raises no flag."""
    return (bits_of(abs(x)) > 0) & (bits_of(abs(x)) < bits_of(bound))


def is_tiny(rule: NearZero, x: Value) -> Value:
    """Whether x is a reason to change to the second version."""
    return _is_below(x, constant(x, rule.slow_below))


def standing_in(
    rule: NearZero | None, x: Value, parameters: Sequence[Value]
) -> tuple[Value, Callable[[Value], Value]]:
    """(what a formula should take for x, the function that makes the result from what it gives).

    A parameter far from 1 may move a kink or a bend to where x is, so then x stands for itself.
    """
    if rule is None or not tracer().avoids_subnormals:
        return x, lambda y: y
    is_near = _is_below(x, reach := constant(x, rule.reach))
    for parameter in map(as_value, parameters):
        is_near &= is_moderate(parameter) | (abs(parameter) == INFINITY)

    def finish(y: Value) -> Value:
        if rule.finish is None:
            return y
        size = minimum(bits_of(abs(x)), bits_of(reach)).view(x.type)
        return select(is_near, rule.finish(lifted(size), y), y)

    return select(is_near, with_sign_of(constant(x, rule.stand_in), x), x), finish
