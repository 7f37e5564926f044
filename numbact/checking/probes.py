"""The points that gradcheck adds to the user's, for an elementwise function."""

from collections.abc import Callable, Iterable

import numpy as np

from numbact.checking.domains import Domain
from numbact.checking.precision import DType, largest, rounded, smallest, spacing
from numbact.core.dtypes import Array

_PROBES_PER_RANGE = 200  # enough to meet a faulty tail, and few enough to keep a check quick
_USUAL_EXPONENT = 24  # sizes from 2⁻²⁴ to 2²⁴ get probes of their own, as most data lie there
# Uniform probes up to these sizes cover the bend of an activation, its saturation, and the points
# where exp overflows in float32 and in float64.
_UNIFORM_RANGES = 4, 40, 120, 800
_ROUND_SPACING = 0.5  # kinks and changes of formula are usually put at multiples of this
# Probes in ULP from a kink. The halves reach the denser floats just below a power of two.
_KINK_OFFSETS = -4, -1, -0.5, 0, 0.5, 1, 4

# Kinks are sought up to this |x|, on a grid whose step is a power of two and so hits round numbers.
_SEARCH_RADIUS, _SEARCH_CELLS = 32.0, 8192
_MAX_KINKS = 32  # a staircase has more kinks than are worth probing
_SPIKE_RADIUS = 8  # in cells: wide enough that a spike, which spans four, does not move the median
_SPIKE_RATIO = 30  # a smooth function's fourth differences never exceed their median so far
_MIN_SLOPE_CHANGE = 1e-6  # a smaller spike could be rounding noise where the median is 0
# The grid is refined so many times by this factor, which finds a kink to 10⁻¹⁰.
_ZOOMS, _ZOOM_FACTOR = 9, 8
_ZOOM_RADIUS = 24  # three cells of the last grid, as a spike can be that far from its kink
_KINK_DECIMALS = 8  # fewer than the search finds, so that a round position comes out exactly


def beside(dtype: DType, kinks: Iterable[float]) -> Array:
    """The kinks and their neighbours, as finite values of `dtype` in float64."""
    points = rounded(list(kinks), dtype)
    points = rounded([points + steps * spacing(points, dtype) for steps in _KINK_OFFSETS], dtype)
    return np.unique(points[np.isfinite(points)])


def probes(dtype: DType, kinks: Iterable[float], domain: Domain, rng: np.random.Generator) -> Array:
    """Finite values of `dtype`, in float64."""
    if dtype.itemsize == 2:
        points = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float64)
        return points[np.isfinite(points) & domain.holds(points)]
    lowest, highest = np.log2([smallest(dtype), largest(dtype) / 2])
    sizes: list[Array] = [
        np.exp2(rng.uniform(lowest, highest, _PROBES_PER_RANGE)),
        np.exp2(rng.uniform(-_USUAL_EXPONENT, _USUAL_EXPONENT, _PROBES_PER_RANGE)),
        *(rng.uniform(0, limit, _PROBES_PER_RANGE) for limit in _UNIFORM_RANGES),
        np.arange(0, _SEARCH_RADIUS + _ROUND_SPACING, _ROUND_SPACING),
        np.array([smallest(dtype), largest(dtype)]),
    ]
    magnitudes = np.concatenate(sizes)
    parts = [magnitudes, -magnitudes, beside(dtype, kinks)]
    # An end of the domain is approached as 0 is.
    parts += [e + s * magnitudes for e, s in ((domain.low, 1), (domain.high, -1)) if np.isfinite(e)]
    if np.isfinite(domain.high - domain.low):
        parts.append(rng.uniform(domain.low, domain.high, _PROBES_PER_RANGE))
    points = rounded(np.concatenate(parts), dtype)
    return np.unique(points[np.isfinite(points) & domain.holds(points)])


def find_kinks(f: Callable[[Array], Array]) -> list[float]:
    """Likely kinks and jumps: spikes in the fourth differences on a grid, refined by zooming in."""
    grid, step = np.linspace(-_SEARCH_RADIUS, _SEARCH_RADIUS, _SEARCH_CELLS + 1, retstep=True)
    y = f(grid)
    spikes = np.nan_to_num(np.abs(np.diff(y, 4)), posinf=0)
    padded = np.pad(spikes, _SPIKE_RADIUS, "edge")
    around = np.lib.stride_tricks.sliding_window_view(padded, 2 * _SPIKE_RADIUS + 1)
    floor = _MIN_SLOPE_CHANGE * step * (1 + np.abs(y[2:-2]))
    stands_out = spikes > _SPIKE_RATIO * np.median(around, axis=1) + floor
    peaks = np.flatnonzero(stands_out & (spikes == around.max(axis=1)))
    centres = grid[2 + peaks[np.argsort(-spikes[peaks])[:_MAX_KINKS]]]
    if not centres.size:
        return []
    for _ in range(_ZOOMS):
        step /= _ZOOM_FACTOR
        near = centres[:, None] + step * np.arange(-_ZOOM_RADIUS, _ZOOM_RADIUS + 1)
        bends = np.nan_to_num(np.abs(np.diff(f(near.ravel()).reshape(near.shape), 2)))
        centres = near[np.arange(centres.size), 1 + bends.argmax(axis=1)]
    # Kinks are usually at round numbers, and only the exact point shows which slope is used there.
    return sorted({round(centre, _KINK_DECIMALS) + 0.0 for centre in centres.tolist()})
