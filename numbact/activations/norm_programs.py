"""The programs of the norms.

An entry's deviation is x·scale − shift. One pass sums the deviations and their squares, with a
scale of 1 and a shift of 0. It is repeated only where a row needs others: a power of two that keeps
the squares in range, or a shift near the mean, so that the variance does not cancel.
"""

from functools import partial

from numbact.core.row_program import (
    Formula,
    Pass,
    RowProgram,
    Scope,
    Statistics,
    max_of,
    sum_of,
    sum_of_products,
)
from numbact.core.rows import Variant
from numbact.maths.low_precision import inverse_sqrt, low_precision, normal_sqrt, quotient
from numbact.maths.primitives import (
    INFINITY,
    NAN,
    ONE,
    TWO,
    ZERO,
    Value,
    at_least,
    constant,
    exact,
    fma,
    inverse_binade,
    mul,
    select,
)

# A row whose largest entry is between these is not scaled. The squares of its smallest deviations
# are normal numbers, and those of its largest can be added up.
_SMALLEST_UNSCALED, _LARGEST_UNSCALED = exact(2.0**-20), exact(2.0**40)
# A row is scaled up no further than makes √eps the inverse of this.
_BESIDE_EPS = exact(2.0**-40)
# One to find the scale, two to bring the shift to the nearest float, and one for the last sums.
_MOST_RUNS = exact(4)
# Further below it than an approximate reciprocal can be off.
_JUST_BELOW_ONE = exact(1 - 2.0**-21)
_LEAST_NORMAL = 2.0**-126, 2.0**-1022


def _start(at: Scope) -> Statistics:
    zero = constant(at.eps, 0)
    return {"scale": zero + ONE, "shift": zero, "runs": zero}


def _scale_for(at: Scope) -> Value:
    size = at_least(at.peak, quotient(_BESIDE_EPS, inverse_sqrt(at.eps)))
    is_usual = (size >= _SMALLEST_UNSCALED) & (size <= _LARGEST_UNSCALED)
    return select(is_usual | (at.peak <= ZERO), ONE, inverse_binade(size))


def _mean(at: Scope, total: Value) -> Value:
    """total/count, as accurately, by a reciprocal in two parts that all of a row's means share.

    Both parts are positive, so that an infinite total gives no NaN.
    """
    inverse = quotient(ONE, at.count)
    most = mul(inverse, _JUST_BELOW_ONE)
    return fma(total, most, mul(total, mul(fma(-most, at.count, ONE), inverse)))


def _moments(at: Scope, *, is_centred: bool) -> Statistics:
    """A row that is finished keeps its scale and shift, and so gets the same results again."""
    mean = _mean(at, at.total) if is_centred else constant(at.squares, 0)
    variance = at_least(fma(-mean, mean, _mean(at, at.squares)), ZERO)
    scale, shift = _scale_for(at), at.shift + mean
    rescales = scale != at.scale
    shifts = (mul(TWO, abs(mean)) > normal_sqrt(variance)) & (shift != at.shift) & ~rescales
    shifts &= at.runs + ONE < _MOST_RUNS

    # Only a constant row meets the bound, and any finite factor keeps its deviations at 0.
    spread = at_least(fma(mul(at.eps, scale), scale, variance), constant(variance, _LEAST_NORMAL))
    inverse = select(spread < INFINITY, inverse_sqrt(spread, is_normal=True), NAN)
    # A constant row's gradient depends on eps alone, which its scale may have rounded to 0.
    is_constant = variance == ZERO
    return {
        "scale": scale,
        "shift": select(shifts, shift, at.shift),
        "runs": at.runs + ONE,
        "again": select(rescales | shifts, ONE, ZERO),
        "mean": mean,
        "normaliser": inverse,
        "rstd": select(is_constant, inverse_sqrt(at.eps), inverse),
        "unscale": select(is_constant, ONE, scale),
    }


def norm(variant: Variant, *, is_centred: bool) -> RowProgram:
    has_weight, has_bias, is_masked = (
        name in variant.given for name in ("weight", "bias", "where")
    )

    def deviation(at: Scope) -> Value:
        return fma(at.x, at.scale, -at.shift) if is_centred else mul(at.x, at.scale)

    def normal(at: Scope) -> Value:
        # One step serves the backward's sums. In the forward, an entry at the mean must give 0.
        if is_centred and variant.is_backward:
            return fma(at.deviation, at.normaliser, -mul(at.mean, at.normaliser))
        return mul(at.deviation - at.mean if is_centred else at.deviation, at.normaliser)

    def y(at: Scope) -> Value:
        if has_weight and has_bias:
            return fma(at.normal, at.weight, at.bias)
        if has_weight:
            return mul(at.normal, at.weight)
        return at.normal + at.bias if has_bias else at.normal

    def dx(at: Scope) -> Value:
        centred = at.g - at.mean_g if is_centred else at.g
        return mul(mul(fma(-at.normal, at.mean_product, centred), at.rstd), at.unscale)

    def means(at: Scope) -> Statistics:
        found = {"mean_product": _mean(at, at.products)}
        return found | ({"mean_g": _mean(at, at.sum_g)} if is_centred else {})

    formulas: dict[str, Formula] = {
        "count": lambda at: at.length,
        "deviation": deviation,
        "normal": normal,
        "y": y,
        "g": lambda at: mul(at.grad, at.weight) if has_weight else at.grad,
        "dx": dx,
        "dweight": lambda at: mul(at.grad, at.normal),
        "dbias": lambda at: at.grad,
    }
    sums = {
        "peak": max_of(lambda at: abs(at.x)),
        "squares": sum_of_products(lambda at: at.deviation, lambda at: at.deviation),
        **({"total": sum_of(lambda at: at.deviation)} if is_centred else {}),
        **({"count": sum_of(lambda at: constant(at.x, 1))} if is_masked else {}),
    }
    saves = "normaliser", "rstd", "unscale", *["shift", "mean"] * is_centred, *["count"] * is_masked
    # On a GPU an exact division or root calls a subroutine, which takes up registers. Refined
    # estimates leave room for the deviations.
    moments, averages = (
        low_precision()(derive) if variant.is_16_bit else derive
        for derive in (partial(_moments, is_centred=is_centred), means)
    )
    keeps = ("deviation",) if variant.is_16_bit and variant.is_backward else ()
    passes = [
        Pass(derive=_start, saves=("scale",)),
        Pass(sums, moments, keeps=keeps, saves=saves, repeats=True),
    ]
    if variant.is_backward:
        sums = {"products": sum_of_products(lambda at: at.g, lambda at: at.normal)}
        sums |= {"sum_g": sum_of(lambda at: at.g)} if is_centred else {}
        passes.append(Pass(sums, averages, keeps=("g", "normal")))
    name = ("layer_norm" if is_centred else "rms_norm") + "_backward" * variant.is_backward
    return RowProgram(name, tuple(passes), formulas)
