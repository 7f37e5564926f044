"""Kernel arguments that take any NumPy array, and give its address or that of its first element.

Numba's array type would cost a view and a reshape per operand, and a second compilation for
read-only data. In exchange, callers vouch for the dtype, the length and the contiguity.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, box, models, register_model, unbox

# In NumPy's ABI the data pointer directly follows the object header.
DATA_WORD = object.__basicsize__ // 8


class Elements(types.CPointer):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"elements({dtype})"


class _Object(types.CPointer):  # type: ignore[misc]
    """The words of any Python object. One that is returned must be a new reference, or 0."""

    def __init__(self) -> None:
        super().__init__(types.int64)
        self.name = "object_words"


WORDS, BYTES, OBJECT = Elements(types.int64), Elements(types.uint8), _Object()


def pointer_to(dtype: np.dtype[Any]) -> Any:
    """The type of the same address, as a C function takes it."""
    return types.CPointer(numba.from_dtype(dtype))


def _model(manager: Any, kind: Any) -> Any:
    return models.PrimitiveModel(manager, kind, manager[kind.dtype].get_data_type().as_pointer())


def _unbox(kind: Elements, array: Any, unboxer: Any) -> Any:
    builder = unboxer.builder
    header = builder.bitcast(array, ir.IntType(8).as_pointer())
    field = builder.gep(header, [ir.IntType(32)(8 * DATA_WORD)])
    pointer_type = unboxer.context.get_value_type(kind)
    return NativeValue(builder.load(builder.bitcast(field, pointer_type.as_pointer())))


def _unbox_object(kind: _Object, value: Any, unboxer: Any) -> Any:
    return NativeValue(unboxer.builder.bitcast(value, unboxer.context.get_value_type(kind)))


def _box_object(_: _Object, words: Any, boxer: Any) -> Any:
    return boxer.builder.bitcast(words, boxer.pyapi.pyobj)


register_model(Elements)(_model)
register_model(_Object)(_model)
unbox(Elements)(_unbox)
unbox(_Object)(_unbox_object)
box(_Object)(_box_object)
