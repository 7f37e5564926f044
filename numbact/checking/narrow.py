"""Compare a backward in the dtype under test with its already checked result in a finer dtype.

Rounding can carry a value across a kink, or ruin an entry by chance. So the two are compared at
several points near the user's inputs. An entry is wrong if it is off at nearly all of them, or if
it is far off at the user's inputs and there is no kink nearby.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from numbact.checking.chunks import chunks
from numbact.checking.context import signed_grad
from numbact.checking.precision import epsilon, largest, reduction_budget
from numbact.checking.resolution import relative
from numbact.checking.tolerance import PERTURBATION_MARGIN, Tolerance, rounding_slack
from numbact.core.dtypes import BFLOAT16, Array

_TRIALS, _MAY_AGREE = 12, 2  # an entry that agrees in more trials than this is not wrong
_JITTER = 1.5  # how far from the user's inputs the other trials are, in eps
# A kink within this many eps is sought with up to this many perturbations.
_KINK_RADIUS, _MAX_PERTURBATIONS = 4, 64
_TIE_PERTURBATION = 64  # in eps of the finer dtype: breaks a tie, and changes little else
_TIE_CHANGE = 1 / 4  # a gradient that this changes by such a fraction is at a tie
_NOISE_CHANGE = 1 / 2  # an entry that a perturbation changes so much has no correct digit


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
            detectable = relative(allowed + error, expected[part]).astype(BFLOAT16.dtype)
            for row in self.coarsest[:, part]:
                row[:], detectable = np.maximum(row, detectable), np.minimum(row, detectable)


def check(tolerance: Tolerance, tested: Array, is_zero: Array) -> Array:
    """Report wrong entries. Returns the relative error that would have failed at each entry."""
    backward, precise = tolerance.backward, tolerance.gradient
    context, tally = backward.context, _Tally(tolerance)
    tally.add(backward.arguments, precise)
    is_wrong_at_inputs = tally.wrong > 0  # at the user's own point
    for _ in range(_TRIALS - 1):
        tally.add(*_nearby(tolerance))

    has_failed = tally.wrong >= _TRIALS - _MAY_AGREE
    if not has_failed.any():
        has_failed[_unexplained(tolerance, tested, np.flatnonzero(is_wrong_at_inputs))] = True
    for is_wrong, is_off in ((True, has_failed), (False, tally.off >= _TRIALS - _MAY_AGREE)):
        if (entries := np.flatnonzero(is_off)).size:
            entries = entries[np.argsort(-np.abs(tested - precise)[entries])]
            context.record(
                backward.input_index, is_wrong, entries, tested[entries], precise[entries]
            )
            break
    result, dtype = np.array(tally.coarsest[-1], np.float32), context.subject.dtype
    # At a tie, a tiny perturbation changes the gradient completely, so no resolution can be
    # measured. Such an entry counts as checked if both dtypes broke the tie in the same way.
    change = backward.sensitivity(
        backward.arguments, precise, epsilon(backward.precision) * _TIE_PERTURBATION
    )
    for part in chunks(precise.size):
        reference = precise[part]
        is_exact = _error(tested[part], reference, largest(dtype)) <= rounding_slack(
            reference, dtype
        )
        result[part][
            is_zero[part] | (is_exact & (change[part] > _TIE_CHANGE * np.abs(reference)))
        ] = 0
    result[is_wrong_at_inputs] = np.inf
    result[has_failed] = 0
    return result


def _unexplained(tolerance: Tolerance, tested: Array, entries: Array) -> Array:
    """The entries whose error is larger than any small perturbation of the inputs explains."""
    backward, precise = tolerance.backward, tolerance.gradient
    dtype = backward.context.subject.dtype
    eps, error = epsilon(dtype), _error(tested[entries], precise[entries], largest(dtype))
    # An entry that is a small difference of terms can be off by the rounding of those.
    is_open = error > reduction_budget(dtype) * eps * tolerance.typical
    perturbed = islice(backward.perturbed_gradients(_KINK_RADIUS * eps), _MAX_PERTURBATIONS)
    while is_open.any() and (gradient := next(perturbed, None)) is not None:
        change = np.abs(gradient[entries] - precise[entries])
        # If the terms cancel completely, the entry is only noise and does not show their size.
        is_noise = change >= _NOISE_CHANGE * np.abs(precise[entries])
        is_open &= error > _KINK_RADIUS * change + is_noise * eps * tolerance.max_cancellation(
            dtype
        )
    return np.asarray(entries[is_open])


def _nearby(tolerance: Tolerance) -> tuple[Sequence[Array], Array]:
    """Arguments a few roundings away from the user's, and the finer gradient there."""
    backward, context = tolerance.backward, tolerance.backward.context
    dtype = context.subject.dtype
    grad = signed_grad(context.y.shape, dtype, context.rng).astype(dtype)
    perturbed = backward.perturbed(backward.arguments, _JITTER * epsilon(dtype))
    _, *jittered = (each.astype(dtype) for each in perturbed)
    expected = backward([grad, *jittered], backward.call_dtype)
    if (np.isfinite(expected) | ~np.isfinite(tolerance.gradient)).all():
        return [grad, *jittered], expected
    arguments = [grad, *context.subject.inputs]  # the jitter has left the domain
    return arguments, backward(arguments, backward.call_dtype)


def _error(got: Array, expected: Array, limit: float) -> Array:
    """The absolute error, where an infinity counts as `limit`. NaN is reported elsewhere."""
    error = np.abs(np.clip(got, -limit, limit) - np.clip(expected, -limit, limit))
    return np.asarray(np.nan_to_num(error, copy=False))


def _limits(
    tolerance: Tolerance, arguments: Sequence[Array], expected: Array
) -> Iterator[tuple[slice, Array, Array]]:
    """For each chunk: its slice, the largest error that is right, and the largest only noted."""
    backward = tolerance.backward
    dtype = backward.context.subject.dtype
    eps, fine = epsilon(dtype), epsilon(backward.precision)
    # Rounding inside the function acts like a perturbation of its arguments, and can cross the same
    # kinks.
    perturbed = backward.sensitivity(arguments, expected, eps / 2).astype(np.float32)
    # A long sum loses as many eps in the narrow dtype as it does in the finer one.
    noise = backward.sensitivity(arguments, expected, fine)
    noise *= PERTURBATION_MARGIN / 2 * eps / fine
    # A gradient that is exactly 0 in theory, such as that of softmax(x).sum(), is only noise in
    # practice, and one run may happen to show none.
    cancelled = tolerance.max_cancellation(dtype)
    floor = eps * cancelled if tolerance.typical <= fine * cancelled else 0.0

    def of(part: slice) -> tuple[slice, Array, Array]:
        slack = PERTURBATION_MARGIN * perturbed[part].astype(np.float64) + rounding_slack(
            expected[part], dtype
        )
        slack += np.minimum(noise[part], reduction_budget(dtype) * eps * tolerance.typical) + floor
        slack += tolerance.approximation(expected[part])
        return part, slack, slack + tolerance.allowance(part, noise[part])

    return map(of, chunks(expected.size))
