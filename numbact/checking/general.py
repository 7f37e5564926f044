"""Check one input of any function along random directions, without forming its Jacobian.

A whole group of entries is moved at once. A group that disagrees is bisected until one entry is
left. Only a single entry can fail the check, because along a mixed direction kinks can make a right
gradient look wrong, or a wrong one right.
"""

from contextlib import suppress

import numpy as np

from numbact.checking import advice, differences, narrow, resolution
from numbact.checking.calls import BudgetSpent
from numbact.checking.chunks import chunks
from numbact.checking.context import Context
from numbact.checking.differences import Slopes
from numbact.checking.directions import Directions, single_entry, size, split
from numbact.checking.precision import OVERFLOW_MARGIN, largest
from numbact.checking.tolerance import Backward, Tolerance
from numbact.core.dtypes import Array

# Each group costs some calls of the forward, so groups times elements is held near _WORK.
_WORK, _MIN_GROUPS, _MAX_GROUPS = 1 << 19, 2, 256
_MAX_SEARCHES = 8  # only so many groups are bisected, because each search costs many calls
_ENOUGH_ENTRIES = 3  # so many wrong entries are enough to suggest a cause
# A tie is broken at random so many times: few where it seems to have no effect, many at a kink.
_MIN_TIE_BREAKS, _MAX_TIE_BREAKS = 16, 1000
_GROUPS_PER_NOISE_SAMPLE = 64  # measuring the forward's noise at one entry costs about as much
_SEARCH_MARGIN = 3  # an entry's error must also stand out in each smaller group on the way to it
# Differences within this relative or absolute error have converged, so the slope is finite.
_CONVERGED_RTOL, _CONVERGED_ATOL = 1e-3, 1e-9
_MIN_TIE_SIZE = 3  # in a tie of two, the one-sided slopes already span every valid share
_TIE_RTOL = 1e-3  # breaking a tie moves the inputs, and so the slopes, by a little


def check(context: Context, input_index: int) -> None:
    subject, tested = context.subject, context.gradients[input_index]
    backward = Backward(context, input_index)
    assert tested is not None
    tested, is_inside = tested.ravel(), np.isfinite(subject.inputs[input_index]).ravel()
    if np.isfinite(context.y).all() and (bad := np.flatnonzero(np.isnan(tested) & is_inside)).size:
        message = "the gradient is NaN where the forward is finite"
        context.fail(context.finding(input_index, "nan-slope", message, bad, np.nan))

    # Check the formula in float64 if the backward can run in it. The result in the dtype under test
    # is then compared with the float64 result.
    has_finer = backward.precision != subject.dtype
    analytic = backward(backward.arguments, backward.call_dtype) if has_finer else tested
    usable = is_inside & np.isfinite(analytic) & ~np.isnan(tested)
    tolerance = Tolerance(backward, analytic)
    _check_infinities(context, input_index, analytic, is_inside & np.isinf(analytic))
    failures = len(context.report.failures)
    detectable, is_zero = _Search(tolerance, usable).run()
    if has_finer and len(context.report.failures) == failures:
        np.maximum(detectable, narrow.check(tolerance, tested, is_zero), out=detectable)
    context.count(detectable[usable], int(np.count_nonzero(~usable)))


def _check_infinities(
    context: Context, input_index: int, analytic: Array, is_infinite: Array
) -> None:
    """An infinite gradient is right only where the differences overflow or grow without end."""
    if not is_infinite.any() or not np.isfinite(context.y).all():
        return
    directions = Directions(context, input_index, analytic, np.zeros(analytic.size), is_infinite)
    for entry in context.rng.permutation(np.flatnonzero(is_infinite))[:_ENOUGH_ENTRIES, None]:
        slopes = directions.compare([single_entry(entry[0])]).slopes
        slope = np.abs(slopes.middle[0])
        has_converged = slopes.error[0] <= _CONVERGED_RTOL * slope + _CONVERGED_ATOL
        if has_converged and OVERFLOW_MARGIN * slope < largest(context.subject.dtype):
            context.record(input_index, True, entry, analytic[entry], slopes.middle)
            return


