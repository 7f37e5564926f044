"""The programs of cross-entropy. See `ClassLossOp` for their operands."""

from dataclasses import replace

from numbact.activations import softmax_programs as softmax
from numbact.core.row_program import Formula, RowProgram, Scope, Statistics, sum_of
from numbact.core.rows import Variant, sparing
from numbact.maths.primitives import (
    HALF,
    ONE,
    TWO,
    ZERO,
    Value,
    constant,
    fma,
    mul,
    select,
    unless_zero,
)
from numbact.maths.subnormals import SCALE, tail_product, unscale


def cross_entropy(variant: Variant) -> RowProgram:
    if "classes" in variant.given and "label_smoothing" not in variant.given:
        return _of_one_class(variant)
    return _of_distribution(variant)


def _of_one_class(variant: Variant) -> RowProgram:
    """The class's own exp term stays out of the sum, so a confident row keeps its digits."""

    def summary(at: Scope) -> Statistics:
        own = at.with_values(logit=at.x_of_class).exp
        normaliser = ONE / (at.others + own)
        log_denom = softmax.log_one_plus(unscale(at.others + (own - constant(own, SCALE))))
        return {
            "loss": (at.max_x - at.x_of_class) + log_denom,
            "normaliser": normaliser,
            "slope_of_class": -mul(at.others, normaliser),
        }

    def dx(at: Scope) -> Value:
        slope = select(at.is_class, at.slope_of_class, tail_product(at.normaliser, at.exp))
        return select(at.factor == ZERO, ZERO, tail_product(at.factor, slope))

    # With `only=` in place of these choices, a GPU's backward needs far more registers.
    own = {"x_of_class": sum_of(lambda at: select(at.is_class, at.x, ZERO))}
    others = sum_of(
        lambda at: select(at.is_class, ZERO, at.exp), lambda at: softmax.rebased(at, at.others)
    )
    passes = (
        replace(softmax.FIND_MAX, reductions={**softmax.FIND_MAX.reductions, **own}),
        softmax.exp_pass(
            {"others": others},
            summary,
            stores=("exp",) * variant.is_backward,
            saves=("normaliser", "slope_of_class"),
        ),
    )
    formulas = softmax.exp_formulas(variant) | {
        "is_class": lambda at: at.column == at.classes,
        "y": lambda at: unless_zero(at.factor, at.loss),
        "dx": dx,
    }
    if variant.is_backward:
        return softmax.exp_program("cross_entropy_backward", passes, formulas)
    return RowProgram("cross_entropy", passes, formulas)


def _of_distribution(variant: Variant) -> RowProgram:
    """The loss is −Σ q·log_softmax(x), where q is the weight times the smoothed target."""

    def q(at: Scope) -> Value:
        if "classes" in variant.given:
            share = select(at.column == at.classes, constant(at.x, 1), ZERO)
        else:
            share = at.target
        if "label_smoothing" in variant.given:
            share = fma(share, ONE - at.label_smoothing, at.label_smoothing / at.length)
        return unless_zero(at.weight, share) if "weight" in variant.given else share

    if variant.is_backward:
        inner = softmax.log_softmax(variant)
        formulas: dict[str, Formula] = {
            **inner.formulas,
            "g": lambda at: -q(at),
            "dx": lambda at: unless_zero(at.factor, inner.formulas["dx"](at)),
        }
        program = replace(inner, name="soft_cross_entropy_backward", formulas=formulas)
        return sparing(program, False, "g")

    def distance(at: Scope, share: Value) -> Value:
        """Half a distance from the maximum cannot overflow."""
        return unless_zero(share, fma(at.logit, -HALF, mul(at.max_x, HALF)))

    sums = {
        "mass": sum_of(lambda at: at.q),
        "distance": sum_of(
            lambda at: distance(at, at.q), lambda at: at.distance + distance(at, at.mass)
        ),
    }
    formulas = softmax.exp_formulas(variant) | {
        "q": q,
        "y": lambda at: unless_zero(
            at.factor, fma(TWO, at.distance, unless_zero(at.mass, at.log_denom))
        ),
    }
    passes = softmax.FIND_MAX, softmax.denominator_pass(variant, **sums)
    return RowProgram("soft_cross_entropy", passes, formulas)
