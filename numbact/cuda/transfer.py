"""Explicit copies, for checking the kernels from the host. No public function comes here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numbact.core.dtypes import Array, Shape
from numbact.cuda import toolkit


def _bits(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Numba copies through Python's buffers, which cannot hold bfloat16."""
    return np.dtype(f"u{dtype.itemsize}")


def _viewed(array: Any, shape: Shape, dtype: np.dtype[Any]) -> Any:
    """Numba's own `view` fails without axes."""
    return type(array)(shape, array.strides[: len(shape)], dtype, array.stream, array.gpu_data)


def to_device(array: Array, stream: Any = 0) -> Any:
    bits = np.array(array, order="C").view(_bits(array.dtype))
    return _viewed(toolkit.runtime().to_device(bits, stream), array.shape, array.dtype)


def to_host(array: Any) -> Array:
    """Of a Numba device array without gaps."""
    fetched: Array = _viewed(array, array.shape, _bits(array.dtype)).copy_to_host()
    return np.asarray(fetched.view(array.dtype))


def run_on_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` for NumPy arrays: it gets copies on the device, and its results are fetched."""

    def sent(value: Any) -> Any:
        return to_device(value) if isinstance(value, np.ndarray) else value

    def fetched(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(fetched, value))
        return to_host(value) if hasattr(value, "__cuda_ndarray__") else value

    def run(*arguments: Any, **keywords: Any) -> Any:
        keywords = {name: sent(value) for name, value in keywords.items()}
        return fetched(function(*map(sent, arguments), **keywords))

    return run
