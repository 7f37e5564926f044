"""The programs of softmax and its kin, and the parts of them that cross-entropy shares.

They read `logit` and `g`, which are x and grad, or for softmin their negatives. An entry's `exp` is
exp(logit − max_x)·SCALE, so that of the maximum is SCALE. The sum without the maximum is kept
apart, because the results of an entry that dominates its row are made from it.
"""

import math
from functools import partial
from operator import attrgetter

from numbact.codegen.symbolic import is_device_code
from numbact.core.row_program import (
    Formula,
    InHalves,
    Pass,
    PerRow,
    Reduction,
    RowProgram,
    Scope,
    Statistics,
    max_of,
    sum_of,
)
from numbact.core.rows import Variant
from numbact.maths.exponential import (
    NO_LO,
    coarsened,
    device_exp_below_zero,
    exact_difference,
    exp_of_reduced,
    reduced_below_zero,
    scaled_exp_below_zero,
)
from numbact.maths.logarithm import normal_log
from numbact.maths.primitives import (
    HALF,
    INFINITY,
    NAN,
    ONE,
    ZERO,
    Value,
    constant,
    exact,
    fma,
    mul,
    select,
    two_sum,
)
from numbact.maths.subnormals import (
    SCALE,
    scaled_tail_product,
    tail_product,
    tail_quotient,
    unscale,
)

# Rounded at this size, exp terms add up without error, in any order, until they reach 512·SCALE.
_COARSE = exact(512)
_exp, _is_max = attrgetter("exp"), attrgetter("is_max")

# A NaN that this skips still reaches the row's results, through the sum of the exp terms.
FIND_MAX = Pass({"max_x": max_of(lambda at: at.logit)}, saves=("max_x",))
# Beside an infinity that sum is NaN too, so logsumexp needs the maximum to tell them apart.
_FIND_MAX_OR_NAN = Pass({"max_x": max_of(lambda at: at.logit, keeps_nan=True)}, saves=("max_x",))

# A pass whose terms read the exp terms, and a program whose results are products with them.
exp_pass = partial(Pass, costly=("exp",))
exp_program = partial(RowProgram, costly=("exp",), has_tails=True)


def _is_not_max(at: Scope) -> Value:
    return ~at.is_max


def _tempered(at: Scope) -> tuple[Value, Value]:
    """(logit − max_x)/temperature as hi + lo. Halved, the difference cannot overflow."""
    half = select(at.temperature > ONE, HALF, constant(at.temperature, 1))
    difference, lost = two_sum(mul(at.logit, half), -mul(at.max_x, half))
    divisor = mul(at.temperature, half)
    hi = difference / divisor
    return hi, (fma(-hi, divisor, difference) + lost) / divisor


def exp_formulas(variant: Variant, *, is_exact: bool = True, sign: int = 1) -> dict[str, Formula]:
    is_tempered = "temperature" in variant.given
    # The difference of two 16-bit numbers is nearly always exact as it is.
    is_exact = is_exact and not variant.is_16_bit and not is_tempered

    def exponent(at: Scope) -> tuple[Value, Value]:
        if is_exact:
            return exact_difference(at.logit, at.coarse_max, at.rest_of_max)
        return _tempered(at) if is_tempered else (at.shifted, NO_LO)

    def exp(at: Scope) -> Value:
        if not is_device_code():
            return exp_of_reduced(at.exp_remainder, at.exp_power)
        if variant.is_16_bit and not is_tempered:
            return device_exp_below_zero(at.shifted)
        return scaled_exp_below_zero(*exponent(at))

    formulas: dict[str, Formula] = {
        "logit": lambda at: at.x if sign > 0 else -at.x,
        "g": lambda at: at.grad if sign > 0 else -at.grad,
        "shifted": lambda at: _tempered(at)[0] if is_tempered else at.logit - at.max_x,
        "exp_remainder": lambda at: reduced_below_zero(*exponent(at))[0],
        "exp_power": lambda at: reduced_below_zero(*exponent(at))[1],
        "exp": InHalves(exp, ("exp_remainder", "exp_power")),
        "is_max": lambda at: at.exp == constant(at.exp, SCALE),
    }
    if is_exact:
        formulas["coarse_max"] = PerRow(lambda at: coarsened(at.max_x))
        formulas["rest_of_max"] = PerRow(lambda at: at.max_x - coarsened(at.max_x))
    return formulas


def rebased(at: Scope, part: Value, of_max: Value | None = None) -> Value:
    """A segment's sum of exp terms. If its maximum is not the row's, that one's term joins it."""
    return select(at.is_max, part, mul(unscale(part if of_max is None else part + of_max), at.exp))


def exp_sums(variant: Variant) -> dict[str, Reduction]:
    """The terms as hi + lo. The maximum's is all in hi, so it can be subtracted exactly."""

    def hi(at: Scope) -> Value:
        coarse = mul(constant(at.exp, SCALE), _COARSE)
        return (at.exp + coarse) - coarse

    his = partial(sum_of, rebased=lambda at: select(at.is_max, at.hi, ZERO))
    los = partial(sum_of, rebased=lambda at: rebased(at, at.lo, at.hi))
    if variant.is_16_bit:
        return {"hi": his(_exp, only=_is_max), "lo": los(_exp, only=_is_not_max)}
    return {"hi": his(hi), "lo": los(lambda at: at.exp - hi(at))}


