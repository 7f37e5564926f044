"""Check one input of any function, along random directions, without forming its Jacobian.

A group of entries is moved at once. A group that disagrees is halved until one entry is left,
and only a single entry can fail: along a mixed direction, kinks can excuse or accuse wrongly.
"""

from collections.abc import Sequence

import numpy as np

from numbact.checking import differences
from numbact.checking.context import Context
from numbact.checking.differences import Lines, Slopes
from numbact.checking.precision import DType, epsilon, largest, rounded, roundings, smallest
from numbact.checking.report import Finding
from numbact.dtypes import FLOAT32, FLOAT64, Array

# Groups times elements, which sets the cost, and the bounds on the number of groups.
_WORK, _FEWEST_GROUPS, _MOST_GROUPS = 1 << 19, 2, 256
_MOST_SEARCHES, _ENOUGH_ENTRIES, _SHAKES = 8, 3, 8


class _Directions:
    """grad·f along directions in one input."""

    def __init__(self, context: Context, number: int, claimed: Array, slack: Array) -> None:
        self.context, self.number, self.claimed, self.slack = context, number, claimed, slack
        self.inputs = [each.astype(np.float64) for each in context.subject.inputs]
        self.x = self.inputs[number].ravel()
        self.is_finite = np.isfinite(context.y)
        self.y = context.subject.values(self.inputs, context.calling)[self.is_finite]
        self.grad = context.grad[self.is_finite]
        sizes = np.nan_to_num(np.abs(self.x), posinf=0)
        self.ways = np.maximum(sizes, sizes.mean() / 8 or 1) * context.rng.uniform(
            0.5, 1, sizes.size
        )
        self.ways *= context.rng.choice([-1, 1], sizes.size)

    def _value(self, group: Array, at: float) -> float:
        """A single entry is set to `at`. A group is at its start where `at` is 1."""
        moved, inputs = self.x.copy(), list(self.inputs)
        moved[group] = at if group.size == 1 else moved[group] + (at - 1) * self.ways[group]
        inputs[self.number] = moved.reshape(inputs[self.number].shape)
        try:
            y = self.context.subject.values(inputs, self.context.calling)[self.is_finite]
        except Exception:  # outside the domain
            return np.nan
        return float(np.sum(self.grad * (y - self.y)))

    def compare(
        self, groups: Sequence[Array], *, is_last_word: bool = False
    ) -> tuple[Slopes, Array, Array]:
        """For each group: the true slopes, the claimed ones and their tolerance."""

        def values(numbers: Array, at: Array) -> Array:
            return np.array([self._value(groups[n], t) for n, t in zip(numbers, at, strict=True)])

        ways = [self.ways[group] if group.size > 1 else 1.0 for group in groups]
        claimed = np.array([np.sum(self.claimed[g] * w) for g, w in zip(groups, ways, strict=True)])
        # The directions' signs are random, so the entries' errors add up in squares.
        slack = np.array(
            [np.linalg.norm(self.slack[g] * w) for g, w in zip(groups, ways, strict=True)]
        )
        starts = np.array([self.x[group[0]] if group.size == 1 else 1.0 for group in groups])
        magnitude = float(np.linalg.norm(self.grad * self.y))
        lines = Lines(starts, values, self.context.precision, magnitude)
        if is_last_word:
            return differences.confirmed(lines, claimed, slack), claimed, slack
        return differences.estimate(lines, claimed, slack, hasty=True), claimed, slack

    def culprit(self, group: Array) -> int | None:
        while group.size > 1:
            halves, excesses = np.array_split(group, 2), []
            for half in halves:
                slopes, claimed, slack = self.compare([half])
                excesses.append(slopes.distance(claimed)[0] - slack[0])
                if excesses[0] > 1e-3 * abs(claimed[0]):  # no need to try the other
                    break
            if not max(excesses) > 0:
                return None
            group = halves[np.argmax(excesses)]
        return int(group[0])


def _tolerance(context: Context, number: int, gradient: Array, dtype: DType) -> tuple[Array, float]:
    """What rounding in `dtype` does to each entry, and more where the forward has lost as much."""
    eps, sizes = 2 * roundings(dtype) * epsilon(dtype), np.nan_to_num(np.abs(gradient), posinf=0)
    terms = np.nan_to_num(np.abs(context.grad * context.y), posinf=0).max()
    scale = np.nan_to_num(np.abs(context.subject.inputs[number].astype(np.float64))).mean()
    typical = np.sqrt(np.mean(sizes**2))
    return eps * (sizes + typical) + smallest(dtype), float(eps * terms / max(scale, 1))


def check(context: Context, number: int) -> None:
    subject, tested = context.subject, context.gradients[number]
    assert tested is not None
    tested, x = tested.ravel(), subject.inputs[number].astype(np.float64).ravel()
    usable = np.isfinite(x) & np.isfinite(tested)
    if (bad := np.flatnonzero(np.isnan(tested) & np.isfinite(x))).size and np.isfinite(
        context.y
    ).all():
        message = "the gradient is NaN where the forward is finite"
        context.fail(
            _finding(context, number, "nan-slope", message, bad, np.full(bad.size, np.nan), None)
        )

    # The formula is best judged in float64. The dtype's own run is then held to that one.
    precise = _in_float64(context, number, [each.astype(np.float64) for each in subject.inputs])
    claimed = tested if precise is None else precise
    usable &= np.isfinite(claimed)
    slack, lost = _tolerance(
        context, number, claimed, subject.dtype if precise is None else FLOAT64.dtype
    )
    directions = _Directions(context, number, claimed, slack)
    _check_infinities(context, directions, np.flatnonzero(np.isinf(claimed) & np.isfinite(x)))
    if usable.any():
        _check_formula(context, directions, usable, lost)
    else:
        context.count(0, x.size, 0, np.zeros(0))
    if precise is not None and not context.report.failures:
        _check_rounding(context, number, np.where(usable, tested, precise), precise)


