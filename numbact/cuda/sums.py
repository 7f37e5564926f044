"""The gradient of a parameter: a backward's terms, summed to the parameter's shape.

Each thread adds a short run of terms with compensation, and further passes add up the runs. There
are no atomics, and the order depends on the shapes and strides alone, so a sum is repeatable.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from numba import types

from numbact.core.definition import Partial
from numbact.core.dtypes import Format, Shape
from numbact.core.layout import Axis, by_stride, merged_axes
from numbact.cuda import routes
from numbact.cuda.access import loader, reader, real_type, storer
from numbact.cuda.compiler import KernelSpec
from numbact.cuda.indexing import (
    RANK,
    axes_type,
    element_addresses,
    packed_axes,
    thread_number,
)
from numbact.cuda.kernels import tuple_of
from numbact.cuda.queue import Queue
from numbact.cuda.routes import Operand
from numbact.cuda.views import View
from numbact.elements import COMPUTED, partial_element
from numbact.maths.primitives import compensated, constant, scalar, two_sum

_RUN = 64


@scalar
def _itself(x: float) -> float:
    return x


@scalar
def _nowhere(x: float) -> bool:
    return False


TOTAL = Partial("total", _itself, _nowhere)


@cache
def summing(partial: Partial, grad_fmt: Format, fmt: Format) -> KernelSpec:
    """Term i of a place goes to its run i % runs. The operands are x and grad."""
    term_of = partial_element(partial, COMPUTED, COMPUTED, fmt.computing)
    size = fmt.compute.itemsize
    load, read_grad, store = loader(fmt.dtype), reader(grad_fmt), storer(fmt.computing)

    def add_runs(
        sizes: Any, totals: int, threads: Any, kept: Any, summed: Any, addresses: Any, grad: Any
    ) -> None:
        places, runs, terms = sizes
        thread = thread_number()
        if thread >= places * runs:
            return
        place, run = element_addresses(thread, threads, (0, 0))
        starts, number = element_addresses(place, kept, addresses), run
        total = error = constant(grad[0], 0.0)
        while number < terms:
            at = element_addresses(number, summed, starts)
            total, lost = two_sum(total, term_of(read_grad(at[1:], grad)[0], load(at[0])))
            error += lost
            number += runs
        store(totals + (place * runs + run) * size, compensated(total, error))

    signature = (
        *(tuple_of(types.int64, 3), types.int64, axes_type(2, 2), axes_type(2), axes_type(2)),
        *(tuple_of(types.int64, 2), tuple_of(real_type(fmt), 1)),
    )
    return KernelSpec(f"sum_{partial.name}_{grad_fmt.name}_{fmt.name}", signature, add_runs)


def parameter_gradient(
    queue: Queue, partial: Partial, fmt: Format, grad: Operand, x: View, shape: Shape, out: View
) -> None:
    """Sum grad·partial(x) over the axes along which `shape` broadcasts, into a fresh `out`."""
    grad_fmt = routes.grad_format(grad, fmt) or fmt
    x = routes.readable(queue, x, fmt)
    grad = routes.readable(queue, grad, grad_fmt) if isinstance(grad, View) else grad
    lengths = (1,) * (x.ndim - len(shape)) + shape
    kept = [axis for axis in range(x.ndim) if lengths[axis] != 1]
    summed = by_stride([axis for axis in range(x.ndim) if axis not in kept], x.strides)
    if max(map(len, _axes(x, grad, kept, summed))) > RANK:
        order = (*kept, *summed)
        if isinstance(grad, View):
            grad = routes.gathered(queue, grad, x.shape, order, grad_fmt)
        x = routes.gathered(queue, x, x.shape, order, fmt)

    places, spec = out.size, summing(partial, grad_fmt, fmt)
    while True:
        terms = math.prod(x.shape[axis] for axis in summed)
        runs = max(-(-terms // _RUN), 1)
        is_final = runs == 1 and not fmt.is_16_bit
        totals = out if is_final else queue.empty((places, runs), fmt.compute)
        _add_runs(queue, spec, (places, runs, terms), totals, x, grad, kept, summed)
        if runs == 1:
            break
        spec = summing(TOTAL, fmt.computing, fmt.computing)
        x, grad, kept, summed = totals, 1.0, [0], (1,)
    if not is_final:
        flat = out._replace(shape=(places, 1), strides=(fmt.dtype.itemsize, 0))
        routes.copy(queue, totals, flat)


def _axes(x: View, grad: Operand, *groups: Sequence[int]) -> list[list[Axis]]:
    _, strides = routes.addresses_and_strides((x, grad), x.shape)
    return [merged_axes(x.shape, strides, group) for group in groups]


def _add_runs(
    queue: Queue,
    spec: KernelSpec,
    sizes: tuple[int, int, int],
    totals: View,
    x: View,
    grad: Operand,
    *groups: Sequence[int],
) -> None:
    (places, runs, _), (kept, summed) = sizes, _axes(x, grad, *groups)
    # Neighbouring threads take whichever of places and terms are neighbours in memory.
    threads = [Axis(runs, (0, 1)), Axis(places, (1, 0))]
    if kept and summed and abs(kept[0].strides[0]) < abs(summed[0].strides[0]):
        threads.reverse()
    threads = [axis for axis in threads if axis.length > 1]
    tables = *packed_axes(threads, 2, 2), *packed_axes(kept, 2), *packed_axes(summed, 2)
    operands = (x.address, grad.address, 0.0) if isinstance(grad, View) else (x.address, 0, grad)
    queue.launch(spec, places * runs, (*sizes, totals.address, *tables, *operands))
