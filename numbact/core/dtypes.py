"""The four floating-point types, and integers: how each is stored, and in what it computes."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    storage: DType  # what a kernel sees: Numba has no 16-bit floats
    compute: DType

    @cached_property
    def dtype(self) -> DType:
        # ml_dtypes can take longer to import than all the rest, so it waits until it is needed.
        home = import_module("ml_dtypes" if self.name == "bfloat16" else "numpy")
        dtype: DType = np.dtype(getattr(home, self.name))
        return dtype

    @cached_property
    def is_16_bit(self) -> bool:
        return self.storage != self.compute

    @cached_property
    def is_float(self) -> bool:
        return self.compute.kind == "f"

    @cached_property
    def computing(self) -> "Format":
        """The format of the compute type."""
        return FLOAT32 if self.is_16_bit else self


FLOAT32 = Format("float32", np.dtype(np.float32), np.dtype(np.float32))
FLOAT64 = Format("float64", np.dtype(np.float64), np.dtype(np.float64))
BFLOAT16 = Format("bfloat16", np.dtype(np.uint16), np.dtype(np.float32))
FLOAT16 = Format("float16", np.dtype(np.uint16), np.dtype(np.float32))
FORMATS = {fmt.name: fmt for fmt in (FLOAT32, FLOAT64, BFLOAT16, FLOAT16)}


@lru_cache(64)
def is_float(dtype: DType) -> bool:
    """Whether it is one of the four, in either byte order."""
    fmt = FORMATS.get(dtype.type.__name__)
    return fmt is not None and fmt.dtype.type is dtype.type


@lru_cache(64)
def format_for(dtype: DTypeLike) -> Format:
    """The format of a result whose input has this dtype."""
    given = np.dtype(dtype)
    return FORMATS[given.type.__name__] if is_float(given) else FLOAT64


@lru_cache(64)
def own_format(dtype: DType) -> Format:
    """The format of the elements themselves, which may be integers or booleans."""
    return format_for(dtype) if is_float(dtype) else _whole_format(dtype.name)


@cache
def _whole_format(name: str) -> Format:
    return Format(name, np.dtype(name), np.dtype(name))


BOOLEAN, INT32 = _whole_format("bool"), _whole_format("int32")


def dtype_like(given: Any) -> DType:
    """`np.dtype`, which knows the name bfloat16 only once ml_dtypes is imported."""
    return FORMATS[given].dtype if isinstance(given, str) and given in FORMATS else np.dtype(given)


def converted(array: Array, dtype: DType) -> Array:
    """`array` in `dtype` and in C order. Overflow gives infinity, and no warning."""
    if array.dtype == dtype:
        return np.asarray(array, order="C")
    with np.errstate(all="ignore"):
        return array.astype(dtype, order="C")