def _check_infinities(context: Context, directions: _Directions, entries: Array) -> None:
    """An infinite gradient is right only where the differences overflow or grow without end."""
    if not context.y.size or not directions.is_finite.all():
        return
    for entry in context.rng.permutation(entries)[:_ENOUGH_ENTRIES, None]:
        slopes = directions.compare([entry])[0]
        size = np.abs(slopes.middle[0])
        if slopes.error[0] <= 1e-3 * size + 1e-9 and 4 * size < largest(context.subject.dtype):
            _record(
                context, directions.number, True, entry, directions.claimed[entry], slopes.middle
            )
            return


def _in_float64(context: Context, number: int, inputs: list[Array]) -> Array | None:
    """The backward in float64, where that is both possible and something new."""
    if context.subject.dtype == FLOAT64.dtype or context.precision != FLOAT64.dtype:
        return None
    try:
        gradient = context.subject.gradients(context.grad, inputs, FLOAT64.dtype)[number].ravel()
    except Exception:
        return None
    # A backward that casts its inputs down gives nothing but short numbers again.
    is_short = np.array_equal(gradient, rounded(gradient, FLOAT32.dtype), equal_nan=True)
    return None if is_short and context.subject.dtype == FLOAT32.dtype else np.asarray(gradient)


def _check_formula(context: Context, directions: _Directions, usable: Array, lost: float) -> None:
    number, entries = directions.number, context.rng.permutation(np.flatnonzero(usable))
    count = np.clip(_WORK // (usable.size + context.y.size), _FEWEST_GROUPS, _MOST_GROUPS)
    groups = np.array_split(entries, min(count, entries.size))
    slopes, claimed, slack = directions.compare(groups)
    excess = (slopes.distance(claimed) - slack) / (slack + slopes.error)
    final_slack = _tolerance(context, number, directions.claimed, context.subject.dtype)[0]

    wrong: dict[int, float] = {}
    imprecise: dict[int, float] = {}
    for suspect in np.argsort(-np.nan_to_num(excess))[:_MOST_SEARCHES]:
        if not excess[suspect] > 0 or len(wrong) == (_ENOUGH_ENTRIES if count > 8 else 1):
            break
        if (entry := directions.culprit(groups[suspect])) is not None:
            own, own_claim, _ = directions.compare([np.array([entry])], is_last_word=True)
            if (over := own.distance(own_claim)[0] - final_slack[entry]) > 0:
                (wrong if over > lost else imprecise)[entry] = own.middle[0]
    for found, is_wrong in ((wrong, True), (imprecise, False)):
        if found:
            places = np.array(list(found))
            _record(
                context,
                number,
                is_wrong,
                places,
                directions.claimed[places],
                np.array([*found.values()]),
            )

    typical = np.sqrt(np.mean(claimed**2))
    is_resolved = slopes.error <= 0.1 * np.fmax(np.abs(slopes.middle), max(typical, 1e-6))
    checked = sum(group.size for group, is_so in zip(groups, is_resolved, strict=True) if is_so)
    visible = ((slack + slopes.high - slopes.low) / np.abs(slopes.middle))[is_resolved]
    visible = np.maximum(
        visible[visible < 1], 4 * roundings(context.subject.dtype) * epsilon(context.subject.dtype)
    )
    context.count(checked, usable.size - entries.size, entries.size - checked, visible)


def _check_rounding(context: Context, number: int, tested: Array, precise: Array) -> None:
    dtype = context.subject.dtype
    slack, lost = _tolerance(context, number, precise, dtype)
    error = np.nan_to_num(np.abs(tested - rounded(precise, dtype)))
    # What rounding does inside the function is like shaking its inputs, and may cross kinks.
    moved = np.zeros(precise.size)
    for _ in range(_SHAKES if (error > slack).any() else 0):
        shaken = [
            each.astype(np.float64) * (1 + 4 * epsilon(dtype) * context.rng.normal(size=each.shape))
            for each in context.subject.inputs
        ]
        if (other := _in_float64(context, number, shaken)) is not None:
            moved = np.fmax(moved, np.abs(other - precise))
    excess = error - slack - 2 * (moved + np.sqrt(np.mean(moved**2)))
    if (places := np.flatnonzero(excess > 0)).size:
        places = places[np.argsort(-excess[places])]
        _record(context, number, excess.max() > lost, places, tested[places], precise[places])


def _record(
    context: Context, number: int, is_wrong: bool, places: Array, got: Array, expected: Array
) -> None:
    if is_wrong:
        context.fail(
            _finding(context, number, "slope", "the gradient is wrong", places, got, expected)
        )
    else:
        message = "the gradient loses what the forward has lost too"
        context.doubt(_finding(context, number, "precision", message, places, got, expected))


def _finding(
    context: Context,
    number: int,
    kind: str,
    message: str,
    places: Array,
    got: Array,
    expected: Array | None,
) -> Finding:
    """A finding at the first of `places`."""
    x = context.subject.inputs[number]
    index = tuple(map(int, np.unravel_index(places[0], x.shape)))
    return Finding(
        kind,
        message,
        context.subject.positions[number],
        index,
        float(x[index]),
        float(got[0]),
        None if expected is None else float(expected[0]),
        places.size,
        context.cause(number, got, expected) if kind == "slope" and expected is not None else None,
    )
