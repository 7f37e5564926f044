"""Numerical slopes: one-sided finite differences at shrinking steps, with error estimates."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from numbact.checking.precision import DType, epsilon, smallest, spacing
from numbact.core.dtypes import Array

# The five-point one-sided stencil, which gives the slope at the first of its points.
_ONE_SIDED = np.array([-25, 48, -36, 16, -3]) / 12
_STENCIL_STEPS = 4  # how far from x its last point lies
_NOISE_GAIN = 8.0  # about the factor by which that stencil amplifies noise

# Steps are multiples of this and not powers of two, at which a periodic function would look flat.
_STEP_SCALE = 0.7368062997
# The first step, relative to x. Narrow dtypes need a longer one to rise above their rounding.
_FIRST_STEP_FLOAT64, _FIRST_STEP_NARROW = 2.0**-8, 2.0**-2
# Each step is so many times shorter than the last. 16-bit floats have few bits to step through.
_STEP_RATIO, _STEP_RATIO_16_BIT = 8, 4
# So many steps are tried. Only the first few assume features of size 1, as most functions have.
_LEVELS, _LEVELS_AT_UNIT_SCALE = 16, 7

# Errors are only estimates, so a kink, a jump, a wrong slope or fine detail is taken as real only
# if it is so many times larger than its error.
_CLEAR_KINK, _CLEAR_JUMP, _CLEAR_MISS, _CLEAR_DETAIL = 64, 1000, 30, 32
_CLEAR_BEND = 8  # a second difference of fewer roundings than this is noise, and not curvature
_STAIR = 16  # the height, in eps, of the stairs that rounding a term near 1 leaves in a function
_FAR = 1e3  # beyond this |x|, long steps can agree with each other by skipping periods
_SHARP = 1e-7  # an estimate with this relative error is good enough, and is not refined further
_AGREEMENT = 1 / 4  # two estimates narrower than this fraction of the slope support each other
_TREND_MARGIN = 2  # an extrapolated drift is doubled, because its rate is only estimated
_TRUNCATION_MARGIN = 2  # one fourth difference can understate the truncation error
# The stencil cannot follow a function whose fourth difference, or whose change over one ULP of x,
# is more than one part in so many of its whole rise.
_ROUGH_RESIDUAL, _ROUGH_JITTER = 20, 8
_ROUGH_FLOOR = 320  # in roundings: a fourth difference sums 16, and is scaled by _ROUGH_RESIDUAL
_JUMP_ZOOM = 4096  # over so much shorter a step, a steep slope rises little and a jump as much

# Noise is measured in so many windows of so many points, because its scale is not known.
_WINDOWS, _WINDOW_POINTS = 5, 24
_WINDOW_RATIO = 32  # each is so much narrower, which shrinks a smooth sixth difference by 2³⁰
# A window is this wide, or this fraction of x, so that a forward rounded to stairs shows one.
_MIN_WINDOW, _RELATIVE_WINDOW = 1.25, 1 / 64
_WINDOW_OVERSHOOT = 1.5  # makes up for _ODD, so that the first window is covered whole
_SIXTH_DIFFERENCE_GAIN = 16  # about the factor by which a sixth difference amplifies noise
_PLAUSIBLE_NOISE = 64  # in eps: what a formula of several terms near 1 or x can lose to rounding
_NOISE_SHRINKAGE = 8  # what shrinks by less than this in a narrower window is not smooth
_MIN_SIGNAL_TO_NOISE = 100  # anything closer to the function's own range is the function itself


@dataclass(frozen=True)
class Lines:
    """A batch of functions of one variable, called lines. Line i is differentiated at `x[i]`."""

    x: Array
    # (indices of lines, a point for each) -> their values in float64, NaN outside the domain
    values: Callable[[Array, Array], Array]
    precision: DType  # in which the values are computed
    magnitude: float = 0.0  # the size of any terms that cancel in the values

    def subset(self, chosen: Array, x: Array | None = None) -> "Lines":
        """Some of the lines, at their own points or at others."""
        return replace(
            self,
            x=self.x[chosen] if x is None else x,
            values=lambda indices, at: self.values(chosen[indices], at),
        )


@dataclass
class Slopes:
    """Each true slope lies between `low` and `high`, which span both sides and their errors."""

    low: Array
    high: Array
    left: Array
    right: Array
    left_error: Array
    right_error: Array
    curvature: Array
    is_jump: Array
    step: Array
    residual: Array  # the fourth difference, on the smoother side

    @classmethod
    def unknown(cls, count: int) -> Self:
        starts = (-np.inf, np.inf, np.nan, np.nan, np.inf, np.inf, 0.0, False, np.nan, np.inf)
        return cls(*(np.full(count, start) for start in starts))

    def assign(self, indices: Array, other: "Slopes", chosen: Array | slice = slice(None)) -> None:
        for each in fields(self):
            getattr(self, each.name)[indices[chosen]] = getattr(other, each.name)[chosen]

    def subset(self, chosen: Array) -> "Slopes":
        return Slopes(*(getattr(self, each.name)[chosen] for each in fields(self)))

    @property
    def middle(self) -> Array:
        return self.left / 2 + self.right / 2

    @property
    def error(self) -> Array:
        return np.asarray(np.fmax(self.left_error, self.right_error))

    @property
    def width(self) -> Array:
        return self.high - self.low

    @property
    def is_kink(self) -> Array:
        return np.asarray(np.abs(self.left - self.right) > _CLEAR_KINK * self.error)

    def distance(self, analytic: Array) -> Array:
        """How far each analytic slope lies outside [low, high]."""
        return np.asarray(np.maximum(np.maximum(self.low - analytic, analytic - self.high), 0))

    def max_distance(self, analytic: Array) -> Array:
        """How far each analytic slope is from the further of `low` and `high`."""
        return np.asarray(np.maximum(self.high - analytic, analytic - self.low))

    def noise_error(self, noise: Array | float) -> Array:
        """How much this noise in the forward would add to the error of each slope."""
        return np.asarray(_NOISE_GAIN * noise / self.step)

    def gap(self, other: "Slopes") -> Array:
        """How far two estimates differ beyond their errors, on the side where they differ more."""
        left = np.abs(self.left - other.left) - self.left_error - other.left_error
        right = np.abs(self.right - other.right) - self.right_error - other.right_error
        both = np.maximum(self.low - other.high, other.low - self.high)
        return np.asarray(np.fmax(np.fmax(left, right), both))


def estimate(
    lines: Lines,
    analytic: Array,
    slack: Array,
    noise: Array | None = None,
    *,
    stop_early: bool = False,
) -> Slopes:
    """Shrink the step until each slope confirms `analytic` within `slack`, or stops improving.

    `noise` is the forward's rounding noise, if it has been measured. `stop_early` also stops at the
    first estimate that refutes `analytic`, which is enough for a search.
    """
    x, precision = lines.x, lines.precision
    active, best = np.arange(x.size), Slopes.unknown(x.size)
    centre, ulp = lines.values(active, x), spacing(x, precision)
    # The change in f over one ULP of x. It is measured over two, because a product can round a
    # single one away. The smaller side is used, because the other may hold a jump.
    beside = (lines.values(active, x + sign * ulp) for sign in (-2, 2))
    jitter = np.fmin(*(np.abs(value - centre) for value in beside)) / 2
    floor = np.full(x.size, epsilon(precision) * lines.magnitude + smallest(precision))
    floor += 0 if noise is None else noise
    rounding = floor + epsilon(precision) * np.abs(centre) + np.nan_to_num(jitter)

    first = _FIRST_STEP_FLOAT64 if precision.itemsize == 8 else _FIRST_STEP_NARROW
    ratio = _STEP_RATIO_16_BIT if precision.itemsize == 2 else _STEP_RATIO
    step = _STEP_SCALE * first * np.maximum(np.abs(x), 1)
    is_corroborated = np.zeros(x.size, bool)  # two steps smaller than x have agreed
    for level in range(_LEVELS):
        if level == _LEVELS_AT_UNIT_SCALE:  # the lines that remain may have features as small as x
            step = np.where(x == 0, step, np.minimum(step, _STEP_SCALE * first * np.abs(x)))
        active = active[(step[active] >= ulp[active]) & np.isfinite(centre[active])]
        if not active.size:
            break
        exact_step = np.round(step[active] / ulp[active]) * ulp[active]
        exact_step = np.where(np.isfinite(exact_step), exact_step, step[active])
        size, old = np.abs(x[active]), best.subset(active)
        new = _at_step(
            lines.subset(active), exact_step, centre[active], jitter[active], floor[active]
        )
        gap = new.gap(old)
        # Where two steps disagree, trust the smaller: the larger one stepped over a feature. The
        # exception is a smaller step that fits on one flat stair of a rounded function, such as
        # log(1 + t) for tiny t.
        stair = _STAIR * epsilon(precision) * np.maximum(size, 1)
        is_on_stair = is_corroborated[active] & (gap > 0) & (gap * exact_step <= stair)
        is_on_stair &= size < _FAR
        # A smooth function has a smaller residual at a smaller step. A larger one means noise, or
        # detail that the last step missed.
        is_rougher = new.residual > _CLEAR_DETAIL * (old.residual + rounding[active])
        is_refuted = (gap > 0) | (is_rougher & (noise is not None))
        is_better = ((new.width < old.width) | is_refuted) & ~is_on_stair
        is_close = np.maximum(new.width, old.width) < _AGREEMENT * np.abs(new.middle)
        is_corroborated[active] |= is_close & (_STENCIL_STEPS * exact_step < size)
        is_corroborated[active] &= ~(is_refuted | is_rougher)
        _extend_trend(new, old, is_better & (new.residual > _CLEAR_DETAIL * rounding[active]))
        best.assign(active, new, is_better)
        is_sharp = best.width[active] <= np.maximum(slack, _SHARP * abs(analytic))[active]
        # A sudden bend within the step looks like a slight kink, until the step is shorter.
        is_kink = best.is_kink[active]
        is_sharp &= ~is_kink | (best.width[active] <= _SHARP * abs(analytic[active]))
        is_at_limit = ~is_better & np.isfinite(new.width) & ~is_kink
        distance = best.distance(analytic)[active]
        is_done = ((distance <= slack[active]) & (is_sharp | is_at_limit)) | is_on_stair
        if stop_early:
            is_done |= is_at_limit | (distance > slack[active] + _CLEAR_MISS * new.width)
        active = active[~is_done]
        step = step / ratio
    return best


def _extend_trend(new: Slopes, old: Slopes, chosen: Array) -> None:
    """Widen estimates that converge slowly, such as those of x**1.5 at 0, to cover their limit.

    They approach the slope as a power of the step, and their errors shrink at the same rate.
    """
    for side in ("left", "right"):
        slope, error = getattr(new, side), getattr(new, f"{side}_error")
        rate = np.nan_to_num(error / getattr(old, f"{side}_error"), nan=1)
        remaining = _TREND_MARGIN * (slope - getattr(old, side)) * rate / (1 - rate)
        is_converging = chosen & (rate < 1) & np.isfinite(remaining)
        new.low = np.where(is_converging, np.minimum(new.low, slope + remaining), new.low)
        new.high = np.where(is_converging, np.maximum(new.high, slope + remaining), new.high)


def _at_step(lines: Lines, step: Array, centre: Array, jitter: Array, floor: Array) -> Slopes:
    """Estimate each slope from both sides with one step size."""
    indices, sides = np.arange(step.size), []
    for sign in (-1, 1):
        further = [
            lines.values(indices, lines.x + sign * k * step) for k in range(1, _STENCIL_STEPS + 1)
        ]
        rises = np.array([centre, *further]) - centre
        max_rise = np.abs(rises).max(axis=0)
        rounding = floor + epsilon(lines.precision) * (np.abs(centre) + max_rise)
        residual = np.abs(np.diff(rises, 4, axis=0)[0])
        error = (
            _TRUNCATION_MARGIN * residual + _NOISE_GAIN * (rounding + np.nan_to_num(jitter))
        ) / step
        power = np.frexp(max_rise)[1]  # scaled exactly, the sum neither overflows nor underflows
        slope = sign * (_ONE_SIDED @ np.ldexp(rises, -power)) / np.ldexp(step, -power)
        # A rise no larger than the rounding of x is noise and not a jump, as in x − tanh x.
        beyond = np.abs(np.diff(rises[1:], axis=0)).max(0) + epsilon(lines.precision) * abs(lines.x)
        is_jump = np.abs(rises[1]) > _CLEAR_JUMP * (beyond + rounding)
        is_missing = is_jump | ~np.isfinite(max_rise)
        if (sudden := np.flatnonzero(is_jump)).size:
            is_jump[sudden] = _is_jump(lines.subset(sudden), sign * step[sudden], centre[sudden])
        # Discard the estimate if the function oscillates between the stencil's points.
        is_rough = (
            np.fmax(_ROUGH_RESIDUAL * residual, _ROUGH_JITTER * jitter)
            > max_rise + _ROUGH_FLOOR * rounding
        )
        error = np.where(is_rough | ~np.isfinite(slope), np.inf, error)
        bend = np.abs(rises[2] - 2 * rises[1])
        curvature = np.where(bend > _CLEAR_BEND * rounding, bend / step / step, 0)
        parts = (slope, error, curvature, residual)
        sides.append((*(np.where(is_missing, np.nan, part) for part in parts), is_jump))
    (left, right), errors, curvatures, residuals, jumps = zip(*sides, strict=True)
    low = np.fmin(left - errors[0], right - errors[1])
    high = np.fmax(left + errors[0], right + errors[1])
    is_known = np.isfinite(low) & np.isfinite(high)
    return Slopes(
        np.where(is_known, low, -np.inf),
        np.where(is_known, high, np.inf),
        np.where(np.isnan(left), right, left),
        np.where(np.isnan(right), left, right),
        np.where(np.isnan(left), errors[1], errors[0]),
        np.where(np.isnan(right), errors[0], errors[1]),
        np.nan_to_num(np.fmin(*curvatures)),
        jumps[0] | jumps[1],
        step,
        np.fmin(*residuals),
    )


def _is_jump(lines: Lines, step: Array, centre: Array) -> Array:
    """Whether a sudden rise within `step` is a jump, and not a steep slope that ends there.

    A jump makes most of its rise over a much shorter step, and far more than the slope on the other
    side would.
    """
    indices, close = np.arange(step.size), step / _JUMP_ZOOM
    whole, at_once, behind, further_behind = (
        lines.values(indices, lines.x + sign) - centre for sign in (step, close, -close, -2 * close)
    )
    threshold = np.fmax(np.abs(whole) / 2, 2 * np.abs(further_behind - behind))
    return np.asarray(np.abs(at_once) > threshold)


def window(x: Array) -> Array:
    """A distance within which even a forward that is rounded to flat stairs changes its value."""
    return np.asarray(np.maximum(_MIN_WINDOW, _RELATIVE_WINDOW * np.abs(x)))


def _plausible_noise(lines: Lines) -> Array:
    """The most noise that comes from rounding terms of the size of 1 or of x."""
    return np.asarray(_PLAUSIBLE_NOISE * epsilon(lines.precision) * np.maximum(np.abs(lines.x), 1))


def measured_noise(lines: Lines) -> Array:
    """Measure the forward's rounding noise, which cancellation can make far larger than one ULP.

    Sixth differences over a window count as noise if they do not shrink with the window, or if they
    are as small as the rounding of terms near 1. The quieter side is used, so that a kink is not
    taken for noise.
    """
    indices, noise = np.arange(lines.x.size), np.zeros(lines.x.size)
    plausible = _plausible_noise(lines)
    step, wider = _STEP_SCALE * _WINDOW_OVERSHOOT * window(lines.x) / _WINDOW_POINTS, np.inf
    for _ in range(_WINDOWS):
        sides, swings = [], []
        for sign in (-step, step):
            run = [lines.values(indices, lines.x + k * sign) for k in range(_WINDOW_POINTS + 7)]
            sides.append(np.abs(np.diff(run, 6, axis=0)).max(axis=0) / _SIXTH_DIFFERENCE_GAIN)
            swings.append(np.ptp(run, axis=0))
        found = np.nan_to_num(np.fmin(*sides), posinf=0)
        # A difference that is comparable to the function's range is undersampling, and not noise.
        is_small = _MIN_SIGNAL_TO_NOISE * found < np.fmin(*swings)
        is_noise = (found <= plausible) | ((_NOISE_SHRINKAGE * found > wider) & is_small)
        noise = np.where(is_noise, np.maximum(noise, found), noise)
        step, wider = step / _WINDOW_RATIO, found
    return noise


def estimate_with_noise(
    lines: Lines, analytic: Array, slack: Array, x_error: Array | float, needs_resolution: bool
) -> tuple[Slopes, Array]:
    """Run `estimate`, and where it disagrees with `analytic`, again with the measured noise.

    A slope that is right for a point within `x_error` of x does not disagree. The second result is
    how much unmeasured noise could still add to each error. With `needs_resolution`, the noise is
    also measured wherever that amount would limit the reported resolution.
    """
    slopes = estimate(lines, analytic, slack)
    noise_error = slopes.noise_error(_plausible_noise(lines))
    matters = (
        needs_resolution
        & (analytic != 0)
        & (noise_error > np.maximum(slack, _SHARP * np.abs(analytic)))
    )
    is_off = slopes.distance(analytic) > slack + x_error * slopes.curvature
    if (doubtful := np.flatnonzero(is_off | matters)).size:
        again = lines.subset(doubtful)
        noise = measured_noise(again)
        slopes.assign(doubtful, estimate(again, analytic[doubtful], slack[doubtful], noise))
        noise_error[doubtful] = 0
    return slopes, noise_error
