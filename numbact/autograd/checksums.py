"""Checksums that show whether an operand was changed in place before a rule reads it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import cast

import numpy as np

from numbact.codegen import internals
from numbact.codegen.control import Local, Simd, each, when
from numbact.codegen.memory import Pointer
from numbact.codegen.symbolic import I8, I32, I64, Value, as_value, minimum, select
from numbact.cpu.python_api import ArrayObject, api, built_in_function, type_of_object

# An array of up to WHOLE_SIZE elements is checksummed whole. For a larger one, only SAMPLE_SIZE
# elements are read, which bounds the cost of recording an operation.
WHOLE_SIZE = 4096
SAMPLE_SIZE = 256
# Its powers modulo 2⁶⁴ look random.
_MULTIPLIER = 0x5851_F42D_4C95_7F2D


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


def _sample(size: Value) -> Iterator[tuple[Value, Value]]:
    """Loops over (an index, an odd factor): both ends, and a random one in each interval between.

    Evenly spaced elements could all fall in a single column.
    """
    yield as_value(0), as_value(1)
    yield size - 1, as_value(_MULTIPLIER)
    noise = Local(_MULTIPLIER)
    for n in each(1, SAMPLE_SIZE - 1, simd=Simd(1)):  # single loads beat a gather
        noise.set(noise.get() * _MULTIPLIER)
        yield (n << 16 | noise.get() >> 48) * size // (SAMPLE_SIZE << 16), noise.get()


def _offset(array: ArrayObject, index: Value, rank: Value) -> Value:
    """Of an element of the first `rank` axes, in bytes."""
    rest, offset = Local(index), Local(0)
    for step in each(0, rank):
        axis = rank - 1 - step
        offset.add(rest.get() % array.shape[axis] * array.strides[axis])
        rest.set(rest.get() // array.shape[axis])
    return offset.get()


def _checksum(array: ArrayObject) -> Value:
    total, size, itemsize = Local(0), array.size(), array.itemsize
    is_whole = size <= WHOLE_SIZE
    is_dense = array.flags & (internals.C_CONTIGUOUS | internals.F_CONTIGUOUS) != 0
    fits_word = is_dense & (itemsize <= 8) & (itemsize > 0)
    with when(is_whole & is_dense):
        _add_bytes(total, array.data, size * itemsize, 0, Simd(interleave=2))
    with when(is_whole & ~is_dense & (size > 0)):
        last = array.rank - 1
        length, stride = array.shape[last], array.strides[last]
        for row in each(0, size // length):
            start = array.data + _offset(array, row, last)
            for n in each(0, length):
                first = (row * length + n) * itemsize
                _add_bytes(total, start + n * stride, itemsize, first, Simd(1))
    with when(~is_whole & fits_word):
        # A word holds the element, whatever its size. The shift keeps two signs from cancelling.
        for index, factor in _sample(size):
            word = Pointer(array.data + minimum(index * itemsize, size * itemsize - 8))[0]
            total.add((word ^ word >> 32) * factor)
    with when(~is_whole & ~fits_word):
        for index, factor in _sample(size):
            start = array.data + _offset(array, index, array.rank)
            _add_bytes(total, start, itemsize, factor >> 32, Simd(1))
    return total.get()


def _traced(context: Value, arguments: Value, count: Value) -> Value:
    array_type = api("PyLong_AsLongLong", context)
    result = api("PyBytes_FromStringAndSize", 0, 8 * count)
    for position in each(0, select(result == 0, 0, count)):
        held, words = Pointer(arguments)[position], Pointer(api("PyBytes_AsString", result))
        words[position] = 0
        with when(api("PyType_IsSubtype", type_of_object(held), array_type).to(I32) != 0):
            words[position] = _checksum(ArrayObject(held))
    return result


@cache
def checksummer() -> Callable[..., bytes]:
    """The function that gives eight bytes for each argument, which are 0 but for a host array."""
    return cast(Callable[..., bytes], built_in_function("checksums", _traced, id(np.ndarray)))


def changed(values: Sequence[object], expected: bytes) -> RuntimeError:
    """The error for values that no longer have these checksums."""
    differs = np.frombuffer(checksummer()(*values), np.int64) != np.frombuffer(expected, np.int64)
    array = np.asarray(values[differs.argmax()])
    return RuntimeError(
        f"an operand of shape {array.shape} and dtype {array.dtype} was changed in place "
        "after the tape used it, and the gradient needs its old values: "
        "use a copy of it, or change it only once you have the gradient"
    )
