"""Checksums that show whether an operand was changed in place before a rule reads it."""

from collections.abc import Callable
from typing import cast

import numpy as np

from numbact.codegen import internals
from numbact.codegen.control import Local, Simd, each, when
from numbact.codegen.memory import Pointer
from numbact.codegen.symbolic import I8, I32, I64, Value, select
from numbact.core.dtypes import Array
from numbact.cpu.python_api import ArrayObject, api, built_in_function

# An array of up to WHOLE_SIZE elements is checksummed whole. For a larger one, only SAMPLE_SIZE
# elements are read, which bounds the cost of recording an operation.
WHOLE_SIZE = 4096
SAMPLE_SIZE = 256


def _scrambled(index: Value) -> Value:
    """An odd 32-bit number that looks random."""
    mixed = (index.to(I32) + 1) * 0x2C1B_3C6D
    return ((mixed ^ mixed >> 15) * 0x297A_2D39 | 1).to(I64)


def _add_bytes(total: Local, address: Value, count: Value, first: Value | int, simd: Simd) -> None:
    """Each word has its own factor, so any change of one shows, and so does a change of order."""
    for i in each(0, count >> 2, simd=simd):
        total.add(Pointer(address, I32)[i].to(I64) * _scrambled(i + first))
    for i in each(count & -4, count):
        total.add(Pointer(address, I8)[i].to(I64) * _scrambled(i + first))


def _traced(_: Value, arguments: Value, __: Value) -> Value:
    """`checksum(array)` as a C function. Up to WHOLE_SIZE elements it must be contiguous."""
    array, total = ArrayObject(Pointer(arguments)[0]), Local(0)
    size = array.size()
    with when(size <= WHOLE_SIZE):
        _add_bytes(total, array.data, size * array.itemsize, 0, Simd(interleave=2))
    is_dense = array.flags & internals.C_CONTIGUOUS != 0
    for n in each(0, select(size > WHOLE_SIZE, SAMPLE_SIZE, 0)):
        # Both ends, and a random element of each of many equal intervals. Evenly spaced ones could
        # all fall in a single column.
        width = size // SAMPLE_SIZE
        index = n * size // SAMPLE_SIZE + (width * (_scrambled(n) >> 16) >> 16)
        index = select(n == 0, 0, select(n == SAMPLE_SIZE - 1, size - 1, index))
        rest, offset = Local(index), Local(select(is_dense, index * array.itemsize, 0))
        for step in each(0, select(is_dense, 0, array.rank)):
            axis = array.rank - 1 - step
            offset.add(rest.get() % array.shape[axis] * array.strides[axis])
            rest.set(rest.get() // array.shape[axis])
        _add_bytes(total, array.data + offset.get(), array.itemsize, n * array.itemsize, Simd(1))
    return api("PyLong_FromLongLong", total.get())


def _compile_first(array: Array) -> int:
    global _compiled
    _compiled = cast(Callable[[Array], int], built_in_function("checksum", _traced))
    return _compiled(array)


_compiled: Callable[[Array], int] = _compile_first


def checksum(array: Array) -> int:
    return _compiled(array if array.size > WHOLE_SIZE else np.ascontiguousarray(array))


def changed(array: Array) -> RuntimeError:
    return RuntimeError(
        f"an operand of shape {array.shape} and dtype {array.dtype} was changed in place "
        "after the tape used it, and the gradient needs its old values: "
        "use a copy of it, or change it only once you have the gradient"
    )
