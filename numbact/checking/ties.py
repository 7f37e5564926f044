"""Check how a gradient is shared between tied entries, as in a maximum.

Moved alone, each entry is at a kink, where any share is right. Moved together they stay tied, so
the function is smooth and their shares must add up to its slope.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from numbact.checking import differences
from numbact.checking.context import Context
from numbact.checking.differences import Lines
from numbact.checking.directions import Projection
from numbact.checking.precision import DType, epsilon, reduction_budget, rounded, smallest_normal
from numbact.checking.tolerance import Backward, step_sizes
from numbact.core.dtypes import Array

# Tied entries are first moved by these fractions of themselves, to get them off unrelated kinks.
_SHIFTS = (-0.02, -0.035)
_SUDDEN = 0.1  # a gradient that a tiny perturbation changes by this fraction is at a kink
_ALLOWED = 0.05  # a share that is counted twice, or not at all, is a far larger error
_ALLOWED_NARROW = 0.25  # a narrow dtype rounds more, so it may differ from a finer one by this
_ALLOWED_POWER = 0.2  # in float64, eps to this power is tighter, and still far above rounding
_MAX_TIES = 8  # only so many ties are checked one by one, because each costs many calls
_PERTURBATIONS = 8  # a single perturbation may leave the same entry in the middle of a tie


def check(context: Context) -> None:
    input_indices = [
        input_index
        for input_index, each in enumerate(context.gradients)
        if each is not None and each.size
    ]
    if not input_indices or not context.y.size:
        return
    backwards = [Backward(context, input_index) for input_index in input_indices]
    tied = [_entries_at_kinks(backward) for backward in backwards]
    for tie in _ties(backwards, _with_equals(backwards, tied)):
        if all(_disagrees(backwards, tie, shift) for shift in _SHIFTS):
            input_index, entries = next(
                (n, e) for n, e in zip(input_indices, tie, strict=True) if e.size
            )
            message = "the shares of tied entries do not add up to the gradient"
            gradient = np.asarray(context.gradients[input_index]).ravel()
            context.fail(
                context.finding(input_index, "slope", message, entries, gradient[entries[0]])
            )
            return


def _entries_at_kinks(backward: Backward) -> Array:
    usual = backward(backward.arguments, backward.call_dtype)
    is_sudden = np.zeros(usual.size, bool)
    for other in islice(backward.perturbed_gradients(backward.tie_break_size), _PERTURBATIONS):
        is_sudden |= np.abs(other - usual) > _SUDDEN * np.abs(usual)
    x = backward.context.subject.inputs[backward.input_index]
    return np.flatnonzero(is_sudden & np.isfinite(x).ravel())


def _sizes(backward: Backward, entries: Array | slice) -> Array:
    x = backward.context.subject.inputs[backward.input_index]
    return np.asarray(np.abs(x.flat[entries].astype(float)))


def _with_equals(backwards: list[Backward], tied: list[Array]) -> list[Array]:
    """Add the entries equal to a tied one, whose gradient a tie-break may miss, as in a median."""
    sizes = np.concatenate([*map(_sizes, backwards, tied)])
    if not sizes.size:
        return tied
    return [np.flatnonzero(np.isin(_sizes(each, slice(None)), sizes)) for each in backwards]


def _ties(backwards: list[Backward], tied: list[Array]) -> Iterator[list[Array]]:
    """All tied entries at once, then one tie at a time, because large ties can mask a small one."""
    if sum(entries.size for entries in tied) >= 2:
        yield tied
    context, sizes = backwards[0].context, [*map(_sizes, backwards, tied)]
    values, counts = np.unique(np.concatenate(sizes), return_counts=True)
    shared = values[counts > 1] if values.size > 1 else values[:0]
    # Always include the smallest value, because it may be 0, where ties are most common.
    for value in [*shared[:1], *context.rng.permutation(shared[1:])[: _MAX_TIES - 1]]:
        yield [entries[own == value] for entries, own in zip(tied, sizes, strict=True)]


def _disagrees(backwards: list[Backward], tied: list[Array], shift: float) -> bool:
    """Whether the analytic and numerical slopes differ when the tied entries move together."""
    context, dtype = backwards[0].context, backwards[0].call_dtype
    inputs = context.subject.inputs
    values = [
        inputs[b.input_index].flat[e].astype(float) for b, e in zip(backwards, tied, strict=True)
    ]
    starts = [rounded(x + shift * step_sizes(x), context.subject.dtype) for x in values]

    def scaled(factor: float) -> list[Array]:
        moved = list(inputs)
        for backward, entries, start in zip(backwards, tied, starts, strict=True):
            moved[backward.input_index] = inputs[backward.input_index].astype(np.float64)
            moved[backward.input_index].flat[entries] = factor * start
        return moved

    def terms_in(dtype: DType) -> Array:
        parts = zip(backwards, tied, starts, strict=True)
        return np.concatenate([b([context.grad, *scaled(1)], dtype)[e] * x for b, e, x in parts])

    terms = terms_in(dtype)
    try:
        projection = Projection(context, scaled(1))
    except Exception:  # outside the domain
        return False
    if (tested := context.subject.dtype) != dtype:
        rounding = reduction_budget(tested) * epsilon(tested) * projection.magnitude
        rounding += smallest_normal(tested)
        if abs((terms_in(tested) - terms).sum()) > _ALLOWED_NARROW * np.abs(terms).sum() + rounding:
            return True
    noise = reduction_budget(dtype) * epsilon(backwards[0].precision) * projection.magnitude
    share = min(_ALLOWED, epsilon(backwards[0].precision) ** _ALLOWED_POWER)
    allowed = (share + context.options.rtol) * np.linalg.norm(terms)
    analytic, slack = np.array([terms.sum()]), np.array([allowed + noise])

    def along(_: Array, factors: Array) -> Array:
        return np.array([projection(scaled(factor)) for factor in factors])

    lines = Lines(np.ones(1), along, context.precision, projection.magnitude)
    slopes = differences.estimate_with_noise(lines, analytic, slack, 0, False)[0]
    return bool(slopes.distance(analytic)[0] > slack[0] and not slopes.is_kink[0])
