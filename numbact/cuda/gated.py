"""Gated functions: 128 bits to a thread where the rows allow it, and otherwise one element."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types

from numbact.core.definition import Activation
from numbact.core.dtypes import Format
from numbact.core.layout import by_stride, merged_axes
from numbact.cuda import routes
from numbact.cuda.access import VECTOR_BYTES, loader, reader, real_type, storer, vector_mapper
from numbact.cuda.compiler import KernelSpec
from numbact.cuda.indexing import axes_type, element_addresses, thread_number
from numbact.cuda.kernels import tuple_of
from numbact.cuda.queue import Queue
from numbact.cuda.routes import Operand
from numbact.cuda.views import View
from numbact.elements import COMPUTED, gated_element


def _spec(
    manner: str, element: Any, grad_fmt: Format | None, fmt: Format, *sources: Callable[..., None]
) -> KernelSpec:
    """The operands are (y, a, b), or (da, db, grad, a, b). The constant is a grad at address 0."""
    count = 3 if grad_fmt is None else 5
    constants = tuple_of(real_type(fmt), 1)
    signature = types.int64, axes_type(count), tuple_of(types.int64, count), constants
    name = f"{element.__name__}_{(grad_fmt or fmt).name}_{fmt.name}_{manner}"
    return KernelSpec(name, signature, *sources)


@cache
def vectors(activation: Activation, grad_fmt: Format | None, fmt: Format) -> KernelSpec:
    element = gated_element(activation, COMPUTED, grad_fmt and COMPUTED)
    inputs = [each for each in (grad_fmt, fmt, fmt) if each]

    def source(in_pairs: bool) -> Callable[..., None]:
        map_vector = vector_mapper(fmt, inputs, in_pairs)

        def forward(count: int, axes: Any, addresses: Any, constants: Any) -> None:
            thread = thread_number()
            if thread < count:
                at = element_addresses(thread, axes, addresses)
                map_vector(element, at[:1], at[1:], ())

        def backward(count: int, axes: Any, addresses: Any, constants: Any) -> None:
            thread = thread_number()
            if thread < count:
                at = element_addresses(thread, axes, addresses)
                map_vector(element, at[:2], at[2:], ())

        return forward if grad_fmt is None else backward

    return _spec("vectors", element, grad_fmt, fmt, source(True), source(False))


@cache
def singles(activation: Activation, grad_fmt: Format | None, fmt: Format) -> KernelSpec:
    element = gated_element(activation, COMPUTED, grad_fmt and COMPUTED)
    load, store, read_grad = loader(fmt.dtype), storer(fmt), reader(grad_fmt or fmt)

    def forward(count: int, axes: Any, addresses: Any, constants: Any) -> None:
        thread = thread_number()
        if thread < count:
            at = element_addresses(thread, axes, addresses)
            store(at[0], element(load(at[1]), load(at[2]), ()))

    def backward(count: int, axes: Any, addresses: Any, constants: Any) -> None:
        thread = thread_number()
        if thread < count:
            at = element_addresses(thread, axes, addresses)
            da, db = element(read_grad(at[2:3], constants)[0], load(at[3]), load(at[4]), ())
            store(at[0], da)
            store(at[1], db)

    kernel = forward if grad_fmt is None else backward
    return _spec("singles", element, grad_fmt, fmt, kernel)


def run(
    queue: Queue,
    activation: Activation,
    fmt: Format,
    grad: Operand | None,
    a: View,
    b: View,
    *outs: View,
) -> None:
    if not a.size:
        return
    grad_fmt = routes.grad_format(grad, fmt)
    with routes.aligned(queue, *outs) as results:
        if isinstance(grad, View):
            grad = routes.readable(queue, grad, grad_fmt or fmt, *results)
        pair = [routes.readable(queue, each, fmt, *results) for each in (a, b)]
        operands = [*results, *([] if grad is None else [grad]), *pair]
        addresses, strides = routes.addresses_and_strides(operands, a.shape)
        axes = merged_axes(a.shape, strides, by_stride(range(a.ndim), strides[0]))
        constants = (grad if isinstance(grad, float) else 0.0,)
        inner, steps = axes[0] if axes else (1, (0,) * len(operands))
        outer = axes[:0:-1]

        def launch(kernel: Any, start: int, count: int, lanes: int) -> None:
            """So many runs of `lanes` elements in each row, from its element `start`."""
            shape = (*(axis.length for axis in outer), count)
            own = [(*(axis.strides[n] for axis in outer), lanes * s) for n, s in enumerate(steps)]
            moved = [address + start * s for address, s in zip(addresses, steps, strict=True)]
            if count:
                spec = kernel(activation, grad_fmt, fmt)
                routes.launch_over(queue, spec, shape, moved, own, constants)

        sizes = tuple(each.dtype.itemsize for each in operands if isinstance(each, View))
        spacing = math.gcd(*addresses, *(stride for axis in outer for stride in axis.strides))
        lanes = VECTOR_BYTES // fmt.dtype.itemsize
        whole = inner // lanes if steps == sizes and spacing % VECTOR_BYTES == 0 else 0
        launch(vectors, 0, whole, lanes)
        launch(singles, whole * lanes, inner - whole * lanes, 1)
