"""Between a stored element and its value, in traced code for the CPU."""

from collections.abc import Callable

from numbact.codegen.control import Simd, each, when
from numbact.codegen.memory import Pointer
from numbact.codegen.processor import has_features, vector_bytes
from numbact.codegen.symbolic import Type, Value, as_value, type_of
from numbact.core.dtypes import BFLOAT16, FLOAT16, DType, Format, format_for, is_float
from numbact.maths import conversions


def _converts_float16() -> bool:
    # Without the instructions LLVM calls helpers that Numba does not link, and the process dies.
    return has_features("avx", "f16c")


def widen(stored: Value, fmt: Format) -> Value:
    if fmt is FLOAT16 and _converts_float16():
        return conversions.widen_float16_natively(stored)
    if fmt is FLOAT16:
        return conversions.widen_float16(stored)
    return conversions.widen_bfloat16(stored) if fmt is BFLOAT16 else stored


def narrow(value: Value, fmt: Format, *, needs_guard: bool = True) -> Value:
    """A guard keeps a NaN from being rounded to a bfloat16 number, and is a fifth of a short loop.

    A processor passes a NaN's payload on, or makes an empty one. So where every NaN comes from
    bfloat16 data, none is needed.
    """
    value = value.to(type_of(fmt.compute))
    if fmt is BFLOAT16 and not needs_guard:
        return conversions.narrow_bfloat16_unguarded(value)
    if fmt is FLOAT16 and _converts_float16():
        return conversions.narrow_float16_natively(value)
    if fmt is FLOAT16:
        return conversions.narrow_float16(value)
    return conversions.narrow_bfloat16(value) if fmt is BFLOAT16 else value


def storage_type(dtype: DType) -> Type:
    return type_of(format_for(dtype).storage if is_float(dtype) else dtype)


def cast(stored: Value, dtype: DType, fmt: Format) -> Value:
    """From any real dtype in either byte order, to an element of `fmt`."""
    stored = stored if dtype.isnative else conversions.byte_swapped(stored)
    if not is_float(dtype):
        number = stored != 0 if dtype.kind == "b" else stored
        return narrow(number.to(type_of(fmt.compute), is_signed=dtype.kind == "i"), fmt)
    return stored if format_for(dtype) is fmt else narrow(widen(stored, format_for(dtype)), fmt)


def visit_run(
    address: Value,
    step: Value,
    count: Value,
    dtype: DType,
    visit: Callable[[Value, Pointer], None],
    width: int = 0,
) -> None:
    """`visit(i, the place of element i)`, with vectors wherever the step in bytes allows them."""
    first = Pointer(address, storage_type(dtype))
    is_other = as_value(True)
    # A step of 2 is that of a part of complex numbers, or of a pair. With AVX-512 LLVM would read
    # those by a gather, which takes longer than single loads.
    has_gather = vector_bytes() == 64 and dtype.itemsize >= 4
    for elements in (1, 0) if has_gather else (1, 0, 2):
        is_other &= step != elements * dtype.itemsize
        with when(step == elements * dtype.itemsize):
            for i in each(0, count, simd=Simd(width)):
                visit(i, first + i * elements)
    with when(is_other):
        for i in each(0, count, simd=Simd(1, 4)):
            visit(i, Pointer(address + i * step, first.kind))