class _Search:
    """Searches for wrong entries, and tracks how large an error could go undetected in each."""

    def __init__(self, tolerance: Tolerance, usable: Array) -> None:
        backward, analytic = tolerance.backward, tolerance.gradient
        self.context, self.tolerance, self.usable = backward.context, tolerance, usable
        slack = tolerance.slack(backward.precision)
        self.is_zero = np.abs(analytic) <= slack  # zero within the backward's rounding error
        self.directions = Directions(self.context, backward.input_index, analytic, slack, usable)
        work = _WORK // (usable.size + self.context.y.size)
        self.count = int(np.clip(work, _MIN_GROUPS, _MAX_GROUPS))
        self.noise = self._sample_noise()
        self.detectable = np.full(usable.size, np.inf, np.float32)
        # Entry -> numerical slope, under True for failures and False for notes.
        self.found: dict[bool, dict[int, float]] = {True: {}, False: {}}

    def run(self) -> tuple[Array, Array]:
        """The relative error that would have failed at each entry, and which entries are 0."""
        context, entries = self.context, self.usable.size
        groups = split(slice(0, entries), min(self.count, entries))
        try:
            self._examine([group for group in groups if self.usable[group].any()])
            if entries > self.count and not self.found[True]:
                # Beside a kink or a far larger entry, an entry is better judged alone.
                cutoff = resolution.cutoff(self.detectable, context.subject.dtype)
                coarse = np.flatnonzero((self.detectable > cutoff) & self.usable)
                chosen = context.rng.choice(coarse, min(self.count, coarse.size), replace=False)
                self._examine([single_entry(entry) for entry in chosen])
        finally:  # what was found stands if the budget of calls runs out
            self._report()
        self.detectable[[*self.found[True]]] = 0
        return self.detectable, self.is_zero

    def _report(self) -> None:
        context, input_index = self.context, self.directions.input_index
        for is_wrong, found in self.found.items():
            if found:
                places, expected = np.array([*found]), np.array([*found.values()])
                got, hint = self.directions.analytic[places], None
                with suppress(BudgetSpent):
                    hint = is_wrong and (
                        advice.for_wrong_slopes(context, input_index, got, expected)
                        or advice.for_symmetry(self.directions, places[0])
                    )
                context.record(input_index, is_wrong, places, got, expected, hint or None)

    def _sample_noise(self) -> float:
        """The forward's noise at a few entries. In large groups it is minor, and not measured."""
        if not (count := self.count // _GROUPS_PER_NOISE_SAMPLE) or not self.usable.any():
            return 0.0
        entries = np.unique(self.context.rng.choice(np.flatnonzero(self.usable), count))
        return float(
            differences.measured_noise(self.directions.lines([*map(single_entry, entries)])).max()
        )

    def _examine(self, groups: list[slice]) -> None:
        if not groups:
            return
        found = self.directions.compare(groups)
        slopes, excess = found.slopes, found.excess
        undetected = (
            found.slack + slopes.max_distance(found.analytic) + slopes.noise_error(self.noise)
        )
        for group, amount, is_kink, error in zip(
            groups, undetected, slopes.is_kink, slopes.error, strict=True
        ):
            self._record_resolution(
                group, amount, size(group) == 1 and is_kink and np.isfinite(error)
            )
        enough = _ENOUGH_ENTRIES if self.count > _MAX_SEARCHES else 1
        order = np.argsort(-np.nan_to_num(excess / (found.slack + slopes.error)))
        for rank, suspect in enumerate(order[excess[order] > 0]):
            if len(self.found[True]) >= enough:
                break
            if size(group := groups[suspect]) > 1:
                self.detectable[group] = (
                    np.inf
                )  # whatever made it disagree could hide another error
                if rank >= _MAX_SEARCHES:
                    continue
            if (entry := self.directions.bisect(group)) is not None:
                self._judge(entry)

    def _record_resolution(self, group: slice, undetected: float, is_kink: bool) -> None:
        """Record each entry's resolution, given the error `undetected` along the direction."""
        context, tolerance = self.context, self.tolerance
        margin = _SEARCH_MARGIN if size(group) > 1 else 1
        direction = self.directions.direction(group)
        for chunk in chunks(direction.size):
            part = slice(group.start + chunk.start, group.start + chunk.stop)
            hidden = margin * undetected / np.abs(direction[chunk])
            allowed = tolerance.slack(context.subject.dtype, part) + tolerance.allowance(part)
            detectable = resolution.relative(hidden + allowed, tolerance.gradient[part])
            # A slope of 0 has no relative error, and at a kink a range of slopes is right.
            detectable[self.is_zero[part] & (hidden <= tolerance.negligible) | is_kink] = 0
            self.detectable[part] = np.minimum(self.detectable[part], detectable)

    def _judge(self, entry: int) -> None:
        """Check one suspect entry with measured noise, and record it if it is still off."""
        group, tolerance = single_entry(entry), self.tolerance
        comparison = self.directions.compare([group], measure_noise=True)
        over = comparison.slopes.distance(comparison.analytic) - tolerance.slack(
            self.context.subject.dtype, group
        )
        if over[0] > 0:
            self.detectable[entry] = np.inf
            if not self._is_share_of_tie(entry, comparison.slopes):
                self.found[bool(over > tolerance.allowance(group))][entry] = (
                    comparison.slopes.middle[0]
                )

    def _is_share_of_tie(self, entry: int, slopes: Slopes) -> bool:
        """Whether the entry has a valid share of a tie between three or more equal entries.

        Such a share need not lie between the one-sided slopes. It is accepted if both it and the
        numerical slope lie within the range of gradients that random tie-breaks give.
        """
        x, backward = self.directions.x, self.tolerance.backward
        if np.count_nonzero(x == x[entry]) < _MIN_TIE_SIZE:
            return False
        analytic, measured = self.tolerance.gradient[entry], slopes.middle[0]
        slack = _TIE_RTOL * abs(analytic - measured)
        low, high = np.inf, -np.inf
        for count, gradient in enumerate(backward.perturbed_gradients(backward.tie_break_size)):
            low, high = min(low, gradient[entry]), max(high, gradient[entry])
            if low - slack <= min(analytic, measured) and max(analytic, measured) <= high + slack:
                return True
            is_smooth = not slopes.is_kink[0] and max(high - analytic, analytic - low) <= slack
            if count > (_MIN_TIE_BREAKS if is_smooth else _MAX_TIE_BREAKS):
                break
        return False
