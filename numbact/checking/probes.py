"""The points that gradcheck adds to the user's, for an elementwise function."""

from collections.abc import Callable, Iterable

import numpy as np

from numbact.checking.precision import DType, largest, rounded, smallest, spacing
from numbact.core.dtypes import Array

_SEARCH_REACH, _SEARCH_CELLS, _MOST_KINKS = 32.0, 8192, 32


def probes(dtype: DType, kinks: Iterable[float], rng: np.random.Generator) -> Array:
    """Finite values of `dtype`, in float64."""
    if dtype.itemsize == 2:
        points = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float64)
        return points[np.isfinite(points)]
    lowest, highest = np.log2([smallest(dtype), largest(dtype) / 2])
    sizes: list[Array] = [
        np.exp2(rng.uniform(lowest, highest, 200)),
        np.exp2(rng.uniform(-24, 24, 200)),
        *(rng.uniform(0, reach, 200) for reach in (4, 40, 120, 800)),
        np.arange(0, 32.5, 0.5),
        np.array([smallest(dtype), largest(dtype)]),
    ]
    joins, magnitudes = rounded(list(kinks), dtype), np.concatenate(sizes)
    beside = [joins + steps * spacing(joins, dtype) for steps in (-4, -1, -0.5, 0, 0.5, 1, 4)]
    points = rounded(np.concatenate([magnitudes, -magnitudes, *beside]), dtype)
    return np.unique(points[np.isfinite(points)])


def find_kinks(f: Callable[[Array], Array]) -> list[float]:
    """Likely kinks and jumps: spikes in the fourth differences on a grid, each closed in on."""
    grid, step = np.linspace(-_SEARCH_REACH, _SEARCH_REACH, _SEARCH_CELLS + 1, retstep=True)
    y = f(grid)
    spikes = np.nan_to_num(np.abs(np.diff(y, 4)), posinf=0)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(spikes, 8, "edge"), 17)
    stands_out = spikes > 30 * np.median(around, axis=1) + 1e-6 * step * (1 + np.abs(y[2:-2]))
    peaks = np.flatnonzero(stands_out & (spikes == around.max(axis=1)))
    centres = grid[2 + peaks[np.argsort(-spikes[peaks])[:_MOST_KINKS]]]
    if not centres.size:
        return []
    for _ in range(9):
        step /= 8
        near = centres[:, None] + step * np.arange(-24, 25)
        bends = np.nan_to_num(np.abs(np.diff(f(near.ravel()).reshape(near.shape), 2)))
        centres = near[np.arange(centres.size), 1 + bends.argmax(axis=1)]
    # People put kinks at round numbers, and only the exact point shows their convention.
    return sorted({round(centre, 8) + 0.0 for centre in centres.tolist()})
