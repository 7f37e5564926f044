"""The elementwise kernels. They take addresses and sizes, and never an array.

Loads and stores do the converting, so that two results can be rounded by one instruction.
The kernels avoid `:=`, which numba-cuda cannot type.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from numbact.core.definition import Activation
from numbact.core.dtypes import Format
from numbact.cuda.access import VECTOR_BYTES, loader, reader, real_type, storer, vector_mapper
from numbact.cuda.compiler import KernelSpec
from numbact.cuda.indexing import axes_type, element_addresses, thread_number
from numbact.elements import COMPUTED, backward_element, forward_element
from numbact.maths.primitives import NAN, select
from numbact.requirements import requirement


def tuple_of(kind: Any, count: int) -> Any:
    return types.Tuple([kind] * count)


def _element(activation: Activation, grad_fmt: Format | None) -> Callable[..., Any]:
    if grad_fmt is None:
        return forward_element(activation, COMPUTED)
    return backward_element(activation, COMPUTED, COMPUTED)


def _name(activation: Activation, grad_fmt: Format | None, fmt: Format) -> str:
    backward = "" if grad_fmt is None else f"_backward_{grad_fmt.name}"
    return f"{activation.label}{backward}_{fmt.name}"


@cache
def dense(activation: Activation, grad_fmt: Format | None, fmt: Format) -> KernelSpec:
    """For contiguous operands and scalar parameters. Without `grad_fmt` it is the forward.

    The first `vectors` threads take 16 bytes of the result each, and the others one element.
    """
    element, size = _element(activation, grad_fmt), fmt.dtype.itemsize
    lanes, grad_size = VECTOR_BYTES // size, (grad_fmt or fmt).dtype.itemsize
    load, load_grad, store = loader(fmt.dtype), loader((grad_fmt or fmt).dtype), storer(fmt)

    def source(in_pairs: bool) -> Callable[..., None]:
        map_vector = vector_mapper(fmt, [each for each in (grad_fmt, fmt) if each], in_pairs)

        def forward(count: int, vectors: int, out: int, x: int, parameters: Any) -> None:
            thread = thread_number()
            i = thread + vectors * (lanes - 1)
            if thread < vectors:
                at = thread * VECTOR_BYTES
                map_vector(element, (out + at,), (x + at,), parameters)
            elif i < count:
                store(out + i * size, element(load(x + i * size), parameters))

        def backward(
            count: int, vectors: int, out: int, grad: int, x: int, parameters: Any
        ) -> None:
            thread = thread_number()
            i = thread + vectors * (lanes - 1)
            if thread < vectors:
                at = thread * VECTOR_BYTES
                map_vector(
                    element, (out + at,), (grad + thread * lanes * grad_size, x + at), parameters
                )
            elif i < count:
                inputs = load_grad(grad + i * grad_size), load(x + i * size)
                store(out + i * size, element(inputs[0], inputs[1], parameters))

        return forward if grad_fmt is None else backward

    parameters = tuple_of(real_type(fmt), len(activation.parameters))
    signature = (*[types.int64] * (4 if grad_fmt is None else 5), parameters)
    return KernelSpec(
        f"{_name(activation, grad_fmt, fmt)}_dense", signature, source(True), source(False)
    )


@cache
def strided(activation: Activation, grad_fmt: Format | None, fmt: Format) -> KernelSpec:
    """For any strides, one element a thread. The operands are out, x, grad and the parameters.

    Those after x have constants, which count where their address is 0.
    """
    element = _element(activation, grad_fmt)
    # The host cannot check what is on the device without waiting for it.
    unset = tuple(each.if_none is not None for each in activation.parameters)
    is_valid = requirement(activation.label, activation.parameters, unset)
    load, store, read_grad = loader(fmt.dtype), storer(fmt), reader(grad_fmt or fmt)
    read = reader(fmt.computing)

    def forward(count: int, axes: Any, addresses: Any, constants: Any) -> None:
        thread = thread_number()
        if thread < count:
            at = element_addresses(thread, axes, addresses)
            parameters = read(at[2:], constants)
            store(at[0], select(is_valid(parameters), element(load(at[1]), parameters), NAN))

    def backward(count: int, axes: Any, addresses: Any, constants: Any) -> None:
        thread = thread_number()
        if thread < count:
            at = element_addresses(thread, axes, addresses)
            parameters = read(at[3:], constants[1:])
            result = element(read_grad(at[2:3], constants[:1])[0], load(at[1]), parameters)
            store(at[0], select(is_valid(parameters), result, NAN))

    kernel = forward if grad_fmt is None else backward

    optional = (grad_fmt is not None) + len(activation.parameters)
    signature = (
        types.int64,
        axes_type(2 + optional),
        tuple_of(types.int64, 2 + optional),
        tuple_of(real_type(fmt), optional),
    )
    return KernelSpec(f"{_name(activation, grad_fmt, fmt)}_strided", signature, kernel)


@cache
def copying(dtype: np.dtype[Any], fmt: Format, is_aligned: bool) -> KernelSpec:
    """From any real dtype to a format, with any strides. The operands are out and the source."""
    load, store = loader(dtype, is_aligned), storer(fmt, is_aligned)

    def copy(count: int, axes: Any, addresses: Any) -> None:
        thread = thread_number()
        if thread < count:
            at = element_addresses(thread, axes, addresses)
            store(at[0], load(at[1]))

    manner = ("" if dtype.isnative else "_swapped") + ("" if is_aligned else "_unaligned")
    signature = types.int64, axes_type(2), tuple_of(types.int64, 2)
    return KernelSpec(f"copy_{dtype.name}_to_{fmt.name}{manner}", signature, copy)
