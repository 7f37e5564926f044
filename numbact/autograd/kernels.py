"""On large arrays the tape's own arithmetic runs as fused kernels, which use all cores."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Generic, NamedTuple, cast

import numpy as np

from numbact.autograd.types import Like
from numbact.codegen import internals
from numbact.codegen.control import Local, each, when
from numbact.codegen.memory import Pointer, on_stack
from numbact.codegen.symbolic import I32, I64, Value, select
from numbact.cpu.loop import PERMANENT, Word
from numbact.cpu.python_api import ArrayObject, api, built_in_function, type_of_object

# Below this NumPy is as quick.
LARGE = 1 << 14
# Values are fit for a kernel if one is a large array, and each is a NumPy array, a number or None.
# They are dense too if the arrays are aligned and in C's order, and all dtypes float32 or float64.
UNFIT, FIT, DENSE = range(3)
# NumPy and a kernel convert an integer alike if float32 holds it.
_LARGEST_INTEGER = (1 << 24) - 1


class _Known(NamedTuple, Generic[Word]):
    """Addresses of Python's objects, and then the codes of two dtypes."""

    none: Word
    array_type: Word
    float_type: Word
    int_type: Word
    scalar_type: Word
    float32_type: Word
    float64_type: Word
    float32_code: Word
    float64_code: Word


def _survey(context: Value, arguments: Value, count: Value) -> Value:
    known: _Known[Value] = Pointer(api("PyLong_AsLongLong", context)).read(_Known)
    is_large, is_plain, is_dense = Local(False), Local(True), Local(True)
    layout, overflow = internals.C_CONTIGUOUS | internals.ALIGNED, on_stack(1, I32)

    def require(finding: Local, condition: Value) -> None:
        finding.set(finding.get() & condition)

    for position in each(0, count):
        kind = type_of_object(held := Pointer(arguments)[position])
        is_array, is_int = kind == known.array_type, kind == known.int_type
        with when(is_array):
            code = (array := ArrayObject(held)).dtype_code
            is_large.set(is_large.get() | (array.size() >= LARGE))
            require(is_dense, array.flags & layout == layout)
            require(is_dense, (code == known.float32_code) | (code == known.float64_code))
        with when(is_int):
            number = api("PyLong_AsLongLongAndOverflow", held, overflow)
            require(is_plain, (overflow[0] == 0) & (number >= -_LARGEST_INTEGER))
            require(is_plain, number <= _LARGEST_INTEGER)
        with when(~is_array & ~is_int & (kind != known.float_type) & (held != known.none)):
            require(is_plain, api("PyType_IsSubtype", kind, known.scalar_type).to(I32) != 0)
            require(is_dense, (kind == known.float32_type) | (kind == known.float64_type))
    finding = select(is_large.get() & is_plain.get(), FIT + is_dense.get().to(I64), UNFIT)
    return api("PyLong_FromLongLong", finding)


@cache
def surveyor() -> Callable[..., int]:
    """The function that gives UNFIT, FIT or DENSE. In Python it would slow each step."""
    objects = map(id, (None, np.ndarray, float, int, np.generic, np.float32, np.float64))
    codes = (internals.dtype_code(np.dtype(kind)) for kind in (np.float32, np.float64))
    context = PERMANENT.words([*objects, *codes])
    return cast(Callable[..., int], built_in_function("survey", _survey, context))


def fused(function: Callable[..., Like]) -> Callable[..., Like]:
    # `fuse` is built on the tape's rules, so it cannot be imported before them.
    result: Callable[..., Like] = import_module("numbact.fusion").fuse(function)
    return result
