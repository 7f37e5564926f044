"""The relative error that a check would have seen at every entry that it counts as checked."""

import math

import numpy as np

from numbact.checking.precision import DType, epsilon
from numbact.core.dtypes import Array

# The tolerances follow the claimed slope, and the differences stop elsewhere for another claim.
_MARGIN = 1.5
_FLIPPED_SIGN = 2.0  # an entry where this error could hide is never counted as checked
# An entry is an outlier if it is so many times coarser than the median, or coarser than the
# median and than _COARSE. One as fine as _FINE, or that holds half of its digits, never is.
_OUTLIER, _COARSE, _FINE = 32, 0.5, 4e-6


def relative(undetected: Array, analytic: Array) -> Array:
    """The relative error that would fail, where a change of up to `undetected` might not."""
    return np.asarray(
        np.nan_to_num(_MARGIN * undetected / np.abs(analytic), nan=np.inf, posinf=np.inf)
    )


def cutoff(detectable: Array, dtype: DType) -> float:
    """The coarsest entries are left unresolved, so that they do not speak for all the others."""
    informative = detectable[(detectable > 0) & (detectable <= _FLIPPED_SIGN)]
    median = float(np.median(informative)) if informative.size else 0.0
    return max(median, min(_COARSE, _OUTLIER * median), math.sqrt(epsilon(dtype)), _FINE)


def rounded_up(error: float) -> float:
    """To the two digits that are printed, so that it stays true in print."""
    power = math.floor(math.log10(error)) - 1
    return float(f"{math.ceil(error / 10.0**power)}e{power}")
