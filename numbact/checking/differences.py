"""Slopes by finite differences: from both sides, at ever smaller steps, each with its error."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from numbact.checking.precision import DType, epsilon, smallest, spacing
from numbact.dtypes import Array

_ONE_SIDED = np.array([-25, 48, -36, 16, -3]) / 12  # the slope at the first of five points
_NOISE_GAIN = 8.0  # about what that formula does to noise
# No power of two, at which a periodic function would look flat.
_ODD = 0.7368062997
_LEVELS, _LEVELS_AT_UNIT_SCALE = 16, 7
_WINDOWS, _WINDOW_POINTS = 5, 24


@dataclass(frozen=True)
class Lines:
    """Functions of one variable, each to be differenced at its own point."""

    x: Array
    # (numbers of lines, a position for each) -> their values in float64, NaN outside the domain
    values: Callable[[Array, Array], Array]
    precision: DType  # in which the values are computed
    magnitude: float = 0.0  # of terms that were rounded, where the values do not show it

    def only(self, chosen: Array, x: Array | None = None) -> "Lines":
        """Some of the lines, at their own points or at others."""
        return replace(
            self,
            x=self.x[chosen] if x is None else x,
            values=lambda numbers, at: self.values(chosen[numbers], at),
        )


@dataclass
class Slopes:
    """Each true slope lies between `low` and `high`, which span both sides and their errors."""

    low: Array
    high: Array
    left: Array
    right: Array
    error: Array
    curvature: Array
    is_jump: Array

    @classmethod
    def unknown(cls, count: int) -> Self:
        starts = (-np.inf, np.inf, np.nan, np.nan, np.inf, 0.0, False)
        return cls(*(np.full(count, start) for start in starts))

    def take(self, numbers: Array, other: "Slopes", chosen: Array | slice = slice(None)) -> None:
        for each in fields(self):
            getattr(self, each.name)[numbers[chosen]] = getattr(other, each.name)[chosen]

    @property
    def middle(self) -> Array:
        return self.left / 2 + self.right / 2

    @property
    def is_kink(self) -> Array:
        return np.asarray(np.abs(self.left - self.right) > 64 * self.error)

    def distance(self, claimed: Array) -> Array:
        """How far each claimed slope is outside."""
        return np.asarray(np.maximum(np.maximum(self.low - claimed, claimed - self.high), 0))


def estimate(
    lines: Lines, claimed: Array, slack: Array, noise: Array | float = 0.0, *, hasty: bool = False
) -> Slopes:
    """The slopes, refined until they confirm `claimed` to within `slack`, or can get no better.

    `hasty` also stops at the first estimate that refutes it, which is enough for a search.
    """
    x, precision = lines.x, lines.precision
    active, best = np.arange(x.size), Slopes.unknown(x.size)
    centre, unit = lines.values(active, x), spacing(x, precision)
    # What one rounding of x does, over two, since a product can round one away. The smaller side,
    # because the other may hold a jump.
    beside = (lines.values(active, x + way * unit) for way in (-2, 2))
    jitter = np.fmin(*(np.abs(value - centre) for value in beside)) / 2
    floor = noise + epsilon(precision) * lines.magnitude + smallest(precision) + np.zeros(x.size)

    first, ratio = (2.0**-8, 8) if precision.itemsize == 8 else (2.0**-2, 2 * precision.itemsize)
    step = _ODD * first * np.maximum(np.abs(x), 1)
    is_seconded = np.zeros(x.size, bool)  # two steps smaller than x have agreed
    for level in range(_LEVELS):
        if level == _LEVELS_AT_UNIT_SCALE:  # what is still open has features as small as x
            step = np.where(x == 0, step, np.minimum(step, _ODD * first * np.abs(x)))
        active = active[(step[active] >= unit[active]) & np.isfinite(centre[active])]
        if not active.size:
            break
        exact_step = np.round(step[active] / unit[active]) * unit[active]
        exact_step = np.where(np.isfinite(exact_step), exact_step, step[active])
        new = _at_step(
            lines.only(active), exact_step, centre[active], jitter[active], floor[active]
        )
        width, best_width = new.high - new.low, (best.high - best.low)[active]
        gap = np.maximum(new.low - best.high[active], best.low[active] - new.high)
        # Where two steps disagree the smaller is right: the larger one stepped over something.
        # Unless the smaller has only found a flat stretch between two roundings, as in log(1 + t).
        stair = 16 * epsilon(precision) * np.maximum(np.abs(x[active]), 1)
        is_on_stair = is_seconded[active] & (gap > 0) & (gap * exact_step <= stair)
        is_on_stair &= (
            np.abs(x[active]) < 1e3
        )  # further out, long steps can agree by skipping periods
        is_better = ((width < best_width) | (gap > 0)) & ~is_on_stair
        is_close = np.maximum(width, best_width) < np.abs(new.middle) / 4
        is_seconded[active] &= gap <= 0
        is_seconded[active] |= (gap <= 0) & is_close & (4 * exact_step < np.abs(x[active]))
        best.take(active, new, is_better)
        is_sharp = (best.high - best.low)[active] <= np.maximum(slack, 1e-7 * abs(claimed))[active]
        is_at_limit = ~is_better & np.isfinite(width) & ~best.is_kink[active]
        distance = best.distance(claimed)[active]
        is_done = ((distance <= slack[active]) & (is_sharp | is_at_limit)) | is_on_stair
        if hasty:
            is_done |= is_at_limit | (distance > slack[active] + 30 * width)
        active = active[~is_done]
        step = step / ratio
    return best


def _at_step(lines: Lines, step: Array, centre: Array, jitter: Array, floor: Array) -> Slopes:
    numbers, sides = np.arange(step.size), []
    for way in (-1, 1):
        further = [lines.values(numbers, lines.x + way * k * step) for k in range(1, 5)]
        rises = np.array([centre, *further]) - centre
        reach = np.abs(rises).max(axis=0)
        rounding = floor + epsilon(lines.precision) * (np.abs(centre) + reach)
        residual = np.abs(np.diff(rises, 4, axis=0)[0])
        error = (2 * residual + _NOISE_GAIN * (rounding + np.nan_to_num(jitter))) / step
        slope = way * (_ONE_SIDED @ (rises / 64)) * 64 / step  # in parts, against overflow
        # A step as small as x's own rounding is noise, as in x − tanh x.
        beyond = np.abs(np.diff(rises[1:], axis=0)).max(0) + epsilon(lines.precision) * abs(lines.x)
        is_jump = np.abs(rises[1]) > 1e3 * (beyond + rounding)
        is_missing = is_jump | ~np.isfinite(reach)
        if (sudden := np.flatnonzero(is_jump)).size:  # or a slope that ends within the step?
            close = lines.values(sudden, (lines.x + way * step / 4096)[sudden])
            is_jump[sudden] = 2 * np.abs(close - centre[sudden]) > np.abs(rises[1, sudden])
        # Five points say nothing of a function that swings between them.
        is_rough = np.fmax(20 * residual, 8 * jitter) > reach + 320 * rounding
        error = np.where(is_rough | ~np.isfinite(slope), np.inf, error)
        bend = np.abs(rises[2] - 2 * rises[1])
        curvature = np.where(bend > 8 * rounding, bend / step / step, 0)
        parts = (np.where(is_missing, np.nan, part) for part in (slope, error, curvature))
        sides.append((*parts, is_jump))
    (left, left_error, left_bend, left_jump), (right, right_error, right_bend, right_jump) = sides
    low = np.fmin(left - left_error, right - right_error)
    high = np.fmax(left + left_error, right + right_error)
    is_known = np.isfinite(low) & np.isfinite(high)
    return Slopes(
        np.where(is_known, low, -np.inf),
        np.where(is_known, high, np.inf),
        np.where(np.isnan(left), right, left),
        np.where(np.isnan(right), left, right),
        np.fmax(left_error, right_error),
        np.nan_to_num(np.fmin(left_bend, right_bend)),
        left_jump | right_jump,
    )


def window(x: Array) -> Array:
    """A distance in which even a forward that has lost its tail takes a step to either side."""
    return np.asarray(np.maximum(1.25, np.abs(x) / 64))


def measured_noise(lines: Lines) -> Array:
    """The forward's own rounding noise, which cancellation can make far larger than its ULP.

    Sixth differences over a window show noise where they do not shrink with the window, or are
    as small as the rounding of terms near 1. The quieter side counts, which leaves out kinks.
    """
    numbers, noise = np.arange(lines.x.size), np.zeros(lines.x.size)
    plausible = 64 * epsilon(lines.precision) * np.maximum(np.abs(lines.x), 1)
    step, wider = _ODD * 1.5 * window(lines.x) / _WINDOW_POINTS, np.inf
    for _ in range(_WINDOWS):
        sides, swings = [], []
        for way in (-step, step):
            run = [lines.values(numbers, lines.x + k * way) for k in range(_WINDOW_POINTS + 7)]
            sides.append(np.abs(np.diff(run, 6, axis=0)).max(axis=0) / 16)
            swings.append(np.ptp(run, axis=0))
        found = np.nan_to_num(np.fmin(*sides), posinf=0)
        # What is as large as the function's whole swing is the function, seen too coarsely.
        is_noise = (found <= plausible) | ((8 * found > wider) & (100 * found < np.fmin(*swings)))
        noise, step, wider = np.where(is_noise, np.maximum(noise, found), noise), step / 32, found
    return noise


def confirmed(lines: Lines, claimed: Array, slack: Array, drift: Array | float = 0.0) -> Slopes:
    """`estimate`, with a second look, in the light of measured noise, where `claimed` is off.

    A slope that belongs to a point within `drift` of x is not off.
    """
    slopes = estimate(lines, claimed, slack)
    doubtful = np.flatnonzero(slopes.distance(claimed) > slack + drift * slopes.curvature)
    if doubtful.size:
        again = lines.only(doubtful)
        noise = measured_noise(again)
        slopes.take(doubtful, estimate(again, claimed[doubtful], slack[doubtful], noise))
    return slopes
