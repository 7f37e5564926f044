"""Turn what a caller passed into arrays, or say what is wrong with it."""

import math
import numbers
import sys
from types import ModuleType
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from numbact.core.dtypes import (
    FLOAT64,
    Array,
    DType,
    Format,
    Shape,
    converted,
    format_for,
    is_float,
)
from numbact.core.views import View

ALLOWED_VALUES = "float32, float64, float16, bfloat16, integer or boolean values"
_DLPACK_CUDA = 2, 13  # device memory, and managed memory
# These need no further look, and a failing `hasattr` is slow.
USUAL_TYPES = {np.ndarray, float, int, type(None)}


class Shaped(Protocol):
    """An array of any library, wherever its elements are."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


class Reshapable(Shaped, Protocol):
    def reshape(self, shape: Shape, /) -> Self: ...


Weight = TypeVar("Weight", bound=Reshapable)


def plain_option(option: object) -> object:
    """With Python's own integers and booleans, as a plan's key needs them."""
    if isinstance(option, tuple):
        return tuple(map(plain_option, option))
    if isinstance(option, bool | np.bool_):
        return bool(option)
    return int(option) if isinstance(option, int | np.integer) else option


def is_on_device(value: object) -> bool:
    if type(value) in USUAL_TYPES:
        return False
    # CuPy's interface takes long to build, and PyTorch's raises for some tensors.
    return (
        namespace(value) is not np
        or getattr(value, "is_cuda", None) is True
        or _is_packed_on_device(value)
        or hasattr(value, "__cuda_array_interface__")
    )


def _is_packed_on_device(value: Any) -> bool:
    """By DLPack. JAX has no other interface for bfloat16, and NumPy would copy that unasked."""
    if not hasattr(value, "__dlpack_device__"):
        return False
    try:
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    except Exception:  # as for an array that JAX has sharded over several devices
        devices = getattr(getattr(value, "sharding", None), "device_set", ())
        return any(getattr(each, "platform", None) == "gpu" for each in devices)


def namespace(value: object) -> ModuleType:
    """CuPy for one of its arrays, and otherwise NumPy."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy and isinstance(value, getattr(cupy, "ndarray", ())) else np


def real_array(name: str, value: object) -> Array:
    """`value` as a plain array of a supported dtype. An array is not copied."""
    array = value if type(value) is np.ndarray else as_array(name, value)
    if not is_float(array.dtype):
        check_real(name, array.dtype, value)
    return array


def check_real(name: str, dtype: DType, value: object) -> None:
    if is_float(dtype) or dtype.kind in "iub":
        return
    if dtype.type is np.void and dtype.itemsize == 2 and dtype.names is None:
        raise TypeError(
            f"{name} has the raw dtype {dtype}, which is how NumPy saves bfloat16; "
            f"if that is what it holds, pass {name}.view(numbact.bfloat16)"
        )
    got = f"dtype {dtype}"
    if not isinstance(value, np.ndarray):
        got = "None" if value is None else f"{type(value).__name__} with {got}"
    raise TypeError(f"{name} must hold {ALLOWED_VALUES}; got {got}")


def as_array(name: str, value: object) -> Array:
    refuse_masked(name, value)
    if is_on_device(value):  # Numba's arrays would copy themselves unasked
        raise TypeError(f"{name} must be on the host; got {type(value).__name__} on a CUDA device")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    except (TypeError, RuntimeError) as error:
        raise TypeError(
            f"{name} must hold {ALLOWED_VALUES}; got {type(value).__name__}, "
            f"which NumPy cannot convert: {error}"
        ) from None
    if not isinstance(value, list | tuple | numbers.Real) or isinstance(value, np.generic):
        return array
    # NumPy gives dtype object to integers beyond 64 bits, and to fractions.
    is_real = array.dtype == object and all(isinstance(item, numbers.Real) for item in array.flat)
    try:
        return converted(array, FLOAT64.dtype) if is_real or is_float(array.dtype) else array
    except OverflowError:
        raise ValueError(f"{name} must fit in float64; got an integer beyond its range") from None


def refuse_masked(name: str, value: object) -> None:
    masked = sys.modules.get("numpy.ma")  # costly to import, and absent where nothing is masked
    if masked is not None and isinstance(value, getattr(masked, "MaskedArray", ())):
        raise TypeError(
            f"{name} must be an array without a mask, which would be lost; got a masked array: "
            f"pass {name}.filled(np.nan) or {name}.data"
        )


def format_of(array: Shaped) -> Format:
    """The format of a result whose input is `array`."""
    return format_for(array.dtype)


def broadcasts_to(source: Shape, target: Shape) -> bool:
    lengths = zip(reversed(source), reversed(target), strict=False)
    return len(source) <= len(target) and all(own in (1, wanted) for own, wanted in lengths)


def check_broadcast(name: str, operand: Shaped, shape: Shape, owner: str = "x") -> None:
    if operand.shape != shape and not broadcasts_to(operand.shape, shape):
        raise ValueError(
            f"{name} must broadcast to {owner}'s shape {shape}; got shape {operand.shape}"
        )


def check_mask(mask: Shaped, shape: Shape) -> None:
    if mask.dtype != bool:
        raise TypeError(f"where must hold booleans; got dtype {mask.dtype}")
    check_broadcast("where", mask, shape)


def check_out(out: View, shape: Shape, dtype: DType, name: str) -> None:
    if out.dtype != dtype:
        raise TypeError(f"{name} must have the result's dtype, {dtype}; got {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"{name} must have the result's shape, {shape}; got {out.shape}")
    if not out.is_writable:
        raise ValueError(f"{name} must be writable; got a read-only array")
    if out.size and any(n > 1 and not step for n, step in zip(shape, out.strides, strict=True)):
        raise ValueError(
            f"{name} must have a place of its own for each element; got strides {out.strides}"
        )


def checked_integer(name: str, value: object) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, np.integer):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    return int(value)


def checked_axis(axis: object, ndim: int) -> int:
    """Counted from the front. NumPy's `AxisError` is a `ValueError`, and what SciPy raises."""
    if not -ndim <= (position := checked_integer("axis", axis)) < ndim:
        allowed = f"from {-ndim} to {ndim - 1}" if ndim else "one that x has, and it has none"
        raise np.exceptions.AxisError(f"axis must be {allowed}; got {position}")
    return position % ndim


def along_axis(weight: Weight, x: Shaped, axis: int) -> Weight:
    """A vector of several elements, shaped to run along an axis of x. Other weights are kept."""
    shape, size = x.shape, math.prod(weight.shape)
    if size == 1 or len(weight.shape) != 1:
        return weight
    if not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"axis must be an axis of x's shape {shape}, for a weight of {size} elements "
            f"to run along; got {axis}"
        )
    if size != shape[axis]:
        raise ValueError(
            f"weight must have 1 element, or {shape[axis]} to run along axis {axis} "
            f"of x's shape {shape}; got {size}"
        )
    return weight.reshape(weight.shape + (1,) * (len(shape) - 1 - axis % len(shape)))
