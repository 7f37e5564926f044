"""Run a checked call: stage what no kernel can read, and choose the kernel for the layout."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from numbact.core.definition import Activation
from numbact.core.dtypes import Format, Shape, format_for
from numbact.core.layout import Axis, by_stride, merged_axes
from numbact.cuda import kernels
from numbact.cuda.access import VECTOR_BYTES
from numbact.cuda.compiler import KernelSpec
from numbact.cuda.indexing import RANK, packed_axes
from numbact.cuda.queue import Queue
from numbact.cuda.views import View, memory_order

# A number is rounded to the compute type, and travels as an argument.
Operand = View | float


def grad_format(grad: Operand | None, fmt: Format) -> Format | None:
    if grad is None:
        return None
    return fmt.grad_format(grad.dtype) if isinstance(grad, View) else fmt


def readable(queue: Queue, view: View, fmt: Format, *outs: View) -> View:
    """`view`, or a copy if it is not aligned, in `fmt`, and safe from writes to `outs`."""
    if view.dtype == fmt.dtype and view.is_aligned and not any(map(view.is_disturbed_by, outs)):
        return view
    staged = queue.empty(view.shape, fmt.dtype, memory_order(view.shape, view.strides))
    copy(queue, view, staged)
    return staged


@contextmanager
def aligned(queue: Queue, *outs: View) -> Iterator[list[View]]:
    """Places that a kernel can write to, whose contents end up in `outs`."""
    results = [out if out.is_aligned else queue.empty(out.shape, out.dtype) for out in outs]
    yield results
    for result, out in zip(results, outs, strict=True):
        if result is not out:
            copy(queue, result, out)


def gathered(queue: Queue, view: View, shape: Shape, order: Shape, fmt: Format) -> View:
    """A dense copy of `view`, broadcast to `shape`, with its axes in `order`."""
    dense = queue.empty(shape, fmt.dtype, order)
    copy(queue, view, dense)
    return dense


def copy(queue: Queue, source: View, out: View) -> None:
    is_aligned = source.is_aligned and out.is_aligned
    spec = kernels.copying(source.dtype, format_for(out.dtype), is_aligned)
    _launch_strided(queue, spec, [out, source], ())


def run(
    queue: Queue,
    activation: Activation,
    fmt: Format,
    grad: Operand | None,
    x: View,
    parameters: Sequence[Operand],
    out: View,
    is_fresh: bool,
) -> None:
    """`is_fresh` promises that `out` is aligned and overlaps nothing."""
    written = None if is_fresh else out
    if _try_dense(queue, activation, grad, x, parameters, out, written):
        return
    if not out.is_aligned:
        with aligned(queue, out) as (result,):
            run(queue, activation, fmt, grad, x, parameters, result, True)
        return

    def staged(operand: Any, wanted: Format) -> Any:
        outs = () if is_fresh else (out,)
        return readable(queue, operand, wanted, *outs) if type(operand) is View else operand

    grad_fmt = grad_format(grad, fmt)
    x, grad = staged(x, fmt), staged(grad, grad_fmt or fmt)
    if _try_dense(queue, activation, grad, x, parameters, out, None):
        return
    rest = ([] if grad is None else [grad]) + [staged(each, fmt.computing) for each in parameters]
    constants = [0.0 if isinstance(each, View) else each for each in rest]
    _launch_strided(queue, kernels.strided(activation, grad_fmt, fmt), [out, x, *rest], constants)


def _try_dense(
    queue: Queue,
    activation: Activation,
    grad: Any,
    x: View,
    parameters: Sequence[Any],
    out: View,
    written: View | None,
) -> bool:
    """The common call: launch it, unless an operand is not ready for the dense kernel."""
    if type(grad) is float or View in map(type, parameters):
        return False
    addresses: Shape
    if grad is None:
        plan, addresses = _dense_plan(activation, out[1:4], x[1:4]), (out.address, x.address)
    else:
        plan = _dense_plan(activation, out[1:4], x[1:4], grad[1:4])
        addresses = out.address, grad.address, x.address
    if plan is None or (written and any(v and v.is_disturbed_by(out) for v in (x, grad))):
        return False
    spec, count, lanes = plan
    vectors = count // lanes
    if math.gcd(*addresses) % VECTOR_BYTES:
        if not all(view.is_aligned for view in (out, x, grad) if view):
            return False
        vectors = 0
    queue.launch(spec, count - vectors * (lanes - 1), (count, vectors, *addresses, *parameters))
    return True


@lru_cache(256)
def _dense_plan(activation: Activation, *layouts: Any) -> tuple[KernelSpec, int, int] | None:
    """(kernel, elements, lanes), given the (shape, strides, dtype) of out, x and any grad.

    None unless all have one shape, no gaps in one order of axes, and dtypes that the kernel reads.
    """
    shapes, strides, dtypes = zip(*layouts, strict=True)
    fmt = format_for(dtypes[0])
    if len(set(shapes)) > 1 or dtypes[1] != fmt.dtype or dtypes[-1] not in (fmt.dtype, fmt.compute):
        return None
    axes = merged_axes(shapes[0], strides, by_stride(range(len(shapes[0])), strides[0]))
    if [axis.strides for axis in axes] not in ([], [tuple(each.itemsize for each in dtypes)]):
        return None
    grad_fmt = format_for(dtypes[2]) if len(dtypes) == 3 else None
    lanes = VECTOR_BYTES // fmt.dtype.itemsize
    return kernels.dense(activation, grad_fmt, fmt), math.prod(shapes[0]), lanes


class _Walk(NamedTuple):
    threads: int
    axes: Shape
    outer: list[Axis]  # too many for the kernel: each of their positions is a launch


@lru_cache(256)
def _walk(shape: Shape, *strides: Shape) -> _Walk:
    # Neighbouring threads write neighbouring elements.
    axes = merged_axes(shape, strides, by_stride(range(len(shape)), strides[0]))
    shortest = sorted(range(1, len(axes)), key=lambda axis: axes[axis].length)
    outer = shortest[: max(len(axes) - RANK, 0)]
    inner = [axis for number, axis in enumerate(axes) if number not in outer]
    count = math.prod(axis.length for axis in inner) if all(shape) else 0
    return _Walk(count, packed_axes(inner, len(strides)), [axes[axis] for axis in outer])


def addresses_and_strides(operands: Sequence[Operand], shape: Shape) -> tuple[Shape, list[Shape]]:
    """A number has the address 0, which no stride moves."""
    views = [each.broadcast_to(shape) if isinstance(each, View) else None for each in operands]
    addresses = tuple(view.address if view else 0 for view in views)
    return addresses, [view.strides if view else (0,) * len(shape) for view in views]


def _launch_strided(
    queue: Queue, spec: KernelSpec, operands: Sequence[Operand], constants: Sequence[float]
) -> None:
    assert isinstance(operands[0], View)
    addresses, strides = addresses_and_strides(operands, operands[0].shape)
    launch_over(queue, spec, operands[0].shape, addresses, strides, constants)


def launch_over(
    queue: Queue,
    spec: KernelSpec,
    shape: Shape,
    addresses: Sequence[int],
    strides: Sequence[Shape],
    constants: Sequence[float],
) -> None:
    """A thread to each index of `shape`, for a kernel of (count, axes, addresses, constants)."""
    count, axes, outer = _walk(shape, *strides)
    for index in product(*(range(axis.length) for axis in outer)):
        moved = [
            address + sum(i * axis.strides[number] for i, axis in zip(index, outer, strict=True))
            for number, address in enumerate(addresses)
        ]
        queue.launch(spec, count, (count, *axes, *moved, *constants))
