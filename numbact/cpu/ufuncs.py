"""A Map as a NumPy ufunc: loops made by `@vectorize`, behind one of ours that feeds them blocks.

Numba's loop cannot face NumPy directly. Where all inputs have unit stride, it takes for granted
that the output has too, and writes to the wrong places. It is not vectorised on other strides, it
has only one result, and it leaves floating-point flags that NumPy would report as warnings.
"""

import ctypes
from contextlib import nullcontext
from functools import cache
from itertools import product

import numpy as np

from numbact.codegen import internals
from numbact.codegen.compiler import c_function, vectorized
from numbact.codegen.control import each, when
from numbact.codegen.memory import Pointer, call_address, on_stack
from numbact.codegen.symbolic import Value, minimum, select, type_of
from numbact.core.dtypes import FLOAT32, FLOAT64, Format
from numbact.core.maps import Map
from numbact.cpu.casts import visit_run
from numbact.cpu.float_mode import (
    clear_flags,
    has_met_subnormal,
    ieee_mode,
    needs_second_version,
    second_version,
)
from numbact.cpu.loop import OK, PERMANENT

_FORMATS = FLOAT32, FLOAT64
_BLOCK = 512
_NO_IDENTITY = -1


def ufunc_of(operation: Map, doc: str) -> np.ufunc:
    """A result is NaN where a parameter breaks its rule."""
    inputs, outs, versions = len(operation.operands), operation.outs, _versions(operation)
    loops = PERMANENT.words(_blocked_loop(inputs, outs, versions, fmt) for fmt in _FORMATS)
    data = PERMANENT.words(_inner_loops(operation, fmt) for fmt in _FORMATS)
    codes = bytes(fmt.dtype.num for fmt in _FORMATS for _ in range(inputs + outs))
    PERMANENT.append(texts := (codes, operation.label.encode(), doc.encode()))
    word, number, text = ctypes.c_int64, ctypes.c_int, ctypes.c_char_p
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, word, word, text, *[number] * 4, text, text, number)
    create = kind(internals.numpy_api().ufunc_from_loops)
    counts = len(_FORMATS), inputs, outs
    ufunc: np.ufunc = create(loops, data, texts[0], *counts, _NO_IDENTITY, *texts[1:], 0)
    return ufunc


def _inner_loops(operation: Map, fmt: Format) -> int:
    """The address of a list with Numba's loop, and its data, for each version and each result."""
    to_check, words = [True] * len(operation.parameters), list[int]()
    for is_second, number in product(range(_versions(operation)), range(operation.outs)):

        def result(*values: Value, is_second: int = is_second, number: int = number) -> Value:
            with second_version() if is_second else nullcontext():
                return operation.apply_or_nan(values, to_check)[number]

        name = f"{operation.label}_{fmt.name}_ufunc"
        words += internals.ufunc_loop(vectorized(name, result, fmt.dtype, len(operation.operands)))
    return PERMANENT.words(words)


def _versions(operation: Map) -> int:
    return 1 + needs_second_version(operation.has_tails)


@cache
def _blocked_loop(inputs: int, outs: int, versions: int, fmt: Format) -> int:
    kind, size = type_of(fmt.dtype), fmt.dtype.itemsize

    def move(address: Value, step: Value, count: Value, buffer: Pointer, *, is_out: bool) -> None:
        def copy(i: Value, element: Pointer) -> None:
            (element if is_out else buffer + i)[0] = (buffer + i if is_out else element)[0]

        visit_run(address, step, count, fmt.dtype, copy)

    def loop(arrays_at: Value, length_at: Value, steps_at: Value, inner: Value) -> int:
        arrays, steps, length = Pointer(arrays_at), Pointer(steps_at), Pointer(length_at)[0]
        buffers = on_stack(_BLOCK * (inputs + outs), kind)
        places, unit_steps, count = on_stack(inputs + 1), on_stack(inputs + 1), on_stack(1)
        unit_steps.write([size] * (inputs + 1))
        # In `reduce` and `accumulate` each step reads the result of the one before.
        is_serial = arrays[0] + steps[inputs] == arrays[inputs]
        block = select(is_serial, 1, _BLOCK)
        with ieee_mode():
            for start in each(0, length, block):
                count[0] = minimum(length - start, block)
                for n in each(0, inputs):
                    places[n] = arrays[n] + start * steps[n]
                    with when(steps[n] != size):
                        move(places[n], steps[n], count[0], buffers + n * _BLOCK, is_out=False)
                        places[n] = (buffers + n * _BLOCK).address
                first = select(has_met_subnormal(), outs, 0) if versions > 1 else 0
                # No result is written in place before all are computed: it may be an input too.
                for n in each(0, outs):
                    places[inputs] = (buffers + (inputs + n) * _BLOCK).address
                    own = Pointer(inner) + 2 * (first + n)
                    call_address(own[0], places, count, unit_steps, own[1])
                for n in each(inputs, inputs + outs):
                    address = arrays[n] + start * steps[n]
                    move(address, steps[n], count[0], buffers + n * _BLOCK, is_out=True)
        clear_flags()
        return OK

    return c_function("ufunc_blocks", loop)
