"""Python's objects in traced code that holds the GIL. An object is its address, and 0 is NULL."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numbact.codegen import internals
from numbact.codegen.compiler import c_function
from numbact.codegen.control import Local, each, when
from numbact.codegen.memory import Pointer
from numbact.codegen.symbolic import I32, I64, Condition, Integer, Value, as_value, call_symbol
from numbact.cpu.loop import PERMANENT

_METH_FASTCALL = 0x80


def built_in_function(
    name: str, body: Callable[[Value, Value, Value], Value], context: int = 0
) -> Callable[..., object]:
    """Python calls it in a tenth of the time that ctypes takes.

    `body` gets `context` as an object, the address of its arguments, and their number.
    """
    internals.numpy_api()  # checks the layout of arrays
    PERMANENT.append(text := ctypes.create_string_buffer(name.encode()))
    definition = ctypes.addressof(text), c_function(name, body), _METH_FASTCALL, 0  # a PyMethodDef
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_int64, ctypes.py_object, ctypes.c_int64)
    create = kind(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., object] = create(PERMANENT.words(definition), context, 0)
    return function


def api(name: str, *arguments: Integer | Pointer) -> Value:
    """Call a function of Python's C API. Its arguments, and any result, are words."""
    words = [as_value(each.address if isinstance(each, Pointer) else each) for each in arguments]
    return call_symbol(name, I64, *words)


def new_reference(held: Value) -> Value:
    api("Py_IncRef", held)
    return held


@contextmanager
def gil_released(condition: Condition) -> Iterator[None]:
    state = Local(0)
    with when(condition):
        state.set(api("PyEval_SaveThread"))
    yield
    with when(condition):
        api("PyEval_RestoreThread", state.get())


def type_of_object(held: Value) -> Value:
    return Pointer(held)[internals.OBJECT_TYPE]


class ArrayObject:
    """The fields of a NumPy array."""

    def __init__(self, held: Value) -> None:
        fields = Pointer(held)
        self.data = fields[internals.ARRAY_DATA]
        self.rank, self.flags = (
            (fields + word).view(I32)[0].to(I64)
            for word in (internals.ARRAY_RANK, internals.ARRAY_FLAGS)
        )
        self.shape = Pointer(fields[internals.ARRAY_SHAPE])
        self.strides = Pointer(fields[internals.ARRAY_STRIDES])
        dtype = Pointer(fields[internals.ARRAY_DTYPE])
        self.dtype_code = dtype[internals.DTYPE_CODE]
        self.itemsize = dtype[internals.DTYPE_ITEMSIZE]

    def size(self) -> Value:
        size = Local(1)
        for axis in each(0, self.rank):
            size.set(size.get() * self.shape[axis])
        return size.get()
