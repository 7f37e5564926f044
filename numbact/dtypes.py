"""The four floating-point types: how each is stored, and in what it computes."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

bfloat16 = ml_dtypes.bfloat16


@dataclass(frozen=True, eq=False)
class Format:
    dtype: np.dtype[Any]
    storage: np.dtype[Any]  # what a kernel sees: Numba has no 16-bit floats
    compute: np.dtype[Any]

    @property
    def name(self) -> str:
        return self.dtype.name

    @property
    def is_16_bit(self) -> bool:
        return self.dtype.itemsize == 2

    @property
    def computing(self) -> "Format":
        """The format of the compute type."""
        return FORMATS[self.compute.type]


def _format(dtype: type, storage: type, compute: type) -> Format:
    return Format(np.dtype(dtype), np.dtype(storage), np.dtype(compute))


FLOAT32 = _format(np.float32, np.float32, np.float32)
FLOAT64 = _format(np.float64, np.float64, np.float64)
BFLOAT16 = _format(bfloat16, np.uint16, np.float32)
FLOAT16 = _format(np.float16, np.uint16, np.float32)

# Keyed by scalar type, which a dtype keeps in either byte order.
FORMATS = {form.dtype.type: form for form in (FLOAT32, FLOAT64, BFLOAT16, FLOAT16)}


def converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """`array` in `dtype` and in C order. Overflow gives infinity, and no warning."""
    if array.dtype == dtype:
        return np.asarray(array, order="C")
    with np.errstate(all="ignore"):
        return array.astype(dtype, order="C")
