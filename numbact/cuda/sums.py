"""A summed result: a Map's terms, added along the axes where the result broadcasts to x.

Each thread adds a short run of terms with compensation, and further passes add up the runs. There
are no atomics, and the order depends on the shapes and strides alone, so a sum is repeatable.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

from numbact.codegen.control import Local, each, when
from numbact.codegen.symbolic import Value, as_value, type_of
from numbact.core.dtypes import Format, Shape, own_format
from numbact.core.layout import Axis, by_stride, merged_axes
from numbact.core.maps import Map
from numbact.core.target import COPY, Target
from numbact.core.views import Input, View
from numbact.cuda.access import Access, Accesses, accesses_of, load_all, store
from numbact.cuda.compiler import Capability, KernelSpec, traced_kernel
from numbact.cuda.indexing import RANK, axes_words, element_addresses, packed_axes, thread_number
from numbact.cuda.launches import Launch, arrays_among
from numbact.maths.primitives import compensated, two_sum

_RUN = 64

Values = Sequence[Value]


@cache
def kernel(operation: Map, result: int, accesses: Accesses, fmt: Format, out: Format) -> KernelSpec:
    """Term i of a place goes to its run i % runs. The runs' totals are stored in `out`."""

    def add_runs(
        _: Capability,
        sizes: Values,
        thread_axes: Values,
        kept: Values,
        summed: Values,
        addresses: Values,
        numbers: Values,
    ) -> None:
        (places, runs, length), (totals, *inputs), thread = sizes, addresses, thread_number()
        with when(thread < places * runs):
            place, run = element_addresses(thread, thread_axes, (0, 0))
            starts = element_addresses(place, kept, inputs)
            total, error = (Local(as_value(0, type_of(out.compute))) for _ in range(2))
            for number in each(run, length, runs):
                elements = element_addresses(number, summed, starts)
                values = load_all(operation.operands, elements, numbers, accesses, fmt)
                rounded, lost = two_sum(total.get(), operation.apply(values)[result])
                total.set(rounded)
                error.add(lost)
            address = totals + (place * runs + run) * out.dtype.itemsize
            exact = compensated(total.get(), error.get()) if out.is_float else total.get()
            store(address, Access(out.dtype), exact)

    arrays = len(accesses) - accesses.count(None)
    words = 3, axes_words(2, 2), axes_words(arrays), axes_words(arrays), 1 + arrays
    return traced_kernel(
        f"sum_{operation.label}_{out.name}", add_runs, words, accesses.count(None), fmt
    )


def sum_launches(
    target: Target,
    operation: Map,
    result: int,
    fmt: Format,
    inputs: Sequence[Input],
    x: View,
    out: View,
) -> Iterator[Launch]:
    """For the Map's result of that number. `out` is contiguous, and has as many axes as x.

    x stands for the terms, by its shape and strides.
    """
    kept = [axis for axis in range(x.ndim) if out.shape[axis] != 1]
    summed = by_stride([axis for axis in range(x.ndim) if axis not in kept], x.strides)
    if max(len(_axes(x.shape, inputs, group)) for group in (kept, summed)) > RANK:
        inputs = [
            target.copied(v, operand.read_as(fmt, v.dtype), x.shape, (*kept, *summed))
            if isinstance(v, View)
            else v
            for operand, v in zip(operation.operands, inputs, strict=True)
        ]
    kept_axes, summed_axes = (_axes(x.shape, inputs, group) for group in (kept, summed))
    places, length = out.size, math.prod(x.shape[axis] for axis in summed)
    runs, arrays = max(-(-length // _RUN), 1), len(arrays_among(inputs))

    # Neighbouring threads take whichever of places and terms are neighbours in x.
    threads = [Axis(runs, (0, 1)), Axis(places, (1, 0))]
    longer = [axis for axis in range(x.ndim) if x.shape[axis] > 1]
    if longer and by_stride(longer, x.strides)[-1] in kept:
        threads.reverse()
    words = (
        *(places, runs, length),
        *packed_axes([axis for axis in threads if axis.length > 1], 2, 2),
        *packed_axes(kept_axes, arrays),
        *packed_axes(summed_axes, arrays),
    )
    own = own_format(out.dtype)
    totals = out if runs == 1 else target.empty((places, runs), own.compute)
    spec = kernel(operation, result, accesses_of(inputs), fmt, own_format(totals.dtype))
    yield Launch(spec, places * runs, words, [totals, *inputs])
    if runs > 1:
        column = out._replace(shape=(places, 1), strides=(out.dtype.itemsize, 0))
        yield from sum_launches(target, COPY, 0, own, [totals], totals, column)


def _axes(shape: Shape, inputs: Sequence[Input], order: Sequence[int]) -> list[Axis]:
    return merged_axes(shape, [view.strides_in(len(shape)) for view in arrays_among(inputs)], order)
