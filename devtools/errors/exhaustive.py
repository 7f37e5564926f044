"""Every input of the types of up to 32 bits, against the float64 reference."""

import math
from collections.abc import Iterator

import numba
import numpy as np

from devtools import ulps
from devtools.array_reference import FORMULAS, approximate_results
from devtools.calls import call, value_or_slope
from devtools.errors.findings import Finding, Task, finding, joined
from devtools.reference import REFERENCES
from numbact.core.dtypes import FORMATS

PARTS = 16
# The reference's temporaries stay in the cache. A block never spans two binades.
BLOCK, _BATCH = 1 << 14, 1 << 18
_EXPONENT_BITS = 0x7FF << 52


@numba.njit(error_model="numpy")
def _measure(got: np.ndarray, exact: np.ndarray, least: float, errors: np.ndarray) -> None:
    """`ulps.errors` for float32, twenty times as fast. The unit is that of at least `least`."""
    for i in range(got.size):
        result, truth = np.float64(got[i]), exact[i]
        binade = np.int64(np.float64(truth).view(np.int64) & _EXPONENT_BITS).view(np.float64)
        unit = min(max(binade, least), 2.0**127) * 2.0**-23
        is_overflow = (result == math.copysign(math.inf, truth)) & (abs(truth) >= 2.0**128)
        held = math.copysign(2.0**128, result) if abs(result) == math.inf else result
        error = abs(held - truth) / unit
        is_right = is_overflow | ((result != result) & (truth != truth))
        errors[i] = 0.0 if is_right else error if error == error else math.inf


@np.errstate(all="ignore")
def block_errors(label: str, is_slope: bool, x: np.ndarray, got: np.ndarray) -> np.ndarray:
    """For ascending or descending float32 x of one binade, or for infinities and NaNs."""
    wide, errors = x.astype(np.float64), np.empty(x.size)
    if not math.isfinite(wide[0]):
        at_minus, at_plus = REFERENCES[label].limits[2 * is_slope :][:2]
        # A limit may be a parameter, and those are rounded.
        limits = np.where(wide > 0, float(at_plus), float(at_minus)).astype(x.dtype).astype(float)
        _measure(got, np.where(np.isnan(wide), np.nan, limits), 2.0**-126, errors)
        return errors
    first, last = (ulps.is_near_a_zero(label, is_slope, float(end)) for end in wide[[0, -1]])
    if first != last:
        return ulps.errors(label, is_slope, x, got, approximate_results(label, is_slope, x))
    exact = np.asarray(FORMULAS[label][is_slope](wide), np.float64)
    _measure(got, exact, 0.25 if first else 2.0**-126, errors)
    return errors


def float32_findings(label: str, is_slope: bool, start: int, stop: int) -> Iterator[Finding]:
    """For the bit patterns from `start` to `stop`, which are multiples of the batch."""
    bound, offsets = ulps.bound(label, is_slope, np.float32), np.arange(_BATCH, dtype=np.uint32)
    grad = np.ones(_BATCH, np.float32) if is_slope else None
    for first in range(start, stop, _BATCH):
        xs = (offsets + np.uint32(first)).view(np.float32)
        results = call(label, xs, grad)
        for x, got in zip(xs.reshape(-1, BLOCK), results.reshape(-1, BLOCK), strict=True):
            yield finding(x, block_errors(label, is_slope, x, got), bound)


def sweep_float32(task: Task) -> Finding:
    start, stop = (2**32 // PARTS * part for part in (task.part, task.part + 1))
    return joined(float32_findings(task.label, task.is_slope, start, stop))


def sweep_16_bits(task: Task) -> Finding:
    label, is_slope = task.label, task.is_slope
    x = ulps.finite(ulps.every_value(FORMATS[task.dtype].dtype))
    got, exact = value_or_slope(label, is_slope, x), approximate_results(label, is_slope, x)
    return finding(x, ulps.errors(label, is_slope, x, got, exact), ulps.BOUND_16_BIT)
