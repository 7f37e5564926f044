"""Run a checked call: stage what no kernel can read, and choose the kernel for the layout."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from numbact.cuda import kernels
from numbact.cuda.access import VECTOR_BYTES
from numbact.cuda.compiler import Blueprint
from numbact.cuda.indexing import RANK, Axis, described, merged_axes
from numbact.cuda.queue import Queue
from numbact.cuda.views import View, by_stride, memory_order
from numbact.definition import Activation
from numbact.dtypes import FORMATS, Format, Shape

# A number is rounded to the compute type, and travels as an argument.
Operand = View | float


def grad_format(grad: Operand | None, form: Format) -> Format | None:
    """grad is read as it is if it has x's type, and otherwise in the compute type."""
    if grad is None:
        return None
    return form.computing if isinstance(grad, View) and grad.dtype != form.dtype else form


def readable(queue: Queue, view: View, form: Format, out: View | None = None) -> View:
    """`view`, or a copy if it is not aligned, in `form`, and safe from writes to `out`."""
    if view.dtype == form.dtype and view.is_aligned and not (out and view.is_disturbed_by(out)):
        return view
    staged = queue.empty(view.shape, form.dtype, memory_order(view.shape, view.strides))
    copy(queue, view, staged)
    return staged


def copy(queue: Queue, source: View, out: View) -> None:
    is_aligned = source.is_aligned and out.is_aligned
    blueprint = kernels.copying(source.dtype, FORMATS[out.dtype.type], is_aligned)
    _launch_strided(queue, blueprint, [out, source], ())


def run(
    queue: Queue,
    activation: Activation,
    form: Format,
    grad: Operand | None,
    x: View,
    parameters: Sequence[Operand],
    out: View,
    is_fresh: bool,
) -> None:
    """`is_fresh` promises that `out` is aligned and overlaps nothing."""
    if not is_fresh and not out.is_aligned:
        aligned = queue.empty(out.shape, out.dtype)
        run(queue, activation, form, grad, x, parameters, aligned, True)
        copy(queue, aligned, out)
        return
    written, grad_form = None if is_fresh else out, grad_format(grad, form)
    inputs: list[Operand] = [readable(queue, x, form, written)]
    if grad is not None and grad_form is not None:
        inputs.append(readable(queue, grad, grad_form, written) if type(grad) is View else grad)
    parameters = [
        readable(queue, each, form.computing, written) if type(each) is View else each
        for each in parameters
    ]
    views = [each for each in (out, *inputs[::-1], *parameters) if type(each) is View]
    is_usual = len(views) == 1 + len(inputs) and type(inputs[-1]) is View
    if is_usual and _are_dense(*[(v.shape, v.strides, v.dtype.itemsize) for v in views]):
        count, lanes = out.size, VECTOR_BYTES // form.dtype.itemsize
        addresses = [view.address for view in views]
        vectors = 0 if math.gcd(*addresses) % VECTOR_BYTES else count // lanes
        arguments = count, vectors, *addresses, *parameters
        blueprint = kernels.dense(activation, grad_form, form)
        queue.launch(blueprint, count - vectors * (lanes - 1), arguments)  # type: ignore[arg-type]
    else:
        operands = [out, *inputs, *parameters]
        constants = [0.0 if isinstance(each, View) else each for each in operands[2:]]
        _launch_strided(queue, kernels.strided(activation, grad_form, form), operands, constants)


@lru_cache(256)
def _are_dense(*layouts: tuple[Shape, Shape, int]) -> bool:
    """Whether all have one shape, and no gaps in one order of axes."""
    shapes, strides, itemsizes = zip(*layouts, strict=True)
    if len(set(shapes)) > 1:
        return False
    axes = merged_axes(shapes[0], strides, by_stride(range(len(shapes[0])), strides[0]))
    return [axis.strides for axis in axes] in ([], [itemsizes])


class _Walk(NamedTuple):
    count: int  # type: ignore[assignment]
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
    return _Walk(count, described(inner, len(strides)), [axes[axis] for axis in outer])


def addresses_and_strides(operands: Sequence[Operand], shape: Shape) -> tuple[Shape, list[Shape]]:
    """A number has the address 0, which no stride moves."""
    views = [each.broadcast_to(shape) if isinstance(each, View) else None for each in operands]
    addresses = tuple(view.address if view else 0 for view in views)
    return addresses, [view.strides if view else (0,) * len(shape) for view in views]


def _launch_strided(
    queue: Queue, blueprint: Blueprint, operands: Sequence[Operand], constants: Sequence[float]
) -> None:
    assert isinstance(operands[0], View)
    addresses, strides = addresses_and_strides(operands, operands[0].shape)
    count, axes, outer = _walk(operands[0].shape, *strides)
    for index in product(*(range(axis.length) for axis in outer)):
        moved = [
            address + sum(i * axis.strides[number] for i, axis in zip(index, outer, strict=True))
            for number, address in enumerate(addresses)
        ]
        queue.launch(blueprint, count, (count, *axes, *moved, *constants))
