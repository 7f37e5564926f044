"""The SIMD loops for contiguous data, as C functions that a `Plan` can run."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from numbact.codegen.compiler import Kernel, c_function
from numbact.core.definition import Activation, Cost
from numbact.core.dtypes import BFLOAT16, Format
from numbact.cpu.host import codec_for, loop_codec
from numbact.cpu.memory import pointer_to
from numbact.cpu.native import address_of, first_values, pointer_at, words_at
from numbact.cpu.simd import map_elements, map_lines, map_pairs
from numbact.elements import Codec, backward_element, forward_element, named_scalar
from numbact.maths.primitives import ZERO, scalar


def element_for(activation: Activation, grad_fmt: Format | None, codec: Codec) -> Kernel:
    """The scalar function of the forward, or, given grad's format, that of the backward."""
    if grad_fmt is None:
        return forward_element(activation, codec)
    return backward_element(activation, codec, codec_for(grad_fmt))


def computing_loop(activation: Activation, grad_fmt: Format | None, fmt: Format) -> int:
    """The loop whose constants are the activation's parameters."""
    element = element_for(activation, grad_fmt, loop_codec(grad_fmt, fmt))
    streams = activation.cost is Cost.SLIGHT and not fmt.is_16_bit
    mapping = map_lines if streams else mapping_for(grad_fmt, fmt)
    return loop_over(mapping, element, grad_fmt, fmt, fmt.compute, len(activation.parameters))


def mapping_for(grad_fmt: Format | None, fmt: Format) -> Kernel:
    return map_pairs if fmt is BFLOAT16 and grad_fmt in (None, fmt) else map_elements


@scalar
def _whole(constants: Any, like: Any) -> Any:
    return constants


def loop_over(
    mapping: Kernel,
    element: Kernel,
    grad_fmt: Format | None,
    fmt: Format,
    constants_dtype: np.dtype[Any],
    constants_count: int | None,
) -> int:
    """`element` gets a tuple of so many constants, or without a count, a pointer to them."""
    read, like = _whole if constants_count is None else first_values, (0,) * (constants_count or 0)

    def forward(start: int, stop: int, out: Any, grad: Any, x: Any, constants: Any) -> None:
        mapping(element, start, stop, (out,), (x,), read(constants, like))

    def backward(start: int, stop: int, out: Any, grad: Any, x: Any, constants: Any) -> None:
        mapping(element, start, stop, (out,), (grad, x), read(constants, like))

    dtypes = fmt.storage, (grad_fmt or fmt).storage, fmt.storage, constants_dtype
    return compile_loop(
        f"{element.__name__}_to_{fmt.name}", forward if grad_fmt is None else backward, *dtypes
    )


def compile_loop(name: str, loop: Kernel, *dtypes: np.dtype[Any]) -> int:
    """`dtypes` are those of out, grad, x and the constants."""
    signature = types.none(types.int64, types.int64, *map(pointer_to, dtypes))
    return c_function(f"{name}_loop", loop, signature)


# Adding 0 turns -0.0 into 0.0, as a plan does.
@scalar
def _first(p: float, q: float) -> tuple[float, ...]:
    return (p + ZERO,)


@scalar
def _both(p: float, q: float) -> tuple[float, ...]:
    return p + ZERO, q + ZERO


@cache
def varying_loop(activation: Activation, grad_fmt: Format | None, fmt: Format) -> int:
    """The loop whose constants are the addresses of one or two parameters' elements."""
    inner, count = element_for(activation, grad_fmt, codec_for(fmt)), len(activation.parameters)

    chosen = _first if count == 1 else _both

    def forward(x: Any, p: float, q: float, unused: Any) -> Any:
        return inner(x, chosen(p, q))

    def backward(grad: Any, x: Any, p: float, q: float, unused: Any) -> Any:
        return inner(grad, x, chosen(p, q))

    element = named_scalar(f"{inner.__name__}_varying", forward if grad_fmt is None else backward)
    is_forward = grad_fmt is None

    def loop(start: int, stop: int, out: Any, grad: Any, x: Any, constants: Any) -> None:
        addresses = words_at(address_of(constants))
        p, q = pointer_at(addresses[0], constants), pointer_at(addresses[count - 1], constants)
        if is_forward:
            map_elements(element, start, stop, (out,), (x, p, q), ())
        else:
            map_elements(element, start, stop, (out,), (grad, x, p, q), ())

    dtypes = fmt.storage, (grad_fmt or fmt).storage, fmt.storage, fmt.compute
    return compile_loop(element.__name__, loop, *dtypes)
