"""The arithmetic of the row functions, forward and backward.

An entry's weight is exp(x − top), raised, so the top's is 1. The weights' total is kept as
1 + rest: where one entry takes nearly all, the results for that entry are made of the rest.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from numbact.core.definition import Four, RowPass
from numbact.maths.exponential import (
    RAISED_ONE,
    exact_raised_share,
    lowered,
    raised_share,
)
from numbact.maths.logarithm import normal_log
from numbact.maths.primitives import (
    INFINITY,
    NAN,
    ONE,
    ZERO,
    constant,
    exact,
    fma,
    mul,
    scalar,
    select,
)

# Rounded at this size, up to 512 weights add up without error, in any order.
_COARSE = exact(512)


@scalar
def _weight_terms(weight: float, grad: float) -> Four:
    """The weight in two parts, of which the first holds all of the top's."""
    coarse = mul(constant(weight, RAISED_ONE), _COARSE)
    head = (weight + coarse) - coarse
    unused = constant(weight, -0.0)
    return head, weight - head, unused, unused


@scalar
def _rest(sums: Four) -> float:
    return lowered((sums[0] - constant(sums[0], RAISED_ONE)) + sums[1])


@scalar
def _normaliser(top: float, sums: Four) -> Four:
    return ONE / (sums[0] + sums[1]), top, top, top


@scalar
def _top_and_log(top: float, sums: Four) -> Four:
    rest = _rest(sums)
    return top, select(rest == rest, normal_log(ONE + rest, rest), NAN), top, top


@scalar
def _softmax(weight: float, grad: float, summary: Four) -> float:
    return mul(weight, summary[0])


@scalar
def _log_softmax(x: float, grad: float, summary: Four) -> float:
    return (x - summary[0]) - summary[1]


@scalar
def _logsumexp(x: float, grad: float, summary: Four) -> float:
    top, log = summary[0], summary[1]
    return select(abs(top) < INFINITY, top + log, top)


@scalar
def _logsumexp_backward(weight: float, grad: float, summary: Four) -> float:
    return select(summary[1] == -INFINITY, ZERO, mul(grad, mul(weight, summary[0])))


@scalar
def _with_grad_terms(weight: float, grad: float, term: float) -> Four:
    """The third sum is the other entries' terms, and the fourth the top's grad."""
    head, tail, _, _ = _weight_terms(weight, grad)
    is_top = weight == constant(weight, RAISED_ONE)
    return head, tail, select(is_top, -ZERO, term), select(is_top, grad, -ZERO)


@scalar
def _softmax_terms(weight: float, grad: float) -> Four:
    return _with_grad_terms(weight, grad, mul(grad, lowered(weight)))


@scalar
def _log_softmax_terms(weight: float, grad: float) -> Four:
    return _with_grad_terms(weight, grad, grad)


@scalar
def _rough_weight_terms(weight: float, grad: float) -> Four:
    """The tops' weights, and the others'."""
    is_top, unused = weight == constant(weight, RAISED_ONE), constant(weight, -0.0)
    return select(is_top, weight, unused), select(is_top, unused, weight), unused, unused


@scalar
def _rough_softmax_terms(weight: float, grad: float) -> Four:
    return _rough_weight_terms(weight, grad)[:2] + _softmax_terms(weight, grad)[2:]


@scalar
def _rough_log_softmax_terms(weight: float, grad: float) -> Four:
    return _rough_weight_terms(weight, grad)[:2] + _log_softmax_terms(weight, grad)[2:]


@scalar
def _winner(sums: Four) -> tuple[float, float]:
    """(the weight of an entry with over half the total, or NaN; its grad·rest − the others' terms).

    The usual formulas would find the second as the difference of two nearly equal numbers.
    """
    rest = _rest(sums)
    has_winner = (rest < ONE) & (abs(sums[3]) < INFINITY)
    return select(has_winner, constant(rest, RAISED_ONE), NAN), fma(sums[3], rest, -sums[2])


@scalar
def _softmax_summary(top: float, sums: Four) -> Four:
    total, (winner, lead) = lowered(sums[0] + sums[1]), _winner(sums)
    mean = (sums[2] + sums[3]) / total
    return _normaliser(top, sums)[0], mean, winner, lead / mul(total, total)


@scalar
def _softmax_backward(weight: float, grad: float, summary: Four) -> float:
    normaliser, mean, winner, its_result = summary
    return select(weight == winner, its_result, mul(mul(weight, normaliser), grad - mean))


@scalar
def _log_softmax_summary(top: float, sums: Four) -> Four:
    total, (winner, lead) = lowered(sums[0] + sums[1]), _winner(sums)
    return _normaliser(top, sums)[0], sums[2] + sums[3], winner, lead / total


@scalar
def _log_softmax_backward(weight: float, grad: float, summary: Four) -> float:
    normaliser, total, winner, its_result = summary
    return select(weight == winner, its_result, fma(-mul(weight, normaliser), total, grad))


def _with_rough(own: RowPass, terms: Callable[[float, float], Four]) -> RowPass:
    """The difference of two 16-bit numbers is nearly always exact, and plain sums will do."""
    rough = replace(own, name=f"{own.name}_rough", weight=raised_share, terms=terms)
    return replace(own, rough=rough)


SOFTMAX = RowPass("softmax", raised_share, _weight_terms, _normaliser, _softmax, sums=2)
SOFTMAX_BACKWARD = _with_rough(
    RowPass(
        "softmax_backward",
        exact_raised_share,
        _softmax_terms,
        _softmax_summary,
        _softmax_backward,
        sums=4,
        takes_grad=True,
    ),
    _rough_softmax_terms,
)
LOG_SOFTMAX = _with_rough(
    RowPass(
        "log_softmax",
        exact_raised_share,
        _weight_terms,
        _top_and_log,
        _log_softmax,
        sums=2,
        finishes_weight=False,
        masked=-math.inf,
    ),
    _rough_weight_terms,
)
LOG_SOFTMAX_BACKWARD = _with_rough(
    RowPass(
        "log_softmax_backward",
        exact_raised_share,
        _log_softmax_terms,
        _log_softmax_summary,
        _log_softmax_backward,
        sums=4,
        takes_grad=True,
    ),
    _rough_log_softmax_terms,
)
LOGSUMEXP = RowPass(
    "logsumexp",
    raised_share,
    _weight_terms,
    _top_and_log,
    _logsumexp,
    sums=2,
    finishes_weight=False,
    reduces=True,
)
LOGSUMEXP_BACKWARD = _with_rough(
    RowPass(
        "logsumexp_backward",
        exact_raised_share,
        _weight_terms,
        _normaliser,
        _logsumexp_backward,
        sums=2,
        takes_grad=True,
    ),
    _rough_weight_terms,
)
