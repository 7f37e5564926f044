"""Loads and stores at raw addresses of device memory.

A float is widened to its compute type as it is loaded, and rounded as it is stored. These emit
LLVM, because nothing in Numba's Python gives a 128-bit access.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbact.core.dtypes import BFLOAT16, FLOAT16, Format, format_for, is_float
from numbact.maths.conversions import bfloat16_bits, bfloat16_value
from numbact.maths.primitives import primitive

VECTOR_BYTES = 16

_I8, _I16, _I32, _F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()
_GLOBAL_MEMORY = 1


def real_type(fmt: Format) -> Any:
    return numba.from_dtype(fmt.compute)


def _pointer(builder: Any, address: Any, offset: int, kind: Any) -> Any:
    return builder.inttoptr(
        builder.add(address, address.type(offset)), kind.as_pointer(_GLOBAL_MEMORY)
    )


def _ptx(builder: Any, text: str, registers: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.asm(kind, text, registers, operands, side_effect=False)


def _widened(builder: Any, fmt: Format, bits: Any) -> Any:
    if fmt is BFLOAT16:
        return bfloat16_value(builder, bits)
    if fmt is FLOAT16:
        return _ptx(builder, "cvt.f32.f16 $0, $1;", "=f,h", _F32, bits)
    return builder.bitcast(bits, _F32 if bits.type == _I32 else ir.DoubleType())


def _narrowed(builder: Any, fmt: Format, value: Any) -> Any:
    if fmt is BFLOAT16:
        return bfloat16_bits(builder, value)
    if fmt is FLOAT16:
        return _ptx(builder, "cvt.rn.f16.f32 $0, $1;", "=h,f", _I16, value)
    return builder.bitcast(value, ir.IntType(8 * fmt.dtype.itemsize))


def _packed(builder: Any, fmt: Format, low: Any, high: Any, in_pairs: bool) -> Any:
    if in_pairs:
        kind = "bf16x2" if fmt is BFLOAT16 else "f16x2"
        return _ptx(builder, f"cvt.rn.{kind}.f32 $0, $1, $2;", "=r,f,f", _I32, high, low)
    low, high = (builder.zext(_narrowed(builder, fmt, each), _I32) for each in (low, high))
    return builder.or_(low, builder.shl(high, _I32(16)))


@cache
def loader(dtype: np.dtype[Any], is_aligned: bool = True) -> Callable[..., Any]:
    """`load(address)`, for any real dtype in either byte order."""
    fmt, size = format_for(dtype) if is_float(dtype) else None, dtype.itemsize
    bits = ir.IntType(8 * size)
    number = real_type(fmt) if fmt else types.Integer.from_bitwidth(8 * size, dtype.kind == "i")

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        if is_aligned and dtype.isnative:
            loaded = builder.load(_pointer(builder, values[0], 0, bits), align=size)
        else:
            loaded = bits(0)
            for rank, offset in enumerate(range(size)[:: 1 if dtype.isnative else -1]):
                byte = builder.zext(builder.load(_pointer(builder, values[0], offset, _I8)), bits)
                loaded = builder.or_(loaded, builder.shl(byte, bits(8 * rank)))
        return _widened(builder, fmt, loaded) if fmt else loaded

    return primitive(lambda _, address: (number(types.int64), generate))


@cache
def storer(fmt: Format, is_aligned: bool = True) -> Callable[..., None]:
    """`store(address, value)`. Any number is first converted to the compute type."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        bits = _narrowed(builder, fmt, values[1])
        alignment = fmt.dtype.itemsize if is_aligned else 1
        builder.store(bits, _pointer(builder, values[0], 0, bits.type), align=alignment)

    signature = types.none(types.int64, real_type(fmt))
    return primitive(lambda _, address, value: (signature, generate))


def _vector_type(fmt: Format) -> Any:
    # As eight 16-bit lanes, a load would be split in two.
    word = max(fmt.dtype.itemsize, 4)
    return ir.VectorType(ir.IntType(8 * word), VECTOR_BYTES // word)


def _load_lanes(builder: Any, fmt: Format, address: Any, count: int) -> list[Any]:
    kind, words = _vector_type(fmt), []
    for offset in range(0, count * fmt.dtype.itemsize, VECTOR_BYTES):
        vector = builder.load(_pointer(builder, address, offset, kind), align=VECTOR_BYTES)
        words += [builder.extract_element(vector, _I32(lane)) for lane in range(kind.count)]
    if fmt.is_16_bit:
        halves = (half for word in words for half in (word, builder.lshr(word, _I32(16))))
        words = [builder.trunc(half, _I16) for half in halves]
    return [_widened(builder, fmt, word) for word in words]


def _store_lanes(builder: Any, fmt: Format, address: Any, lanes: list[Any], in_pairs: bool) -> None:
    if fmt.is_16_bit:
        pairs = zip(lanes[::2], lanes[1::2], strict=True)
        words = [_packed(builder, fmt, low, high, in_pairs) for low, high in pairs]
    else:
        words = [_narrowed(builder, fmt, lane) for lane in lanes]
    vector = _vector_type(fmt)(ir.Undefined)
    for lane, word in enumerate(words):
        vector = builder.insert_element(vector, word, _I32(lane))
    builder.store(vector, _pointer(builder, address, 0, vector.type), align=VECTOR_BYTES)


def vector_mapper(fmt: Format, sources: Sequence[Format], in_pairs: bool) -> Callable[..., None]:
    """`map_vector(element, outs, inputs, parameters)`, which fills 16 bytes at each of `outs`.

    Each lane is `element(*its inputs, parameters)`, a tuple if there are several `outs`.
    All addresses are aligned to 16 bytes.
    """
    count, real = VECTOR_BYTES // fmt.dtype.itemsize, real_type(fmt)

    def definition(typing: Any, element: Any, outs: Any, inputs: Any, parameters: Any) -> Any:
        call = typing.resolve_function_type(element, (*[real] * len(sources), parameters), {})

        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            addresses = cgutils.unpack_tuple(builder, values[2])
            loaded = [
                _load_lanes(builder, source, address, count)
                for source, address in zip(sources, addresses, strict=True)
            ]
            function = context.get_function(element, call)
            lanes = [function(builder, [*lane, values[3]]) for lane in zip(*loaded, strict=True)]
            for number, out in enumerate(cgutils.unpack_tuple(builder, values[1])):
                own = [builder.extract_value(e, number) if len(outs) > 1 else e for e in lanes]
                _store_lanes(builder, fmt, out, own, in_pairs)

        return types.none(element, outs, inputs, parameters), generate

    return primitive(definition)


@cache
def reader(fmt: Format) -> Callable[..., Any]:
    """`read(addresses, constants)`: for each pair, the constant where the address is 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses, results = cgutils.unpack_tuple(builder, values[0]), []
        bits = ir.IntType(8 * fmt.dtype.itemsize)
        for address, constant in zip(
            addresses, cgutils.unpack_tuple(builder, values[1]), strict=True
        ):
            result = cgutils.alloca_once_value(builder, constant)
            with builder.if_then(cgutils.is_not_null(builder, address)):
                loaded = builder.load(_pointer(builder, address, 0, bits))
                builder.store(_widened(builder, fmt, loaded), result)
            results.append(builder.load(result))
        return context.make_tuple(builder, signature.return_type, results)

    return primitive(lambda _, addresses, constants: (constants(addresses, constants), generate))
