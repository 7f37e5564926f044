"""The common call in compiled code: look the operands over, allocate, and run a short loop.

In Python these steps cost more than a thousand elements do. They read the fields of NumPy's array
object and call one function of its C API, all of which NumPy's ABI fixes.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from numbact.codegen.compiler import Kernel, jitted
from numbact.cpu import board
from numbact.cpu.memory import DATA_WORD, OBJECT, WORDS
from numbact.cpu.native import address_of, words_at
from numbact.maths.primitives import primitive, scalar

# The words that follow the board's in a recipe.
_SHARED_FROM, _SIZE, _GRAD_SIZE, _NONE, _NEW_LIKE = range(
    board.RECIPE_WORDS, board.RECIPE_WORDS + 5
)
# The words of an array object. The rank and the flags fill only the lower half of theirs.
_TYPE, _DATA, _RANK, _SHAPE, _, _, _DTYPE, _FLAGS = range(DATA_WORD - 1, DATA_WORD + 7)
_LOWER_HALF, _EITHER_ORDER, _WRITABLE = 0xFFFF_FFFF, 0x3, 0x400
_NEW_LIKE_IN_API, _KEEP_ORDER = 277, 2
# Letting other threads in costs as much as a few hundred elements.
_LONGEST_WITH_GIL = 2048


@cache
def _new_like_address() -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    opened = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    api = opened(vars(np)["_core"].multiarray._ARRAY_API, None)
    return int(api[_NEW_LIKE_IN_API])


def recipe_words(shared_from: int, itemsize: int, grad_itemsize: int) -> list[int]:
    return [shared_from, itemsize, grad_itemsize, id(None), _new_like_address()]


@primitive
def _new_like(_: Any, function: Any, array: Any) -> Any:
    """`np.empty_like`. Without memory it gives the address 0, and has raised."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        pointer, integer = values[1].type, ir.IntType(32)
        kind = ir.FunctionType(pointer, [pointer, integer, pointer, integer])
        arguments = [values[1], integer(_KEEP_ORDER), pointer(None), integer(0)]
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return OBJECT(types.int64, OBJECT), generate


@primitive
def _new_reference(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        python.incref(builder.inttoptr(values[0], python.pyobj))
        return builder.inttoptr(values[0], context.get_value_type(OBJECT))

    return OBJECT(types.int64), generate


@primitive
def _release_gil(_: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, __: Any) -> Any:
        return context.get_python_api(builder).save_thread()

    return types.voidptr(), generate


@primitive
def _take_gil(_: Any, state: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        context.get_python_api(builder).restore_thread(values[0])
        return context.get_dummy_value()

    return types.none(types.voidptr), generate


@scalar
def _count_if_alike(a: Any, b: Any) -> int:
    """Their number of elements, or 0 unless they have one shape and no gaps in one order."""
    rank, count = a[_RANK] & _LOWER_HALF, 1
    if rank == 0 or rank != b[_RANK] & _LOWER_HALF or not a[_FLAGS] & b[_FLAGS] & _EITHER_ORDER:
        return 0
    for axis in range(rank):
        length = words_at(a[_SHAPE])[axis]
        count *= length if length == words_at(b[_SHAPE])[axis] else 0
    return count


@scalar
def _disturbs(out: Any, size: int, operand: Any, own_size: int, count: int) -> Any:
    gap = operand[_DATA] - out[_DATA]
    return -count * own_size < gap < count * size and (gap != 0 or own_size != size)


@scalar
def _can_receive(recipe: Any, out: Any, grad: Any, x: Any, count: int) -> Any:
    size = recipe[_SIZE]
    return (
        out[_TYPE] == x[_TYPE]
        and out[_DTYPE] == x[_DTYPE]
        and out[_FLAGS] & _WRITABLE != 0
        and _count_if_alike(out, x) != 0
        and not _disturbs(out, size, x, size, count)
        and not _disturbs(out, size, grad, recipe[_GRAD_SIZE], count)
    )


def _begin(recipe: Any, out: Any, grad: Any, x: Any) -> Any:
    count, is_fresh = _count_if_alike(x, grad), address_of(out) == recipe[_NONE]
    if count == 0 or not (is_fresh or _can_receive(recipe, out, grad, x, count)):
        return _new_reference(recipe[_NONE])
    result = _new_like(recipe[_NEW_LIKE], x) if is_fresh else _new_reference(address_of(out))
    if address_of(result) and count < recipe[_SHARED_FROM]:
        arrays = result[_DATA], grad[_DATA], x[_DATA]
        if count <= _LONGEST_WITH_GIL:
            board.run_here(recipe, 0, count, arrays)
        else:
            state = _release_gil()
            board.run_here(recipe, 0, count, arrays)
            _take_gil(state)
    return result


@cache
def beginning() -> Kernel:
    """`begin(recipe, out, grad, x)`, for plain arrays grad and x of the loop's dtypes, and any out.

    It gives the result's array, which is already filled if it is shorter than `shared_from`.
    It gives None unless the operands are contiguous, alike and safe to write.
    """
    return jitted("begin", _begin, OBJECT(WORDS, OBJECT, OBJECT, OBJECT), keeps_gil=True)
