"""Kernels for contiguous data: `loop(start, stop, out, [grad,] x, constants)`."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types

from numbact.cpu.compiler import Kernel, jitted
from numbact.cpu.host import codec_for
from numbact.cpu.memory import elements_of
from numbact.cpu.simd import map_elements
from numbact.definition import Activation
from numbact.dtypes import Format
from numbact.elements import backward_element, forward_element


def element_for(activation: Activation, grad_form: Format | None, form: Format) -> Kernel:
    """The scalar function of the forward, or, given grad's format, that of the backward."""
    if grad_form is None:
        return forward_element(activation, codec_for(form))
    return backward_element(activation, codec_for(form), codec_for(grad_form))


def computing_loop(activation: Activation, grad_form: Format | None, form: Format) -> Kernel:
    """The loop whose constants are the activation's parameters."""
    parameters = types.Tuple([numba.from_dtype(form.compute)] * len(activation.parameters))
    return loop_over(element_for(activation, grad_form, form), grad_form, form, parameters)


def loop_over(
    element: Callable[..., Any], grad_form: Format | None, form: Format, constants_type: Any
) -> Kernel:
    def forward(start: int, stop: int, out: Any, x: Any, constants: Any) -> None:
        map_elements(element, start, stop, out, (x,), constants)

    def backward(start: int, stop: int, out: Any, grad: Any, x: Any, constants: Any) -> None:
        map_elements(element, start, stop, out, (grad, x), constants)

    operands = [elements_of(each.storage) for each in (form, grad_form, form) if each is not None]
    signature = types.none(types.intp, types.intp, *operands, constants_type)
    return jitted(f"{element.__name__}_loop", forward if grad_form is None else backward, signature)
