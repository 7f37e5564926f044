"""A summed result: a Map's terms, added along the axes where the result broadcasts to x.

Each thread adds a short run of terms with compensation, and further passes add up the runs. There
are no atomics, and the order depends on the shapes and strides alone, so a sum is repeatable.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

from numbact.codegen.control import Local, each, when
from numbact.codegen.symbolic import Value, as_value, type_of
from numbact.core.dtypes import Format, Shape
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
def kernel(terms: Map, accesses: Accesses, fmt: Format) -> KernelSpec:
    """Term i of a place goes to its run i % runs. The runs' totals are stored in `fmt`."""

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
            total, error = (Local(as_value(0, type_of(fmt.compute))) for _ in range(2))
            for number in each(run, length, runs):
                values = load_all(element_addresses(number, summed, starts), numbers, accesses, fmt)
                rounded, lost = two_sum(total.get(), terms.apply(values)[0])
                total.set(rounded)
                error.add(lost)
            address = totals + (place * runs + run) * fmt.dtype.itemsize
            store(address, Access(fmt.dtype), compensated(total.get(), error.get()))

    arrays = len(accesses) - accesses.count(None)
    words = 3, axes_words(2, 2), axes_words(arrays), axes_words(arrays), 1 + arrays
    return traced_kernel(
        f"sum_{terms.label}_{fmt.name}", add_runs, words, accesses.count(None), fmt
    )


def launches(
    target: Target, terms: Map, fmt: Format, inputs: Sequence[Input], x: View, out: View
) -> Iterator[Launch]:
    """`out` is contiguous, and has as many axes as x, which is one of the inputs."""
    kept = [axis for axis in range(x.ndim) if out.shape[axis] != 1]
    summed = by_stride([axis for axis in range(x.ndim) if axis not in kept], x.strides)
    if max(len(_axes(x.shape, inputs, group)) for group in (kept, summed)) > RANK:
        inputs = [
            target.copied(v, operand.read_as(fmt, v.dtype), x.shape, (*kept, *summed))
            if isinstance(v, View)
            else v
            for operand, v in zip(terms.operands, inputs, strict=True)
        ]
    kept_axes, summed_axes = (_axes(x.shape, inputs, group) for group in (kept, summed))
    places, length = out.size, math.prod(x.shape[axis] for axis in summed)
    runs, arrays = max(-(-length // _RUN), 1), len(arrays_among(inputs))

    # Neighbouring threads take whichever of places and terms are neighbours in x, the last array.
    threads = [Axis(runs, (0, 1)), Axis(places, (1, 0))]
    if (
        kept_axes
        and summed_axes
        and abs(kept_axes[0].strides[-1]) < abs(summed_axes[0].strides[-1])
    ):
        threads.reverse()
    words = (
        *(places, runs, length),
        *packed_axes([axis for axis in threads if axis.length > 1], 2, 2),
        *packed_axes(kept_axes, arrays),
        *packed_axes(summed_axes, arrays),
    )
    totals = out if runs == 1 else target.empty((places, runs), fmt.compute)
    spec = kernel(terms, accesses_of(inputs), fmt if runs == 1 else fmt.computing)
    yield Launch(spec, places * runs, words, [totals, *inputs])
    if runs > 1:
        column = out._replace(shape=(places, 1), strides=(out.dtype.itemsize, 0))
        yield from launches(target, COPY, fmt, [totals], totals, column)


def _axes(shape: Shape, inputs: Sequence[Input], order: Sequence[int]) -> list[Axis]:
    return merged_axes(shape, [view.strides_in(len(shape)) for view in arrays_among(inputs)], order)