def _sum_without_max(at: Scope) -> Value:
    return unscale((at.hi - constant(at.hi, SCALE)) + at.lo)


def log_one_plus(others: Value) -> Value:
    return select(others == others, normal_log(ONE + others, others), NAN)


def _log_denominator(at: Scope) -> Statistics:
    return {"log_denom": log_one_plus(_sum_without_max(at))}


def denominator_pass(variant: Variant, **others: Reduction) -> Pass:
    """It finds `log_denom`, and any other sums."""
    return exp_pass(exp_sums(variant) | others, _log_denominator, saves=("hi", "lo"))


def _normaliser(at: Scope) -> Statistics:
    return {"normaliser": ONE / (at.hi + at.lo)}


def _gradient_sums(term: Formula) -> dict[str, Reduction]:
    """Of `term`, which is linear in g, at all but the maximum, and of g there."""

    def rebased_rest(at: Scope) -> Value:
        return select(at.is_max, at.rest, term(at.with_values(g=at.rest + at.g_at_max)))

    return {
        "rest": sum_of(term, rebased_rest, only=_is_not_max),
        "g_at_max": sum_of(
            lambda at: at.g, lambda at: select(at.is_max, at.g_at_max, ZERO), only=_is_max
        ),
    }


def _dominant(at: Scope) -> tuple[Statistics, Value, Value]:
    """(statistics, the denominator, the numerator of the dominant entry's gradient).

    `dominant` is the exp term of the entry with over half the total, or NaN. The usual formulas
    would find its gradient as the difference of two nearly equal numbers.
    """
    others = _sum_without_max(at)
    has_dominant = (others < ONE) & (abs(at.g_at_max) < INFINITY)
    dominant = select(has_dominant, constant(others, SCALE), NAN)
    lead = fma(at.g_at_max, others, -at.rest)
    return {**_normaliser(at), "dominant": dominant}, unscale(at.hi + at.lo), lead


def _probability(at: Scope) -> Value:
    return tail_product(at.normaliser, at.exp)


def _backward(variant: Variant, usual: Formula) -> Formula:
    def dx(at: Scope) -> Value:
        value = select(at.exp == at.dominant, at.dominant_result, usual(at))
        return tail_quotient(value, at.temperature) if "temperature" in variant.given else value

    return dx


def softmax(variant: Variant, sign: int = 1) -> RowProgram:
    if not variant.is_backward:
        # The plain sum of 16-bit data's terms has digits enough.
        plain = {"hi": sum_of(lambda at: at.exp, lambda at: rebased(at, at.hi))}
        sums = plain if variant.is_16_bit else exp_sums(variant)
        derive = (lambda at: {"normaliser": ONE / at.hi}) if variant.is_16_bit else _normaliser
        formulas = exp_formulas(variant, is_exact=False, sign=sign) | {"y": _probability}
        passes = FIND_MAX, exp_pass(sums, derive, stores=("exp",))
        return exp_program("softmax", passes, formulas)

    def summary(at: Scope) -> Statistics:
        known, denom, lead = _dominant(at)
        mean = (at.rest + at.g_at_max) / denom
        return {**known, "mean_g": mean, "dominant_result": lead / mul(denom, denom)}

    sums = exp_sums(variant) | _gradient_sums(lambda at: scaled_tail_product(at.g, at.exp))
    dx = _backward(variant, lambda at: tail_product(at.g - at.mean_g, _probability(at)))
    formulas = exp_formulas(variant, sign=sign) | {"dx": dx}
    passes = FIND_MAX, exp_pass(sums, summary, stores=("exp",), has_tails=True)
    return exp_program("softmax_backward", passes, formulas)


def log_softmax(variant: Variant) -> RowProgram:
    formulas, denominator = exp_formulas(variant), denominator_pass(variant)
    if not variant.is_backward:
        formulas["y"] = lambda at: at.shifted - at.log_denom
        return RowProgram("log_softmax", (FIND_MAX, denominator), formulas, masked=-math.inf)

    def summary(at: Scope) -> Statistics:
        known, denom, lead = _dominant(at)
        return {**known, "sum_g": at.rest + at.g_at_max, "dominant_result": lead / denom}

    formulas["dx"] = _backward(variant, lambda at: at.g - tail_product(at.sum_g, _probability(at)))
    sums = _gradient_sums(lambda at: at.g)
    if variant.has_saved:  # then only the result needs the exp terms
        formulas["is_max"] = lambda at: at.logit == at.max_x
        passes = [denominator, Pass(sums, summary)]
    else:
        passes = [exp_pass(exp_sums(variant) | sums, summary, stores=("exp",))]
    return exp_program("log_softmax_backward", (FIND_MAX, *passes), formulas)


def logsumexp(variant: Variant) -> RowProgram:
    formulas = exp_formulas(variant, is_exact=variant.is_backward) | {
        "y": lambda at: select(abs(at.max_x) < INFINITY, at.max_x + at.log_denom, at.max_x),
        "dx": lambda at: select(
            at.max_x == -INFINITY, ZERO, tail_product(at.grad, _probability(at))
        ),
    }
    if variant.is_backward:
        sums = exp_pass(exp_sums(variant), _normaliser, stores=("exp",))
        return exp_program("logsumexp_backward", (_FIND_MAX_OR_NAN, sums), formulas)
    sums = exp_pass(exp_sums(variant), _log_denominator)
    return RowProgram("logsumexp", (_FIND_MAX_OR_NAN, sums), formulas)
