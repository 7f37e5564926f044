"""Hold a backward in the dtype under test to its own, already checked, result in a finer one.

Rounding can carry a value across a kink, or ruin an entry by chance. So the two are compared
at several points around the user's. An entry is wrong if it is off at nearly all of them, or
far off at the user's own with no kink nearby.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from numbact.checking.context import signed_grad
from numbact.checking.pieces import pieces
from numbact.checking.precision import epsilon, largest, summed_roundings
from numbact.checking.resolution import relative
from numbact.checking.tolerance import SHAKE_MARGIN, Tolerance, own_rounding
from numbact.core.dtypes import BFLOAT16, Array

_TRIALS, _MAY_AGREE = 12, 2  # an entry that agrees in more trials than this is not wrong
_JITTER = 1.5  # how far from the user's inputs the other trials are, in eps
_REACH, _MOST_SHAKES = 4, 64  # a kink within so many eps is looked for so many times
_TIE_SHAKE = 64  # in eps of the finer dtype: enough to break a tie, too little to change the rest
_TIE_CHANGE = 1 / 4  # a gradient that so small a shake changes by this fraction is at a tie
_NOISE_CHANGE = 1 / 2  # an entry that a shake changes by this fraction has no correct digit


class _Tally:
    """For each entry, what the trials have shown so far."""

    def __init__(self, tolerance: Tolerance) -> None:
        self.tolerance, count = tolerance, tolerance.gradient.size
        self.off, self.wrong = np.zeros(count, np.int8), np.zeros(count, np.int8)
        # The resolutions of the coarsest trials, in falling order. Two digits are enough.
        self.coarsest = np.zeros((_MAY_AGREE + 1, count), BFLOAT16.dtype)

    def add(self, arguments: Sequence[Array], expected: Array) -> None:
        backward = self.tolerance.backward
        dtype = backward.context.subject.dtype
        limits, got = _limits(self.tolerance, arguments, expected), backward(arguments, dtype)
        for part, slack, allowed in limits:
            error = _error(got[part], expected[part], largest(dtype))
            self.off[part] += error > slack
            self.wrong[part] += error > allowed
            visible = relative(allowed + error, expected[part]).astype(BFLOAT16.dtype)
            for row in self.coarsest[:, part]:
                row[:], visible = np.maximum(row, visible), np.minimum(row, visible)


def check(tolerance: Tolerance, tested: Array, is_zero: Array) -> Array:
    """Report what is off. Returns the relative error that would have failed at each entry."""
    backward, precise = tolerance.backward, tolerance.gradient
    context, tally = backward.context, _Tally(tolerance)
    tally.add(backward.arguments, precise)
    is_odd = tally.wrong > 0  # at the user's own point
    for _ in range(_TRIALS - 1):
        tally.add(*_nearby(tolerance))

    has_failed = tally.wrong >= _TRIALS - _MAY_AGREE
    if not has_failed.any():
        has_failed[_unexplained(tolerance, tested, np.flatnonzero(is_odd))] = True
    for is_wrong, is_off in ((True, has_failed), (False, tally.off >= _TRIALS - _MAY_AGREE)):
        if (entries := np.flatnonzero(is_off)).size:
            entries = entries[np.argsort(-np.abs(tested - precise)[entries])]
            context.record(backward.number, is_wrong, entries, tested[entries], precise[entries])
            break
    result, dtype = np.array(tally.coarsest[-1], np.float32), context.subject.dtype
    # At a tie a shake changes the gradient wholly. If both runs chose alike, all is well.
    change = backward.change(backward.arguments, precise, epsilon(backward.precision) * _TIE_SHAKE)
    for part in pieces(precise.size):
        own = precise[part]
        is_exact = _error(tested[part], own, largest(dtype)) <= own_rounding(own, dtype)
        result[part][is_zero[part] | (is_exact & (change[part] > _TIE_CHANGE * np.abs(own)))] = 0
    result[is_odd] = np.inf
    result[has_failed] = 0
    return result


def _unexplained(tolerance: Tolerance, tested: Array, entries: Array) -> Array:
    """Those of the entries that are further off than any small shake moves the finer gradient."""
    backward, precise = tolerance.backward, tolerance.gradient
    dtype = backward.context.subject.dtype
    eps, error = epsilon(dtype), _error(tested[entries], precise[entries], largest(dtype))
    # An entry that is a small difference of terms can be off by the rounding of those.
    is_open = error > summed_roundings(dtype) * eps * tolerance.typical
    shaken = islice(backward.around(_REACH * eps), _MOST_SHAKES)
    while is_open.any() and (gradient := next(shaken, None)) is not None:
        change = np.abs(gradient[entries] - precise[entries])
        # Where terms cancel wholly, the entry is noise, and says nothing of their size.
        is_noise = change >= _NOISE_CHANGE * np.abs(precise[entries])
        is_open &= error > _REACH * change + is_noise * eps * tolerance.most_cancelled(dtype)
    return np.asarray(entries[is_open])


def _nearby(tolerance: Tolerance) -> tuple[Sequence[Array], Array]:
    """Other arguments, and the finer gradient there."""
    backward, context = tolerance.backward, tolerance.backward.context
    dtype = context.subject.dtype
    grad = signed_grad(context.y.shape, dtype, context.rng).astype(dtype)
    shaken = backward.shaken(backward.arguments, _JITTER * epsilon(dtype))
    _, *jittered = (each.astype(dtype) for each in shaken)
    expected = backward([grad, *jittered], backward.calling)
    if (np.isfinite(expected) | ~np.isfinite(tolerance.gradient)).all():
        return [grad, *jittered], expected
    arguments = [grad, *context.subject.inputs]  # the jitter has left the domain
    return arguments, backward(arguments, backward.calling)


def _error(got: Array, expected: Array, most: float) -> Array:
    """An infinity counts as the largest float. NaN is reported elsewhere."""
    error = np.abs(np.clip(got, -most, most) - np.clip(expected, -most, most))
    return np.asarray(np.nan_to_num(error, copy=False))


def _limits(
    tolerance: Tolerance, arguments: Sequence[Array], expected: Array
) -> Iterator[tuple[slice, Array, Array]]:
    """By pieces, the errors up to which an entry is right, and up to which it is only noted."""
    backward = tolerance.backward
    dtype = backward.context.subject.dtype
    eps, fine = epsilon(dtype), epsilon(backward.precision)
    # Rounding inside the function is like shaking its arguments, and may cross kinks as that does.
    shaken = backward.change(arguments, expected, eps / 2).astype(np.float32)
    # A long sum in the narrow dtype loses as many of its digits as the finer run does of its own.
    noise = backward.change(arguments, expected, fine)
    noise *= SHAKE_MARGIN / 2 * eps / fine
    # A gradient that is all noise, as that of a sum of shares, may show none in one run.
    cancelled = tolerance.most_cancelled(dtype)
    floor = eps * cancelled if tolerance.typical <= fine * cancelled else 0.0

    def of(part: slice) -> tuple[slice, Array, Array]:
        slack = SHAKE_MARGIN * shaken[part].astype(np.float64) + own_rounding(expected[part], dtype)
        slack += np.minimum(noise[part], summed_roundings(dtype) * eps * tolerance.typical) + floor
        return part, slack, slack + tolerance.excuse(part, noise[part])

    return map(of, pieces(expected.size))
