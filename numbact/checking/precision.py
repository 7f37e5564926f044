"""Rounding, and the tolerances that follow from it."""

from importlib import import_module

import numpy as np
from numpy.typing import ArrayLike

from numbact.core.dtypes import Array

DType = np.dtype[np.generic]

# A correct formula may overflow on its way to a result within this factor of the largest float.
OVERFLOW_MARGIN = 4
# The eps that a correct formula may lose. In 16 bits, as many would hide real faults.
_BUDGET, _BUDGET_16_BIT = 16, 4


def _finfo(dtype: DType) -> "np.finfo[np.floating]":
    info: np.finfo[np.floating] = import_module("ml_dtypes").finfo(dtype)
    return info


def epsilon(dtype: DType) -> float:
    return float(_finfo(dtype).eps)


def smallest(dtype: DType) -> float:
    return float(_finfo(dtype).smallest_subnormal)


def smallest_normal(dtype: DType) -> float:
    return float(_finfo(dtype).smallest_normal)


def largest(dtype: DType) -> float:
    return float(_finfo(dtype).max)


def rounding_budget(dtype: DType) -> int:
    """How many eps a correct formula may lose."""
    return _BUDGET_16_BIT if dtype.itemsize == 2 else _BUDGET


def reduction_budget(dtype: DType) -> int:
    """The same for a function that is not elementwise, whose sums lose as much again."""
    return 2 * rounding_budget(dtype)


def rounded(values: ArrayLike, dtype: DType) -> Array:
    """`values` as `dtype` holds them, in float64."""
    return np.asarray(values).astype(dtype).astype(np.float64)


def spacing(values: ArrayLike, dtype: DType) -> Array:
    """One unit in the last place of `dtype`, at each value."""
    size = np.maximum(np.abs(values), smallest(dtype))
    result: Array = np.maximum(np.ldexp(epsilon(dtype), np.frexp(size)[1] - 1), smallest(dtype))
    return result
