"""Errors against the results of `composite_reference`."""

import ml_dtypes
import numpy as np

from devtools.composite_reference import exactly
from devtools.row_reference import unit
from devtools.ulps import BOUND_16_BIT, compute_type, widened

BOUND = 8


@np.errstate(all="ignore")
def largest_error(got, expected, size):
    """In ULP of the compute type at `size`, beyond the last rounding of a 16-bit result."""
    dtype, got = got.dtype, widened(got)
    largest = float(ml_dtypes.finfo(dtype).max)
    assert got.shape == np.shape(expected)
    if np.isnan(got).any():
        return np.inf
    held = np.minimum(np.maximum(expected, -largest), largest)
    distance = abs(exactly(got.clip(-largest, largest)) - held)
    if dtype.itemsize == 2:
        distance = distance - unit(abs(got).clip(0, largest), dtype) / 2
    size = np.asarray(size, object).astype(float).clip(0, np.finfo(float).max)
    return float(np.max(distance / exactly(unit(size, compute_type(dtype)))))


def elementwise_bound(dtype, bound):
    """In 16 bits an elementwise result has 0.51 ULP in all, here in `largest_error`'s unit."""
    spare_bits = np.finfo(np.float32).nmant - ml_dtypes.finfo(dtype).nmant
    return (BOUND_16_BIT - 0.5) * 2**spare_bits if np.dtype(dtype).itemsize == 2 else bound


def assert_accuracy(results, references, bound=BOUND):
    errors = [largest_error(got, *own) for got, own in zip(results, references, strict=True)]
    assert max(errors) <= bound, errors
