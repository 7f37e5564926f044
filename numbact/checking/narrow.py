"""Hold a backward in the dtype under test to its own, already checked, result in a finer one.

Rounding can carry a value across a kink, or ruin an entry by chance. So the two are compared
at several points around the user's, and an entry is wrong only if it is off at nearly all.
"""

from collections.abc import Sequence

import numpy as np

from numbact.checking.context import signed_grad
from numbact.checking.precision import epsilon, largest, roundings
from numbact.checking.resolution import relative
from numbact.checking.tolerance import SHAKE_MARGIN, Tolerance, own_rounding
from numbact.dtypes import Array

_TRIALS, _MAY_AGREE = 12, 2  # an entry that agrees in more trials than this is not wrong
_JITTER = 1.5  # how far from the user's inputs the other trials are, in eps


def check(tolerance: Tolerance, tested: Array, is_zero: Array) -> Array:
    """Report what is off. Returns the relative error that would have failed at each entry."""
    backward, precise = tolerance.backward, tolerance.gradient
    context, count = backward.context, precise.size
    off, wrong = np.zeros(count, np.int8), np.zeros(count, np.int8)
    coarsest = np.zeros((_MAY_AGREE + 1, count), np.float32)  # of the trials, in falling order
    for trial in range(_TRIALS):
        arguments, got, expected = (
            _nearby(tolerance) if trial else (backward.arguments, tested, precise)
        )
        error = _error(got, expected, largest(context.subject.dtype))
        slack, allowed = _limits(tolerance, arguments, expected)
        off += error > slack
        wrong += error > allowed
        if not trial:
            is_odd = error > allowed
            is_exact = error <= own_rounding(expected, context.subject.dtype)
        visible = relative(allowed + error, expected).astype(np.float32)
        for row in coarsest:
            row[:], visible = np.maximum(row, visible), np.minimum(row, visible)

    for is_wrong, counts in ((True, wrong), (False, off)):
        if (entries := np.flatnonzero(counts >= _TRIALS - _MAY_AGREE)).size:
            entries = entries[np.argsort(-np.abs(tested - precise)[entries])]
            context.record(backward.number, is_wrong, entries, tested[entries], precise[entries])
            break
    # At a tie a shake changes the gradient wholly. If both runs chose alike, all is well.
    is_tie = backward.change(backward.arguments, precise, epsilon(backward.precision) * 64) > (
        np.abs(precise) / 4
    )
    result = np.where(is_zero | (is_tie & is_exact), 0, coarsest[-1])
    result[is_odd] = np.inf
    result[wrong >= _TRIALS - _MAY_AGREE] = 0
    return result


def _nearby(tolerance: Tolerance) -> tuple[Sequence[Array], Array, Array]:
    """Other arguments, and the gradient there in the dtype under test and in the finer one."""
    backward, context = tolerance.backward, tolerance.backward.context
    dtype, grad = (
        context.subject.dtype,
        signed_grad(context.y.shape, context.subject.dtype, context.rng),
    )
    jittered = backward.shaken(backward.arguments, _JITTER * epsilon(dtype))
    for inputs in (jittered[1:], backward.arguments[1:]):
        arguments = [each.astype(dtype) for each in (grad, *inputs)]
        expected = backward(arguments, backward.calling)
        if (np.isfinite(expected) | ~np.isfinite(tolerance.gradient)).all():
            break  # otherwise the jitter has left the domain
    return arguments, backward(arguments, dtype), expected


def _error(got: Array, expected: Array, most: float) -> Array:
    """An infinity counts as the largest float. NaN is reported elsewhere."""
    error = np.abs(np.clip(got, -most, most) - np.clip(expected, -most, most))
    return np.asarray(np.nan_to_num(error, copy=False))


def _limits(
    tolerance: Tolerance, arguments: Sequence[Array], expected: Array
) -> tuple[Array, Array]:
    """The errors up to which an entry is right, and up to which it is only noted."""
    backward = tolerance.backward
    dtype = backward.context.subject.dtype
    eps, fine = epsilon(dtype), epsilon(backward.precision)
    # Rounding inside the function is like shaking its arguments, and may cross kinks as that does.
    slack = SHAKE_MARGIN * backward.change(arguments, expected, eps / 2)
    slack += own_rounding(expected, dtype)
    # A long sum in the narrow dtype loses as many of its digits as the finer run does of its own.
    noise = SHAKE_MARGIN / 2 * eps / fine * backward.change(arguments, expected, fine)
    slack += np.minimum(noise, 2 * roundings(dtype) * eps * tolerance.typical)
    return slack, slack + tolerance.excuse(noise=noise)
