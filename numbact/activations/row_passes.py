"""The arithmetic of the row functions, forward and backward.

An entry's exp term is exp(x − row_max)·SCALE, so that of the maximum is SCALE. The sum without the
maximum is kept apart, because the results of an entry that dominates its row are made from it.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from numbact.core.rows import Accumulators, RowPass
from numbact.maths.exponential import (
    SCALE,
    exact_scaled_exp_difference,
    scaled_exp_difference,
    unscale,
)
from numbact.maths.logarithm import normal_log
from numbact.maths.primitives import (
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
)

# Rounded at this size, up to 512 exp terms add up without error, in any order.
_COARSE = exact(512)


def _exp_sums(exp_term: Value, grad: Value) -> Accumulators:
    """The term as hi + lo. The maximum's is all in hi, so it can be subtracted exactly."""
    coarse = mul(constant(exp_term, SCALE), _COARSE)
    hi = (exp_term + coarse) - coarse
    return hi, exp_term - hi


def _sum_without_max(sums: Accumulators) -> Value:
    return unscale((sums[0] - constant(sums[0], SCALE)) + sums[1])


def _normaliser(row_max: Value, sums: Accumulators) -> Accumulators:
    return ONE / (sums[0] + sums[1]), row_max


def _max_and_log(row_max: Value, sums: Accumulators) -> Accumulators:
    others = _sum_without_max(sums)
    return row_max, select(others == others, normal_log(ONE + others, others), NAN)


def _softmax(exp_term: Value, grad: Value, summary: Accumulators) -> Value:
    return mul(exp_term, summary[0])


def _log_softmax(x: Value, grad: Value, summary: Accumulators) -> Value:
    return (x - summary[0]) - summary[1]


def _logsumexp(x: Value, grad: Value, summary: Accumulators) -> Value:
    row_max, log = summary[0], summary[1]
    return select(abs(row_max) < INFINITY, row_max + log, row_max)


def _logsumexp_backward(exp_term: Value, grad: Value, summary: Accumulators) -> Value:
    return select(summary[1] == -INFINITY, ZERO, mul(grad, mul(exp_term, summary[0])))


def _with_grad_terms(exp_term: Value, grad: Value, term: Value) -> Accumulators:
    """The third sum takes `term` at all but the maximum, and the fourth takes grad there."""
    hi, lo = _exp_sums(exp_term, grad)
    is_max = exp_term == constant(exp_term, SCALE)
    return hi, lo, select(is_max, -ZERO, term), select(is_max, grad, -ZERO)


def _softmax_terms(exp_term: Value, grad: Value) -> Accumulators:
    return _with_grad_terms(exp_term, grad, mul(grad, unscale(exp_term)))


def _log_softmax_terms(exp_term: Value, grad: Value) -> Accumulators:
    return _with_grad_terms(exp_term, grad, grad)


def _low_precision_exp_sums(exp_term: Value, grad: Value) -> Accumulators:
    """The terms of the maxima, and those of the other entries."""
    is_max = exp_term == constant(exp_term, SCALE)
    return select(is_max, exp_term, -ZERO), select(is_max, -ZERO, exp_term)


def _low_precision_softmax_terms(exp_term: Value, grad: Value) -> Accumulators:
    return _low_precision_exp_sums(exp_term, grad) + _softmax_terms(exp_term, grad)[2:]


def _low_precision_log_softmax_terms(exp_term: Value, grad: Value) -> Accumulators:
    return _low_precision_exp_sums(exp_term, grad) + _log_softmax_terms(exp_term, grad)[2:]


def _dominant(sums: Accumulators) -> tuple[Value, Value]:
    """(the exp term of the entry with over half the total, or NaN; the numerator of its gradient).

    The usual formulas would find the second as the difference of two nearly equal numbers.
    """
    others = _sum_without_max(sums)
    has_dominant = (others < ONE) & (abs(sums[3]) < INFINITY)
    return select(has_dominant, constant(others, SCALE), NAN), fma(sums[3], others, -sums[2])


def _softmax_summary(row_max: Value, sums: Accumulators) -> Accumulators:
    total, (dominant, lead) = unscale(sums[0] + sums[1]), _dominant(sums)
    mean = (sums[2] + sums[3]) / total
    return _normaliser(row_max, sums)[0], mean, dominant, lead / mul(total, total)


def _softmax_backward(exp_term: Value, grad: Value, summary: Accumulators) -> Value:
    normaliser, mean, dominant, dominant_result = summary
    return select(
        exp_term == dominant, dominant_result, mul(mul(exp_term, normaliser), grad - mean)
    )


def _log_softmax_summary(row_max: Value, sums: Accumulators) -> Accumulators:
    total, (dominant, lead) = unscale(sums[0] + sums[1]), _dominant(sums)
    return _normaliser(row_max, sums)[0], sums[2] + sums[3], dominant, lead / total


def _log_softmax_backward(exp_term: Value, grad: Value, summary: Accumulators) -> Value:
    normaliser, total, dominant, dominant_result = summary
    return select(
        exp_term == dominant, dominant_result, fma(-mul(exp_term, normaliser), total, grad)
    )


def _with_low_precision(
    row_pass: RowPass, terms: Callable[[Value, Value], Accumulators]
) -> RowPass:
    """The difference of two 16-bit numbers is nearly always exact, and plain sums will do."""
    low_precision = replace(
        row_pass, name=f"{row_pass.name}_low_precision", exp_term=scaled_exp_difference, terms=terms
    )
    return replace(row_pass, low_precision=low_precision)


SOFTMAX = RowPass("softmax", scaled_exp_difference, _exp_sums, _normaliser, _softmax, sums=2)
SOFTMAX_BACKWARD = _with_low_precision(
    RowPass(
        "softmax_backward",
        exact_scaled_exp_difference,
        _softmax_terms,
        _softmax_summary,
        _softmax_backward,
        sums=4,
        takes_grad=True,
    ),
    _low_precision_softmax_terms,
)
LOG_SOFTMAX = _with_low_precision(
    RowPass(
        "log_softmax",
        exact_scaled_exp_difference,
        _exp_sums,
        _max_and_log,
        _log_softmax,
        sums=2,
        finishes_exp=False,
        masked=-math.inf,
    ),
    _low_precision_exp_sums,
)
LOG_SOFTMAX_BACKWARD = _with_low_precision(
    RowPass(
        "log_softmax_backward",
        exact_scaled_exp_difference,
        _log_softmax_terms,
        _log_softmax_summary,
        _log_softmax_backward,
        sums=4,
        takes_grad=True,
    ),
    _low_precision_log_softmax_terms,
)
LOGSUMEXP = RowPass(
    "logsumexp",
    scaled_exp_difference,
    _exp_sums,
    _max_and_log,
    _logsumexp,
    sums=2,
    finishes_exp=False,
    reduces=True,
)
LOGSUMEXP_BACKWARD = _with_low_precision(
    RowPass(
        "logsumexp_backward",
        exact_scaled_exp_difference,
        _exp_sums,
        _normaliser,
        _logsumexp_backward,
        sums=2,
        takes_grad=True,
    ),
    _low_precision_exp_sums,
)
