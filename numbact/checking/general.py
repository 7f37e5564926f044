"""Check one input of any function, along random directions, without forming its Jacobian.

A group of entries is moved at once. A group that disagrees is halved until one entry is left,
and only a single entry can fail: along a mixed direction, kinks can excuse or accuse wrongly.
"""

import numpy as np

from numbact.checking import differences, narrow, resolution
from numbact.checking.context import Context
from numbact.checking.differences import Slopes
from numbact.checking.directions import Directions, alone, size, split
from numbact.checking.pieces import pieces
from numbact.checking.precision import OVERFLOW_MARGIN, largest
from numbact.checking.tolerance import Backward, Tolerance
from numbact.core.dtypes import Array

# Each group costs some calls of the forward, so groups times elements is held near _WORK.
_WORK, _FEWEST_GROUPS, _MOST_GROUPS = 1 << 19, 2, 256
_MOST_SEARCHES = 8  # only so many groups are bisected, because each search costs many calls
_ENOUGH_ENTRIES = 3  # so many wrong entries are enough to suggest a cause
# A tie is broken at random so many times: few where it seems to have no effect, many at a kink.
_FEWEST_TIE_BREAKS, _MOST_TIE_BREAKS = 16, 1000
_GROUPS_PER_NOISE_SAMPLE = 64  # measuring the forward's noise at one entry costs about as much
_SEARCH_MARGIN = 3  # an entry's error must also stand out in each smaller group on the way to it
# Differences within this relative or absolute error have converged, so the slope is finite.
_CONVERGED_RTOL, _CONVERGED_ATOL = 1e-3, 1e-9
_MIN_TIE_SIZE = 3  # in a tie of two, the one-sided slopes already span every valid share
_TIE_RTOL = 1e-3  # breaking a tie moves the inputs, and so the slopes, by a little


def check(context: Context, number: int) -> None:
    subject, tested = context.subject, context.gradients[number]
    backward = Backward(context, number)
    assert tested is not None
    tested, is_inside = tested.ravel(), np.isfinite(subject.inputs[number]).ravel()
    if np.isfinite(context.y).all() and (bad := np.flatnonzero(np.isnan(tested) & is_inside)).size:
        message = "the gradient is NaN where the forward is finite"
        context.fail(context.finding(number, "nan-slope", message, bad, np.nan))

    # The formula is best judged in float64. The dtype's own run is then held to that one.
    has_finer = backward.precision != subject.dtype
    claimed = backward(backward.arguments, backward.calling) if has_finer else tested
    usable = is_inside & np.isfinite(claimed) & ~np.isnan(tested)
    tolerance = Tolerance(backward, claimed)
    _check_infinities(context, number, claimed, is_inside & np.isinf(claimed))
    failures = len(context.report.failures)
    visible, is_zero = _Search(tolerance, usable).run()
    if has_finer and len(context.report.failures) == failures:
        np.maximum(visible, narrow.check(tolerance, tested, is_zero), out=visible)
    context.count(visible[usable], int(np.count_nonzero(~usable)))


def _check_infinities(context: Context, number: int, claimed: Array, is_infinite: Array) -> None:
    """An infinite gradient is right only where the differences overflow or grow without end."""
    if not is_infinite.any() or not np.isfinite(context.y).all():
        return
    directions = Directions(context, number, claimed, np.zeros(claimed.size), is_infinite)
    for entry in context.rng.permutation(np.flatnonzero(is_infinite))[:_ENOUGH_ENTRIES, None]:
        slopes = directions.compare([alone(entry[0])]).slopes
        slope = np.abs(slopes.middle[0])
        has_converged = slopes.error[0] <= _CONVERGED_RTOL * slope + _CONVERGED_ATOL
        if has_converged and OVERFLOW_MARGIN * slope < largest(context.subject.dtype):
            context.record(number, True, entry, claimed[entry], slopes.middle)
            return


