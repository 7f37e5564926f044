"""Loads and stores at raw addresses of device memory, in traced code.

A float is widened to its compute type as it is loaded, and rounded as it is stored.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from llvmlite import ir

from numbact.codegen.control import Local, when
from numbact.codegen.symbolic import (
    F32,
    I8,
    I16,
    I32,
    Condition,
    Type,
    Value,
    as_value,
    builder,
    ptx,
    type_of,
)
from numbact.core.dtypes import BFLOAT16, FLOAT16, DType, Format, format_for, is_float, own_format
from numbact.core.views import Input, View
from numbact.cuda.compiler import Capability
from numbact.maths.conversions import narrow_bfloat16, widen_bfloat16

VECTOR_BYTES = 16
_GLOBAL_MEMORY = 1


class Access(NamedTuple):
    """How a kernel reaches the elements of an array."""

    dtype: DType  # any real one, in either byte order
    is_aligned: bool = True
    is_uniform: bool = False  # it is broadcast along the innermost axis

    @property
    def step(self) -> int:
        """Along that axis, in a kernel that takes vectors."""
        return 0 if self.is_uniform else self.dtype.itemsize


# For each input of a kernel: None if it is a number, which comes as an argument.
Accesses = tuple[Access | None, ...]


def accesses_of(inputs: Sequence[Input], is_uniform: Iterable[bool] = ()) -> Accesses:
    """`is_uniform` is for the arrays alone."""
    flags = iter(is_uniform)
    return tuple(
        Access(v.dtype, v.is_aligned, next(flags, False)) if isinstance(v, View) else None
        for v in inputs
    )


def is_contiguous(view: View, step: int) -> bool:
    """Whether it has native floats, side by side along the axis with that stride."""
    return is_float(view.dtype) and view.dtype.isnative and step == view.dtype.itemsize


def fits_vectors(view: View, step: int, outer_strides: Iterable[int]) -> bool:
    """The same, where every run of them also starts at a multiple of 16 bytes."""
    return is_contiguous(view, step) and math.gcd(view.address, *outer_strides) % VECTOR_BYTES == 0


def _load(address: Value, kind: Type, alignment: int, exists: Condition) -> Value:
    pointer = builder().inttoptr(address.ir, kind.as_pointer(_GLOBAL_MEMORY))
    if exists is True:
        return Value(builder().load(pointer, align=alignment))
    bits = Local(Value(kind(None)))
    with when(exists):
        bits.set(_load(address, kind, alignment, True))
    return bits.get()


def _store(address: Value, value: Value, alignment: int) -> None:
    pointer = builder().inttoptr(address.ir, value.ir.type.as_pointer(_GLOBAL_MEMORY))
    builder().store(value.ir, pointer, align=alignment)


def _widened(bits: Value, fmt: Format) -> Value:
    if fmt is FLOAT16:
        return ptx("cvt.f32.f16 $0, $1;", "=f,h", F32, bits)
    return widen_bfloat16(bits) if fmt is BFLOAT16 else bits.view(type_of(fmt.compute))


def _narrowed(value: Value, fmt: Format) -> Value:
    value = value.to(type_of(fmt.compute))
    if fmt is FLOAT16:
        return ptx("cvt.rn.f16.f32 $0, $1;", "=h,f", I16, value)
    return narrow_bfloat16(value) if fmt is BFLOAT16 else value.view(ir.IntType(value.bits))


def load(address: Value, access: Access, fmt: Format, exists: Condition = True) -> Value:
    """The element's value, in the compute type of `fmt`. One that does not exist is 0."""
    dtype, size = access.dtype, access.dtype.itemsize
    bits = as_value(0, ir.IntType(8 * size))
    if access.is_aligned and dtype.isnative:
        bits = _load(address, bits.type, size, exists)
    else:
        for rank, offset in enumerate(range(size)[:: 1 if dtype.isnative else -1]):
            bits |= _load(address + offset, I8, 1, exists).to(bits.type) << 8 * rank
    number = _widened(bits, format_for(dtype)) if is_float(dtype) else bits
    number = number != 0 if dtype.kind == "b" else number
    return number.to(type_of(fmt.compute), is_signed=dtype.kind == "i")


def store(address: Value, access: Access, value: Value) -> None:
    alignment = access.dtype.itemsize if access.is_aligned else 1
    _store(address, _narrowed(value, own_format(access.dtype)), alignment)


def _vector_type(fmt: Format) -> Type:
    # As eight 16-bit lanes, a load would be split in two.
    word = max(fmt.dtype.itemsize, 4)
    return ir.VectorType(ir.IntType(8 * word), VECTOR_BYTES // word)


def load_lanes(
    address: Value, access: Access, fmt: Format, count: int, exists: Condition = True
) -> list[Value]:
    """As `load`. Several elements are whole vectors, from an address that is aligned to one."""
    if count == 1 or access.is_uniform:
        return [load(address, access, fmt, exists)] * count
    own = format_for(access.dtype)
    kind, words = _vector_type(own), []
    for offset in range(0, count * own.dtype.itemsize, VECTOR_BYTES):
        vector = _load(address + offset, kind, VECTOR_BYTES, exists).ir
        words += [Value(builder().extract_element(vector, I32(n))) for n in range(kind.count)]
    if own.is_16_bit:
        words = [half.to(I16) for word in words for half in (word, word >> 16)]
    return [_widened(word, own).to(type_of(fmt.compute)) for word in words]


def store_lanes(
    address: Value, access: Access, lanes: Sequence[Value], capability: Capability
) -> None:
    """One element, or whole vectors."""
    if len(lanes) == 1:
        store(address, access, lanes[0])
        return
    fmt = own_format(access.dtype)

    def packed(low: Value, high: Value) -> Value:
        # From sm_80 on, one instruction rounds a pair of numbers to 16 bits.
        if capability < (8, 0):
            return _narrowed(low, fmt).to(I32) | _narrowed(high, fmt).to(I32) << 16
        kind = "bf16x2" if fmt is BFLOAT16 else "f16x2"
        return ptx(f"cvt.rn.{kind}.f32 $0, $1, $2;", "=r,f,f", I32, high.to(F32), low.to(F32))

    narrowed = (_narrowed(lane, fmt) for lane in lanes)
    words = [*(map(packed, lanes[::2], lanes[1::2]) if fmt.is_16_bit else narrowed)]
    kind = _vector_type(fmt)
    for number in range(len(words) // kind.count):
        vector = kind(ir.Undefined)
        for n in range(kind.count):
            vector = builder().insert_element(vector, words[number * kind.count + n].ir, I32(n))
        _store(address + number * VECTOR_BYTES, Value(vector), VECTOR_BYTES)
