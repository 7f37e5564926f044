"""A Map with summed results, whose terms are added along the axes where those broadcast to x.

Each thread writes the other results of a short run of elements, and adds their terms with
compensation. Further launches add up the runs. There are no atomics, and the order depends on the
shapes and strides alone, so a sum is repeatable.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from operator import add
from typing import NamedTuple

from numbact.codegen.control import Local, each, when
from numbact.codegen.symbolic import Value, as_value, type_of
from numbact.core.dtypes import Format, Shape, own_format
from numbact.core.layout import Axis, by_stride, dense_strides, merged_axes
from numbact.core.maps import Map
from numbact.core.target import COPY, Target
from numbact.core.views import Input, View
from numbact.cuda import maps
from numbact.cuda.access import VECTOR_BYTES, Accesses, accesses_of, fits_vectors, store
from numbact.cuda.compiler import Capability, KernelSpec, traced_kernel
from numbact.cuda.indexing import RANK, axes_words, element_addresses, packed_axes, thread_number
from numbact.cuda.launches import Launch, arrays_among
from numbact.maths.primitives import compensated, two_sum

# The steps of a thread's run.
_RUN = 32

Values = Sequence[Value]


class Manner(NamedTuple):
    """What a kernel is specialised for, besides its operands."""

    outs: int  # how many of the Map's elementwise results it writes: all, or none
    sums: tuple[int, ...]  # the numbers of the results that it adds
    lanes: int  # the elements of a step
    keeps_lanes: bool  # those are terms of different totals
    index_bits: int


def _pairwise(terms: Values) -> Value:
    return terms[0] if len(terms) == 1 else _pairwise([*map(add, terms[::2], terms[1::2])])


@cache
def kernel(operation: Map, fmt: Format, accesses: Accesses, manner: Manner) -> KernelSpec:
    """Its operands are totals, outs and inputs.

    A place is an element of a total, or a vector of them. Its step i goes to its run i % runs.
    """
    count, bits = len(manner.sums), manner.index_bits
    of_totals = [access for access in accesses[:count] if access]
    element = maps.Element(operation, fmt, accesses[count:], manner.outs)

    def add_runs(
        capability: Capability,
        sizes: Values,
        thread_axes: Values,
        kept: Values,
        summed: Values,
        addresses: Values,
        numbers: Values,
    ) -> None:
        (places, runs, length, run_step, lane_step), thread = sizes, thread_number()
        with when(thread < places * runs):
            place, run = element_addresses(thread, thread_axes, (0, 0), bits)
            offset, *starts = element_addresses(place, kept, (0, *addresses[count:]), bits)
            width, kinds = manner.lanes if manner.keeps_lanes else 1, map(own_format, dtypes)
            zeros = [as_value(0, type_of(own.compute)) for own in kinds]
            totals = [[(Local(zero), Local(zero)) for _ in range(width)] for zero in zeros]
            for step in each(run, length, runs):
                at = element_addresses(step, summed, starts, bits)
                results = element.run(capability, at, numbers, manner.lanes)
                for number, own, zero in zip(manner.sums, totals, zeros, strict=True):
                    terms = [term.to(zero.type) for term in results[number]]
                    terms = terms if manner.keeps_lanes else [_pairwise(terms)]
                    for (total, error), term in zip(own, terms, strict=True):
                        rounded, lost = two_sum(total.get(), term)
                        total.set(rounded)
                        error.add(lost)
            for address, access, own in zip(addresses, of_totals, totals, strict=False):
                for lane, (total, error) in enumerate(own):
                    position, value = offset + run * run_step + lane * lane_step, total.get()
                    value = compensated(value, error.get()) if value.is_float else value
                    store(address + position * access.dtype.itemsize, access, value)

    dtypes, arrays = [own.dtype for own in of_totals], len(accesses) - accesses.count(None)
    words = 5, axes_words(2, 2), axes_words(1 + arrays - count), axes_words(arrays - count), arrays
    name = f"sum_{operation.label}_{dtypes[0].name}_{'vectors' if manner.lanes > 1 else 'strided'}"
    return traced_kernel(name, add_runs, words, accesses.count(None), fmt)


def _kept_axes(total: View) -> Shape:
    return tuple(axis for axis, length in enumerate(total.shape) if length != 1)


def launches(
    target: Target,
    operation: Map,
    fmt: Format,
    inputs: Sequence[Input],
    outs: Sequence[View],
    sums: Sequence[View],
    x: View,
) -> Iterator[Launch]:
    """The sums are contiguous. x stands for the terms, by its shape and strides.

    Sums of one shape share a kernel, and one over all axes goes with any. The last writes the outs,
    as one of those may overwrite an operand.
    """
    totals = {n: own.with_axes((), x.ndim) for n, own in enumerate(sums, len(outs)) if own.size}
    shapes = dict.fromkeys(filter(None, map(_kept_axes, totals.values()))) or {(): None}
    for position, kept in enumerate(shapes, 1):
        is_last = position == len(shapes)
        joining = (kept, ()) if is_last else (kept,)
        group = {n: own for n, own in totals.items() if _kept_axes(own) in joining}
        yield from _of_group(
            target, operation, fmt, inputs, outs if is_last else (), group, x, kept
        )


def _of_group(
    target: Target,
    operation: Map,
    fmt: Format,
    inputs: Sequence[Input],
    outs: Sequence[View],
    sums: dict[int, View],
    x: View,
    kept: Shape,
) -> Iterator[Launch]:
    order = by_stride(range(x.ndim), x.strides)
    groups = [axis for axis in order if axis in kept], [axis for axis in order if axis not in kept]
    kept_shape = tuple(n if axis in kept else 1 for axis, n in enumerate(x.shape))
    in_total = View(0, kept_shape, dense_strides(kept_shape, 1), x.dtype)

    def axes_of(views: Sequence[View]) -> list[list[Axis]]:
        strides = [view.strides_in(x.ndim) for view in (in_total, *views)]
        return [merged_axes(x.shape, strides, group) for group in groups]

    views = arrays_among([*outs, *inputs])
    if max(map(len, axes_of(views))) > RANK:
        # Contiguous copies leave two axes in all.
        copies = [
            target.copied(v, operand.read_as(fmt, v.dtype), x.shape, (*kept, *groups[1]))
            if isinstance(v, View)
            else v
            for operand, v in zip(operation.operands, inputs, strict=True)
        ]
        model = x._replace(strides=dense_strides(x.shape, 1, (*kept, *groups[1])))
        yield from _of_group(target, operation, fmt, copies, (), sums, model, kept)
        yield from maps.launches(operation, fmt, inputs, outs) if outs and x.size else ()
        return

    # Neighbouring threads take whichever of places and terms are neighbours in x.
    kept_axes, summed_axes = both = axes_of(views)
    keeps_inner = [axis in kept for axis in order if x.shape[axis] > 1][-1:] == [True]
    inner = kept_axes if keeps_inner else summed_axes
    lanes = _lanes(views, len(outs), inner, both) if x.size and inner else 1
    steps = inner[0].strides if lanes > 1 else (1,) * (1 + len(views))
    if lanes > 1:
        whole = Axis(inner[0].length // lanes, tuple(lanes * step for step in steps))
        inner[:1] = [whole] * (whole.length > 1)
    places, length = (math.prod(axis.length for axis in axes) for axes in both)
    length = length if x.size else 0  # an empty axis is not among the merged ones
    runs, bits = max(-(-length // _RUN), 1), 32 if x.size < 2**31 else 64
    threads = [Axis(runs, (0, 1)), Axis(places, (1, 0))][:: -1 if keeps_inner else 1]
    words = (
        *(places, runs, length, in_total.size, steps[0]),
        *packed_axes([axis for axis in threads if axis.length > 1], 2, 2, bits),
        *packed_axes(kept_axes, 1 + len(views), bits=bits),
        *packed_axes(
            [a._replace(strides=a.strides[1:]) for a in summed_axes], len(views), bits=bits
        ),
    )
    totals = [
        own
        if runs == 1 and own.shape == kept_shape
        else target.empty((runs, *kept_shape), own_format(own.dtype).compute)
        for own in sums.values()
    ]
    is_uniform = [*[False] * len(totals), *(not step for step in steps[1:])]
    manner = Manner(len(outs), tuple(sums), lanes, keeps_inner, bits)
    operands = [*totals, *outs, *inputs]
    spec = kernel(operation, fmt, accesses_of(operands, is_uniform), manner)
    yield Launch(spec, places * runs, words, operands)
    for parts, own in zip(totals, sums.values(), strict=True):
        if parts is not own:
            yield from launches(target, COPY, own_format(own.dtype), [parts], (), [own], parts)


def _lanes(
    views: Sequence[View], outs: int, inner: Sequence[Axis], groups: Sequence[Sequence[Axis]]
) -> int:
    """The elements in 128 bits of the narrowest array, if all have whole vectors, and else 1."""
    outer = [axis for group in groups for axis in group if axis is not inner[0]]
    length, steps = inner[0]
    varying = [(n, view) for n, view in enumerate(views, 1) if steps[n] or n <= outs]
    if not all(fits_vectors(v, steps[n], [a.strides[n] for a in outer]) for n, v in varying):
        return 1
    lanes = max((VECTOR_BYTES // view.dtype.itemsize for _, view in varying), default=1)
    return 1 if length % lanes else lanes
