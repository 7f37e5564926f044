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
from numbact.cuda.compiler import Blueprint
from numbact.cuda.indexing import axes_type, located, thread_number
from numbact.elements import COMPUTED, backward_element, forward_element
from numbact.maths.primitives import NAN, select
from numbact.requirements import requirement


def tuple_of(kind: Any, count: int) -> Any:
    return types.Tuple([kind] * count)


def _element(activation: Activation, grad_form: Format | None) -> Callable[..., Any]:
    if grad_form is None:
        return forward_element(activation, COMPUTED)
    return backward_element(activation, COMPUTED, COMPUTED)


def _name(activation: Activation, grad_form: Format | None, form: Format) -> str:
    backward = "" if grad_form is None else f"_backward_{grad_form.name}"
    return f"{activation.label}{backward}_{form.name}"


@cache
def dense(activation: Activation, grad_form: Format | None, form: Format) -> Blueprint:
    """For contiguous operands and scalar parameters. Without `grad_form` it is the forward.

    The first `vectors` threads take 16 bytes of the result each, and the others one element.
    """
    element, size = _element(activation, grad_form), form.dtype.itemsize
    lanes, grad_size = VECTOR_BYTES // size, (grad_form or form).dtype.itemsize
    load, load_grad, store = loader(form.dtype), loader((grad_form or form).dtype), storer(form)

    def source(in_pairs: bool) -> Callable[..., None]:
        map_vector = vector_mapper(form, [each for each in (grad_form, form) if each], in_pairs)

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

        return forward if grad_form is None else backward

    parameters = tuple_of(real_type(form), len(activation.parameters))
    signature = (*[types.int64] * (4 if grad_form is None else 5), parameters)
    return Blueprint(
        f"{_name(activation, grad_form, form)}_dense", signature, source(True), source(False)
    )


@cache
def strided(activation: Activation, grad_form: Format | None, form: Format) -> Blueprint:
    """For any strides, one element a thread. The operands are out, x, grad and the parameters.

    Those after x have constants, which count where their address is 0.
    """
    element = _element(activation, grad_form)
    # The host cannot check what is on the device without waiting for it.
    unset = tuple(each.if_none is not None for each in activation.parameters)
    is_valid = requirement(activation.label, activation.parameters, unset)
    load, store, read_grad = loader(form.dtype), storer(form), reader(grad_form or form)
    read = reader(form.computing)

    def forward(count: int, axes: Any, addresses: Any, constants: Any) -> None:
        thread = thread_number()
        if thread < count:
            at = located(thread, axes, addresses)
            parameters = read(at[2:], constants)
            store(at[0], select(is_valid(parameters), element(load(at[1]), parameters), NAN))

    def backward(count: int, axes: Any, addresses: Any, constants: Any) -> None:
        thread = thread_number()
        if thread < count:
            at = located(thread, axes, addresses)
            parameters = read(at[3:], constants[1:])
            result = element(read_grad(at[2:3], constants[:1])[0], load(at[1]), parameters)
            store(at[0], select(is_valid(parameters), result, NAN))

    kernel = forward if grad_form is None else backward

    optional = (grad_form is not None) + len(activation.parameters)
    signature = (
        types.int64,
        axes_type(2 + optional),
        tuple_of(types.int64, 2 + optional),
        tuple_of(real_type(form), optional),
    )
    return Blueprint(f"{_name(activation, grad_form, form)}_strided", signature, kernel)


@cache
def copying(dtype: np.dtype[Any], form: Format, is_aligned: bool) -> Blueprint:
    """From any real dtype to a format, with any strides. The operands are out and the source."""
    load, store = loader(dtype, is_aligned), storer(form, is_aligned)

    def copy(count: int, axes: Any, addresses: Any) -> None:
        thread = thread_number()
        if thread < count:
            at = located(thread, axes, addresses)
            store(at[0], load(at[1]))

    manner = ("" if dtype.isnative else "_swapped") + ("" if is_aligned else "_unaligned")
    signature = types.int64, axes_type(2), tuple_of(types.int64, 2)
    return Blueprint(f"copy_{dtype.name}_to_{form.name}{manner}", signature, copy)
