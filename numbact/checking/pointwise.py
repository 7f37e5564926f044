"""Judge an elementwise function's slope at each of some points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from numbact.checking import differences
from numbact.checking.differences import Lines, Slopes
from numbact.checking.precision import (
    DType,
    epsilon,
    largest,
    rounded,
    roundings,
    smallest,
    smallest_normal,
    spacing,
)
from numbact.dtypes import Array

RIGHT, IMPRECISE, WRONG, NOT_A_NUMBER, OVERFLOWED, UNRESOLVED, OUTSIDE = range(7)
# By the width in bytes of the type that the forward computes in.
_SPARSE = {8: 2.0**-14, 4: 2.0**-14, 2: 2.0**-4}


@dataclass
class Verdicts:
    x: Array
    claimed: Array
    slopes: Slopes
    verdict: Array
    allowed: Array  # an error of this size would have counted as wrong


def judge(
    lines: Lines, narrow: Callable[[Array, Array], Array], claimed: Array, dtype: DType
) -> Verdicts:
    """`narrow` is `lines.values` computed in `dtype`, the one under test."""
    x, everything = lines.x, np.arange(lines.x.size)
    y, eps, count = narrow(everything, x), epsilon(dtype), roundings(dtype)
    exact = lines.values(everything, x)
    slack = count * (eps * np.nan_to_num(np.abs(claimed), posinf=0) + smallest(dtype))
    drift = count / 2 * eps * np.abs(x)
    slopes = differences.confirmed(lines, claimed, slack, drift)
    size = np.abs(slopes.middle)
    slack += np.nan_to_num(drift * slopes.curvature)
    distance = slopes.distance(claimed)

    # A slope need not keep digits that the forward has lost. How fast the slope changes turns
    # the forward's error into one of the slope.
    rate = np.nan_to_num(np.fmax(slopes.curvature / size, size / np.abs(exact)))
    rate = np.clip(rate, 1, np.maximum(32, 4 / np.abs(x)))
    lost = np.fmax(spacing(y, dtype) / 2, np.abs(y - exact))
    off = np.flatnonzero(distance > slack)
    lost[off] = np.fmax(lost[off], _error_nearby(lines.only(off), narrow, off, dtype))
    lenient = slack + count * lost * rate + smallest(dtype) / eps  # nor any of a subnormal
    # On a plateau the forward has lost everything, and cannot refute a slope near its rounding.
    plateau = 512 * epsilon(lines.precision) * np.clip(np.abs(x), 1, 1e3)
    is_plateau = (slopes.left == 0) & (slopes.right == 0) & (np.abs(claimed) <= plateau)

    verdict = np.where(distance > slack, IMPRECISE, RIGHT)
    verdict[(distance > lenient) & ~is_plateau] = WRONG
    # A kink's place is rounded to the dtype too, and a formula may round x before comparing it.
    for units, excused in ((2.0, IMPRECISE), (0.5, RIGHT)):
        off = np.flatnonzero((verdict > excused) & np.isfinite(claimed))
        near = _fits_nearby(lines.only(off), units, claimed[off], slack[off], dtype)
        verdict[off[near]] = excused

    is_rough = ~(slopes.error <= 0.1 * np.fmax(np.abs(slopes.left) + np.abs(slopes.right), 1e-6))
    verdict[(verdict == RIGHT) & is_rough] = UNRESOLVED
    # An infinite slope is right where it overflows, or where the differences grow without end.
    overflows = np.where(claimed > 0, slopes.high, -slopes.low) * 4 > largest(dtype)
    keeps_growing = is_rough | (x == 0) & (slopes.error > 1e-6 * size + 1e-9)
    verdict[np.isinf(claimed) & (overflows | keeps_growing)] = UNRESOLVED
    # Far out, floats are too sparse for any step to follow a sine or a staircase.
    is_sparse = spacing(x, lines.precision) > _SPARSE[lines.precision.itemsize]
    is_sparse |= (x != 0) & (np.abs(x) < smallest_normal(lines.precision))
    verdict[(verdict == WRONG) & is_sparse] = UNRESOLVED
    off = np.flatnonzero((verdict == WRONG) & (dtype.itemsize < lines.precision.itemsize))
    verdict[off[_swings_between_floats(lines.only(off), exact[off], size[off], dtype)]] = UNRESOLVED
    verdict[np.isnan(claimed)] = NOT_A_NUMBER
    # Few formulas survive where x² is out of range.
    is_huge = np.abs(x) > np.sqrt(largest(dtype)) / 4
    is_tiny = (x != 0) & (np.abs(x) < np.sqrt(smallest_normal(dtype)))
    is_lost = (is_huge | is_tiny) & ~np.isfinite(claimed) | is_tiny & (size * np.abs(x) > 1 / 16)
    verdict[is_lost & np.isin(verdict, (WRONG, NOT_A_NUMBER))] = OVERFLOWED
    verdict[~(np.isfinite(x) & np.isfinite(y) & np.isfinite(exact))] = OUTSIDE
    return Verdicts(x, claimed, slopes, verdict, lenient + (slopes.high - slopes.low))


def _swings_between_floats(lines: Lines, y: Array, size: Array, dtype: DType) -> Array:
    """Whether a slope of this size has turned back before the next float on either side."""
    if not y.size:
        return np.zeros(0, bool)
    own, unit = np.arange(y.size), spacing(lines.x, dtype)
    rise = np.maximum(*(np.abs(lines.values(own, lines.x + way) - y) for way in (-unit, unit)))
    return np.asarray((rise > 0) & (8 * rise < size * unit))


def _error_nearby(
    lines: Lines, narrow: Callable[[Array, Array], Array], numbers: Array, dtype: DType
) -> Array:
    """The forward's error in `dtype` around x: at x alone it may be small by luck."""
    if not numbers.size:
        return np.zeros(0)
    own, reach = np.arange(numbers.size), np.minimum(differences.window(lines.x), abs(lines.x) / 2)
    sides = []
    for way in (-reach, reach):
        points = [rounded(lines.x + way * k / 7.3, dtype) for k in range(1, 8)]
        errors = [np.abs(narrow(numbers, at) - lines.values(own, at)) for at in points]
        sides.append(np.nan_to_num(errors, posinf=0).max(axis=0))
    return np.asarray(np.minimum(*sides))


def _fits_nearby(lines: Lines, units: float, claimed: Array, slack: Array, dtype: DType) -> Array:
    """Whether `claimed` lies between the slopes at so many ULP to either side."""
    if not claimed.size:
        return np.zeros(0, bool)
    own, reach = np.arange(claimed.size), units * spacing(lines.x, dtype)
    left, right = (
        differences.estimate(lines.only(own, lines.x + way), claimed, slack)
        for way in (-reach, reach)
    )
    low, high = np.minimum(left.low, right.low), np.maximum(left.high, right.high)
    # Only a real step in the slope is an excuse, and not two vague estimates.
    is_step = (left.low > right.high) | (right.low > left.high) | left.is_kink | right.is_kink
    return np.asarray(is_step & (low - slack <= claimed) & (claimed <= high + slack))