class _Search:
    """Looks for wrong entries, and keeps track of how large an error could hide in each."""

    def __init__(self, tolerance: Tolerance, usable: Array) -> None:
        backward, claimed = tolerance.backward, tolerance.gradient
        self.context, self.tolerance, self.usable = backward.context, tolerance, usable
        slack = tolerance.slack(backward.precision)
        self.is_zero = np.abs(claimed) <= slack  # as far as the backward's rounding can tell
        self.directions = Directions(self.context, backward.number, claimed, slack, usable)
        work = _WORK // (usable.size + self.context.y.size)
        self.count = int(np.clip(work, _FEWEST_GROUPS, _MOST_GROUPS))
        self.noise = self._sample_noise()
        self.visible = np.full(usable.size, np.inf, np.float32)
        self.found: dict[bool, dict[int, float]] = {True: {}, False: {}}  # wrong, or only noted

    def run(self) -> tuple[Array, Array]:
        """The relative error that would have failed at each entry, and which entries are 0."""
        context, entries = self.context, self.usable.size
        groups = split(slice(0, entries), min(self.count, entries))
        self._examine([group for group in groups if self.usable[group].any()])
        if entries > self.count and not self.found[True]:
            # Beside a kink or a far larger entry, an entry is better judged alone.
            cutoff = resolution.cutoff(self.visible, context.subject.dtype)
            coarse = np.flatnonzero((self.visible > cutoff) & self.usable)
            chosen = context.rng.choice(coarse, min(self.count, coarse.size), replace=False)
            self._examine([alone(entry) for entry in chosen])
        for is_wrong, found in self.found.items():
            if found:
                places, expected = np.array([*found]), np.array([*found.values()])
                got = self.directions.claimed[places]
                context.record(self.directions.number, is_wrong, places, got, expected)
        self.visible[[*self.found[True]]] = 0
        return self.visible, self.is_zero

    def _sample_noise(self) -> float:
        """The forward's noise at a few entries. In large groups their own errors outweigh it."""
        if not (count := self.count // _GROUPS_PER_NOISE_SAMPLE) or not self.usable.any():
            return 0.0
        entries = np.unique(self.context.rng.choice(np.flatnonzero(self.usable), count))
        return float(
            differences.measured_noise(self.directions.lines([*map(alone, entries)])).max()
        )

    def _examine(self, groups: list[slice]) -> None:
        if not groups:
            return
        found = self.directions.compare(groups)
        slopes, excess = found.slopes, found.excess
        unseen = found.slack + slopes.leeway(found.claimed) + slopes.widening(self.noise)
        for group, amount, is_kink, error in zip(
            groups, unseen, slopes.is_kink, slopes.error, strict=True
        ):
            self._rate(group, amount, size(group) == 1 and is_kink and np.isfinite(error))
        enough = _ENOUGH_ENTRIES if self.count > _MOST_SEARCHES else 1
        order = np.argsort(-np.nan_to_num(excess / (found.slack + slopes.error)))
        for rank, suspect in enumerate(order[excess[order] > 0]):
            if len(self.found[True]) >= enough:
                break
            if size(group := groups[suspect]) > 1:
                self.visible[group] = np.inf  # whatever made it disagree could hide another error
                if rank >= _MOST_SEARCHES:
                    continue
            if (entry := self.directions.culprit(group)) is not None:
                self._judge(entry)

    def _rate(self, group: slice, unseen: float, is_kink: bool) -> None:
        """Note what could hide in each entry, where `unseen` could along the group's direction."""
        context, tolerance = self.context, self.tolerance
        margin = _SEARCH_MARGIN if size(group) > 1 else 1
        way = self.directions.way(group)
        for piece in pieces(way.size):
            part = slice(group.start + piece.start, group.start + piece.stop)
            hidden = margin * unseen / np.abs(way[piece])
            allowed = tolerance.slack(context.subject.dtype, part) + tolerance.excuse(part)
            visible = resolution.relative(hidden + allowed, tolerance.gradient[part])
            # A slope of 0 has no relative error, and at a kink a range of slopes is right.
            visible[self.is_zero[part] & (hidden <= tolerance.negligible) | is_kink] = 0
            self.visible[part] = np.minimum(self.visible[part], visible)

    def _judge(self, entry: int) -> None:
        group, tolerance = alone(entry), self.tolerance
        own = self.directions.compare([group], is_last_word=True)
        over = own.slopes.distance(own.claimed) - tolerance.slack(self.context.subject.dtype, group)
        if over[0] > 0:
            self.visible[entry] = np.inf
            if not self._is_share_of_tie(entry, own.slopes):
                self.found[bool(over > tolerance.excuse(group))][entry] = own.slopes.middle[0]

    def _is_share_of_tie(self, entry: int, slopes: Slopes) -> bool:
        """Among three or more equal entries, one may rightly get a slope that neither side has.

        That and the measured slope must lie between those that it gets when the tie is broken.
        """
        x, backward = self.directions.x, self.tolerance.backward
        if np.count_nonzero(x == x[entry]) < _MIN_TIE_SIZE:
            return False
        claimed, measured = self.tolerance.gradient[entry], slopes.middle[0]
        slack = _TIE_RTOL * abs(claimed - measured)
        low, high = np.inf, -np.inf
        for count, gradient in enumerate(backward.around(backward.least_share)):
            low, high = min(low, gradient[entry]), max(high, gradient[entry])
            if low - slack <= min(claimed, measured) and max(claimed, measured) <= high + slack:
                return True
            is_smooth = not slopes.is_kink[0] and max(high - claimed, claimed - low) <= slack
            if count > (_FEWEST_TIE_BREAKS if is_smooth else _MOST_TIE_BREAKS):
                break
        return False
