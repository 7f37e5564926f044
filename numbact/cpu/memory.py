"""A kernel argument that takes any NumPy array and gives the address of its first element.

Numba's array type would cost a view and a reshape per operand, and a second compilation for
read-only data. In exchange, callers vouch for the dtype, the length and the contiguity.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, models, register_model, unbox

# In NumPy's ABI the data pointer directly follows the object header.
_DATA_OFFSET = object.__basicsize__


class Elements(types.CPointer):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"elements({dtype})"


def pointer_to(dtype: np.dtype[Any]) -> Any:
    """The type of the same address, as a C function takes it."""
    return types.CPointer(numba.from_dtype(dtype))


def _model(manager: Any, kind: Elements) -> Any:
    return models.PrimitiveModel(manager, kind, manager[kind.dtype].get_data_type().as_pointer())


def _unbox(kind: Elements, array: Any, unboxer: Any) -> Any:
    builder = unboxer.builder
    header = builder.bitcast(array, ir.IntType(8).as_pointer())
    field = builder.gep(header, [ir.IntType(32)(_DATA_OFFSET)])
    pointer_type = unboxer.context.get_value_type(kind)
    return NativeValue(builder.load(builder.bitcast(field, pointer_type.as_pointer())))


register_model(Elements)(_model)
unbox(Elements)(_unbox)
