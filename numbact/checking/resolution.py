"""A check's resolution: the relative error that would have failed at any checked entry."""

import math

import numpy as np

from numbact.checking.precision import DType, epsilon
from numbact.core.dtypes import Array

# A wrong slope would get slightly different tolerances and steps, which this margin covers.
_MARGIN = 1.5
_FLIPPED_SIGN = 2.0  # an entry where this error could hide is never counted as checked
# An entry is left unresolved if its resolution is _OUTLIER times the median, or is above both the
# median and _COARSE. One that is within _FINE, or √eps, is always counted as checked.
_OUTLIER, _COARSE, _FINE = 32, 0.5, 4e-6


def relative(undetected: Array, analytic: Array) -> Array:
    """The relative error that is sure to fail, if an absolute one of `undetected` might not."""
    return np.asarray(
        np.nan_to_num(_MARGIN * undetected / np.abs(analytic), nan=np.inf, posinf=np.inf)
    )


def cutoff(detectable: Array, dtype: DType) -> float:
    """The coarsest resolution that counts as checked, so that outliers do not set the report's."""
    informative = detectable[(detectable > 0) & (detectable <= _FLIPPED_SIGN)]
    median = float(np.median(informative)) if informative.size else 0.0
    return max(median, min(_COARSE, _OUTLIER * median), math.sqrt(epsilon(dtype)), _FINE)


def rounded_up(error: float) -> float:
    """Round up to the two digits that are printed, so that the printed bound still holds."""
    power = math.floor(math.log10(error)) - 1
    return float(f"{math.ceil(error / 10.0**power)}e{power}")
