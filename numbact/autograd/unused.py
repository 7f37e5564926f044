"""What does not reach the result gets no gradient: 0 times an infinite or NaN slope is 0.

Only a NaN is replaced. Any other product with 0 is 0 already, and its derivative is still needed.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from numbact.autograd.trace import plain
from numbact.autograd.types import Like, Value
from numbact.codegen import control, internals
from numbact.codegen.memory import Pointer
from numbact.codegen.symbolic import F32, F64, I16, I64
from numbact.codegen.symbolic import Value as Traced
from numbact.cpu.python_api import ArrayObject, api, built_in_function

_FLOAT16_INFINITY = 0x7C00  # every NaN of both 16-bit types has larger bits


def _scan(_: Traced, arguments: Traced, __: Traced) -> Traced:
    """`may_have_nan` of a host array, as a C function."""
    array = ArrayObject(Pointer(arguments)[0])
    is_dense = array.flags & (internals.C_CONTIGUOUS | internals.F_CONTIGUOUS) != 0
    found, size = control.Local((~is_dense).to(I16)), array.size()
    for kind, itemsize in (F32, 4), (F64, 8), (I16, 2):
        with control.when(is_dense & (array.itemsize == itemsize)):
            is_nan = control.Local(False)
            for i in control.each(0, size, simd=control.Simd(interleave=4)):
                x = Pointer(array.data, kind)[i]
                is_nan.set(
                    is_nan.get() | (x != x if x.is_float else x & 0x7FFF > _FLOAT16_INFINITY)
                )
            found.set(is_nan.get())
    return api("PyBool_FromLong", found.get().to(I64))


@cache
def _compiled() -> Callable[..., object]:
    return built_in_function("may_have_nan", _scan)


def may_have_nan(value: Value) -> bool:
    """A quick test. It is true on a device, which is not worth waiting for."""
    array: Like = value if type(value) is np.ndarray else plain(value)
    if type(array) is np.ndarray:
        return _compiled()(array) is True
    return bool(array != array) if isinstance(array, np.generic) else True


def spared(g: Like, part: Like) -> Like:
    """The gradient of an operand, without the NaN that it has where g is 0."""
    if part is None or not may_have_nan(part):
        return part
    return np.where((g == 0) & np.isnan(part), 0, part)
