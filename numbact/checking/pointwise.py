"""Give a verdict on an elementwise function's slope at each point."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from numbact.checking import differences
from numbact.checking.differences import Lines, Slopes
from numbact.checking.precision import (
    OVERFLOW_MARGIN,
    DType,
    epsilon,
    largest,
    rounded,
    rounding_budget,
    smallest,
    smallest_normal,
    spacing,
)
from numbact.core.dtypes import Array

RIGHT, IMPRECISE, WRONG, NOT_A_NUMBER, OVERFLOWED, UNRESOLVED, OUTSIDE = range(7)
# By the forward's item size: the spacing of floats above which no step can resolve a sine.
_SPARSE = {8: 2.0**-14, 4: 2.0**-14, 2: 2.0**-4}
_ROUGH = 0.1  # differences with a relative error above this confirm nothing
_FLAT = 1e-6  # for a slope below this, the relative error is taken against this instead
_KINK_SHIFT = 2.0  # by how many ULP a formula's roundings may move a kink
_KINK_ROUNDING = 0.5  # by how many ULP rounding its position to the dtype moves it
# A forward that is flat to its last bit can hide a slope of so many eps, times |x| up to a limit.
_PLATEAU_SLOPE, _PLATEAU_MAX_X = 512, 1e3
# Differences at 0 beyond this relative and absolute error are diverging, as those of √x do.
_DIVERGING_RTOL, _DIVERGING_ATOL = 1e-6, 1e-9
_SQUARE_MARGIN = 4  # formulas scale x by small constants before they square it
_SINGULAR = 1 / 16  # where |x·slope| is above this at a tiny x, the slope behaves like 1/x
# The forward's error excuses at most so many times as much in the slope, or so many over |x| near
# 0, so that a steep function does not excuse everything.
_MAX_RATE, _MAX_RATE_NEAR_ZERO = 32, 4
_BEND_ROUNDING = 8  # in eps: a smaller departure from the tangent is the forward's own rounding
_TURNED_BACK = 8  # a rise so many times less than the slope predicts shows an oscillation
# The forward's error is sampled at so many points a side. The divisor is no whole number, so that
# the points are not round numbers, at which the error may happen to be 0.
_ERROR_SAMPLES, _ERROR_SAMPLE_DIVISOR = 7, 7.3


@dataclass(frozen=True)
class Trial:
    """Slopes to be judged, and the forward at their points."""

    lines: Lines
    narrow: Callable[[Array, Array], Array]  # `lines.values`, computed in `dtype`
    analytic: Array
    dtype: DType  # the one under test
    is_user_data: bool  # these are the user's points, which the resolution covers
    # (indices of lines, steps) -> how much rounding the other inputs can change each slope
    others: Callable[[Array, Array], Array]
    underflow_limit: float  # a smaller slope may underflow in an intermediate result
    rtol: float


@dataclass
class Verdicts:
    x: Array
    analytic: Array
    slopes: Slopes
    verdict: Array
    allowed: Array  # how far the slope may be from the differences
    undetected: Array  # at the user's points, the largest change to the slope that might not fail


def judge(trial: Trial) -> Verdicts:
    lines, analytic, dtype = trial.lines, trial.analytic, trial.dtype
    x, everything = lines.x, np.arange(lines.x.size)
    y, eps, count = trial.narrow(everything, x), epsilon(dtype), rounding_budget(dtype)
    exact = lines.values(everything, x)
    slack = (count * eps + trial.rtol) * np.nan_to_num(np.abs(analytic), posinf=0)
    slack += count * smallest(dtype)
    x_error = count / 2 * eps * np.abs(x)
    slopes, noise_error = differences.estimate_with_noise(
        lines, analytic, slack, x_error, trial.is_user_data
    )
    size = np.abs(slopes.middle)
    slack += np.nan_to_num(x_error * slopes.curvature)
    distance = slopes.distance(analytic)
    lenient = slack + _allowance(trial, slopes, y, exact, (distance > slack) | trial.is_user_data)

    verdict = np.where(distance > slack, IMPRECISE, RIGHT)
    # Where the forward is flat to its last bit, it cannot refute a slope as small as its rounding.
    plateau = _PLATEAU_SLOPE * epsilon(lines.precision) * np.clip(np.abs(x), 1, _PLATEAU_MAX_X)
    is_plateau = (slopes.left == 0) & (slopes.right == 0) & (np.abs(analytic) <= plateau)
    verdict[(distance > lenient) & ~is_plateau] = WRONG
    # A kink's position is rounded to the dtype too, and a formula may round x before comparing it.
    for units, milder in ((_KINK_SHIFT, IMPRECISE), (_KINK_ROUNDING, RIGHT)):
        off = np.flatnonzero((verdict > milder) & np.isfinite(analytic))
        near = _fits_nearby(lines.subset(off), units, analytic[off], slack[off], dtype)
        verdict[off[near]] = milder

    is_rough = ~(slopes.error <= _ROUGH * np.fmax(abs(slopes.left) + abs(slopes.right), _FLAT))
    verdict[(verdict == RIGHT) & is_rough] = UNRESOLVED
    # Any multiplication magnifies the gaps between subnormals, which the noise estimate misses.
    greater = np.maximum(size, np.abs(analytic))
    verdict[(verdict == IMPRECISE) & (greater < smallest_normal(lines.precision))] = UNRESOLVED
    # An infinite slope is right where it overflows, or where the differences grow without end.
    overflows = np.where(analytic > 0, slopes.high, -slopes.low) * OVERFLOW_MARGIN > largest(dtype)
    keeps_growing = is_rough | (x == 0) & (slopes.error > _DIVERGING_RTOL * size + _DIVERGING_ATOL)
    verdict[np.isinf(analytic) & (overflows | keeps_growing)] = UNRESOLVED
    # For large x, floats are too sparse for any step to resolve a sine or a staircase.
    is_sparse = spacing(x, lines.precision) > _SPARSE[lines.precision.itemsize]
    is_sparse |= (x != 0) & (np.abs(x) < smallest_normal(lines.precision))
    disagrees = np.isin(verdict, (WRONG, IMPRECISE))
    off = np.flatnonzero((verdict == WRONG) & (dtype.itemsize < lines.precision.itemsize))
    is_sparse[off] |= _swings_between_floats(lines.subset(off), exact[off], size[off], dtype)
    verdict[disagrees & is_sparse] = UNRESOLVED
    verdict[np.isnan(analytic)] = NOT_A_NUMBER
    # Most formulas fail where x² overflows or underflows, so an error there is only a note.
    is_huge = np.abs(x) > np.sqrt(largest(dtype)) / _SQUARE_MARGIN
    is_tiny = (x != 0) & (np.abs(x) < np.sqrt(smallest_normal(dtype)))
    is_fragile = is_tiny & (size * np.abs(x) > _SINGULAR) | (greater < trial.underflow_limit)
    is_lost = (is_huge | is_tiny) & ~np.isfinite(analytic) | is_fragile
    verdict[is_lost & np.isin(verdict, (WRONG, NOT_A_NUMBER))] = OVERFLOWED
    verdict[~(np.isfinite(x) & np.isfinite(y) & np.isfinite(exact))] = OUTSIDE

    undetected = (
        lenient + slopes.max_distance(analytic) + noise_error + _change_nearby(trial, exact, slopes)
    )
    undetected[is_plateau | is_sparse | is_fragile] = np.inf
    return Verdicts(x, analytic, slopes, verdict, lenient + slopes.width, undetected)


def _allowance(trial: Trial, slopes: Slopes, y: Array, exact: Array, is_needed: Array) -> Array:
    """The extra error allowed in a slope because the forward or another input is as imprecise."""
    lines, dtype, size = trial.lines, trial.dtype, np.abs(slopes.middle)
    # The rate at which the slope changes converts an error in the forward to one in the slope.
    rate = np.nan_to_num(np.fmax(slopes.curvature / size, size / np.abs(exact)))
    rate = np.clip(rate, 1, np.maximum(_MAX_RATE, _MAX_RATE_NEAR_ZERO / np.abs(lines.x)))
    lost, chosen = np.fmax(spacing(y, dtype) / 2, np.abs(y - exact)), np.flatnonzero(is_needed)
    nearby = _error_nearby(lines.subset(chosen), trial.narrow, chosen, dtype)
    lost[chosen] = np.fmax(lost[chosen], nearby)
    # A subnormal slope is not required to have any correct digit.
    allowance: Array = rounding_budget(dtype) * lost * rate + smallest_normal(dtype)
    allowance[chosen] += trial.others(chosen, slopes.step[chosen])
    return allowance


def _change_nearby(trial: Trial, y: Array, slopes: Slopes) -> Array | float:
    """A bound on the change in the slope within the distance that rounding can move a kink."""
    lines = trial.lines
    if trial.dtype.itemsize >= lines.precision.itemsize:
        return 0.0  # the differences at x already cover so short a distance
    indices, ulp = np.arange(y.size), spacing(lines.x, trial.dtype)
    radius = (_KINK_SHIFT + 1) * ulp
    bends = (
        np.abs(lines.values(indices, lines.x + offset) - y - offset * slopes.middle)
        for offset in (-radius, radius)
    )
    magnitude = np.abs(y) + np.abs(lines.x * slopes.middle)
    rounding = _BEND_ROUNDING * epsilon(lines.precision) * magnitude
    return np.asarray(np.fmax(np.fmax(*bends) - rounding, 0) / ulp)


def _swings_between_floats(lines: Lines, y: Array, size: Array, dtype: DType) -> Array:
    """Whether the function oscillates between x and the neighbouring floats of `dtype`."""
    if not y.size:
        return np.zeros(0, bool)
    every, ulp = np.arange(y.size), spacing(lines.x, dtype)
    rise = np.maximum(
        *(np.abs(lines.values(every, lines.x + offset) - y) for offset in (-ulp, ulp))
    )
    return np.asarray((rise > 0) & (_TURNED_BACK * rise < size * ulp))


def _error_nearby(
    lines: Lines, narrow: Callable[[Array, Array], Array], indices: Array, dtype: DType
) -> Array:
    """The forward's error in `dtype` around x: at x alone it may be small by luck."""
    if not indices.size:
        return np.zeros(0)
    every, radius = (
        np.arange(indices.size),
        np.minimum(differences.window(lines.x), abs(lines.x) / 2),
    )
    sides = []
    for offset in (-radius, radius):
        points = [
            rounded(lines.x + offset * k / _ERROR_SAMPLE_DIVISOR, dtype)
            for k in range(1, _ERROR_SAMPLES + 1)
        ]
        errors = [np.abs(narrow(indices, at) - lines.values(every, at)) for at in points]
        sides.append(np.nan_to_num(errors, posinf=0).max(axis=0))
    return np.asarray(np.minimum(*sides))


def _fits_nearby(lines: Lines, units: float, analytic: Array, slack: Array, dtype: DType) -> Array:
    """Whether `analytic` lies between the slopes at so many ULP to either side."""
    if not analytic.size:
        return np.zeros(0, bool)
    every, radius = np.arange(analytic.size), units * spacing(lines.x, dtype)
    left, right = (
        differences.estimate(lines.subset(every, lines.x + offset), analytic, slack)
        for offset in (-radius, radius)
    )
    low, high = np.minimum(left.low, right.low), np.maximum(left.high, right.high)
    # Accept only where the slope really changes, and not where both estimates are merely vague.
    is_step = (left.low > right.high) | (right.low > left.high) | left.is_kink | right.is_kink
    return np.asarray(is_step & (low - slack <= analytic) & (analytic <= high + slack))
