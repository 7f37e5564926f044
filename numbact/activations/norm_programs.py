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
    sqrt,
)

# A row whose largest entry is between these is not scaled. The squares of its smallest deviations
# are normal numbers, and those of its largest can be added up.
_SMALLEST_UNSCALED, _LARGEST_UNSCALED = exact(2.0**-20), exact(2.0**40)
# A row is scaled up no further than makes √eps the inverse of this.
_BESIDE_EPS = exact(2.0**-40)
# One to find the scale, two to bring the shift to the nearest float, and one for the last sums.
_MOST_RUNS = exact(4)


def _start(at: Scope) -> Statistics:
    zero = constant(at.eps, 0)
    return {"scale": zero + ONE, "shift": zero, "runs": zero}


def _scale_for(at: Scope) -> Value:
    size = at_least(at.peak, mul(sqrt(at.eps), _BESIDE_EPS))
    is_usual = (size >= _SMALLEST_UNSCALED) & (size <= _LARGEST_UNSCALED)
    return select(is_usual | (at.peak <= ZERO), ONE, inverse_binade(size))


def _moments(at: Scope, *, is_centred: bool) -> Statistics:
    """A row that is finished keeps its scale and shift, and so gets the same results again."""
    mean = at.total / at.count if is_centred else constant(at.squares, 0)
    variance = at_least(fma(-mean, mean, at.squares / at.count), ZERO)
    scale, shift = _scale_for(at), at.shift + mean
    rescales = scale != at.scale
    shifts = (mul(TWO, abs(mean)) > sqrt(variance)) & (shift != at.shift) & ~rescales
    shifts &= at.runs + ONE < _MOST_RUNS

    spread = fma(mul(at.eps, scale), scale, variance)
    inverse = select(spread < INFINITY, ONE / sqrt(spread), NAN)
    # A constant row's gradient depends on eps alone, which its scale may have rounded to 0.
    is_constant = variance == ZERO
    return {
        "scale": scale,
        "shift": select(shifts, shift, at.shift),
        "runs": at.runs + ONE,
        "again": select(rescales | shifts, ONE, ZERO),
        "mean": mean,
        "normaliser": select(inverse == INFINITY, ZERO, inverse),
        "rstd": select(is_constant, ONE / sqrt(at.eps), inverse),
        "unscale": select(is_constant, ONE, scale),
    }


def norm(variant: Variant, *, is_centred: bool) -> RowProgram:
    has_weight, has_bias, is_masked = (
        name in variant.given for name in ("weight", "bias", "where")
    )

    def deviation(at: Scope) -> Value:
        return fma(at.x, at.scale, -at.shift) if is_centred else mul(at.x, at.scale)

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
        found = {"mean_product": at.products / at.count}
        return found | ({"mean_g": at.sum_g / at.count} if is_centred else {})

    formulas: dict[str, Formula] = {
        "count": lambda at: at.length,
        "deviation": deviation,
        "normal": lambda at: mul(
            at.deviation - at.mean if is_centred else at.deviation, at.normaliser
        ),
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
    saves = "normaliser", "rstd", "unscale", *["shift", "mean"] * is_centred
    moments = partial(_moments, is_centred=is_centred)
    passes = [
        Pass(derive=_start, saves=("scale",)),
        Pass(sums, moments, saves=saves + ("count",) * is_masked, repeats=True),
    ]
    if variant.is_backward:
        sums = {"products": sum_of_products(lambda at: at.g, lambda at: at.normal)}
        sums |= {"sum_g": sum_of(lambda at: at.g)} if is_centred else {}
        passes.append(Pass(sums, means))
    name = ("layer_norm" if is_centred else "rms_norm") + "_backward" * variant.is_backward
    return RowProgram(name, tuple(passes), formulas)
