"""The kernels of a Map, and the choice among them. They take addresses, and never an array."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product

from numbact.codegen.control import block, when
from numbact.codegen.symbolic import Value
from numbact.core.dtypes import Format, own_format
from numbact.core.layout import Axis, by_stride, merged_axes
from numbact.core.maps import Map
from numbact.core.views import Input, View
from numbact.cuda.access import (
    VECTOR_BYTES,
    Accesses,
    accesses_of,
    fits_vectors,
    is_contiguous,
    load_lanes,
    store_lanes,
)
from numbact.cuda.compiler import Capability, KernelSpec, traced_kernel
from numbact.cuda.indexing import RANK, axes_words, element_addresses, packed_axes, thread_number
from numbact.cuda.launches import Launch, arrays_among

Values = Sequence[Value]


class Element:
    """Emits a Map's work on neighbouring elements. The accesses are of outs, and then of inputs."""

    def __init__(self, operation: Map, fmt: Format, accesses: Accesses, outs: int) -> None:
        self._operation, self._fmt = operation, fmt
        self._outs, self._inputs = [own for own in accesses[:outs] if own], accesses[outs:]

    def _results(self, values: Values) -> list[Value]:
        """NaN where an array parameter breaks its rule: the host cannot look without waiting."""
        parameters = self._inputs[len(values) - len(self._operation.parameters) :]
        return self._operation.apply_or_nan(values, [*map(bool, parameters)])

    def run(
        self, capability: Capability, addresses: Values, numbers: Values, lanes: int
    ) -> list[Values]:
        """Stores the outs, and gives the lanes of every result."""
        places, fixed = iter(addresses[len(self._outs) :]), iter(numbers)
        inputs = [
            load_lanes(next(places), own, operand.read_as(self._fmt, own.dtype), lanes)
            if own
            else [next(fixed)] * lanes
            for operand, own in zip(self._operation.operands, self._inputs, strict=True)
        ]
        results: list[Values] = [*zip(*map(self._results, zip(*inputs, strict=True)), strict=True)]
        for place, access, values in zip(addresses, self._outs, results, strict=False):
            store_lanes(place, access, values, capability)
        return results


class Kernels:
    """Those of one Map, for operands that are reached in one way: the results, then the inputs."""

    def __init__(self, operation: Map, fmt: Format, accesses: Accesses) -> None:
        self._run = Element(operation.unsummed, fmt, accesses, operation.outs).run
        self._arrays = [access for access in accesses if access]
        self._fmt, self._out = fmt, own_format(self._arrays[0].dtype)
        self._lanes = VECTOR_BYTES // self._out.dtype.itemsize
        count = len(self._arrays)

        def kernel(manner: str, body: Callable[..., None], *words: int) -> KernelSpec:
            name = f"{operation.label}_{self._out.name}_{manner}"
            return traced_kernel(name, body, (*words, count), accesses.count(None), self._fmt)

        # The first threads take 16 bytes of the result each, and the others one element.
        self.dense = kernel("dense", self._dense, 2)
        # These two follow any strides: 16 bytes of the result to a thread, or one element.
        self.vectors = kernel("vectors", self._vectors, 1, axes_words(count))
        self.strided = kernel("strided", self._strided, 1, axes_words(count))

    def _dense(
        self, capability: Capability, sizes: Values, starts: Values, numbers: Values
    ) -> None:
        def addresses(index: Value) -> list[Value]:
            return [at + index * own.step for at, own in zip(starts, self._arrays, strict=True)]

        (count, vectors), thread = sizes, thread_number()
        with block() as leave_if:
            with when(thread < vectors):
                self._run(capability, addresses(thread * self._lanes), numbers, self._lanes)
                leave_if(True)
            index = thread + vectors * (self._lanes - 1)
            leave_if(index >= count)
            self._run(capability, addresses(index), numbers, 1)

    def _vectors(
        self, capability: Capability, count: Values, axes: Values, starts: Values, numbers: Values
    ) -> None:
        with when((thread := thread_number()) < count[0]):
            self._run(capability, element_addresses(thread, axes, starts, 32), numbers, self._lanes)

    def _strided(
        self, capability: Capability, count: Values, axes: Values, starts: Values, numbers: Values
    ) -> None:
        with when((thread := thread_number()) < count[0]):
            self._run(capability, element_addresses(thread, axes, starts), numbers, 1)


kernels_of = cache(Kernels)


def launches(
    operation: Map, fmt: Format, inputs: Sequence[Input], outs: Sequence[View]
) -> Iterator[Launch]:
    operands, shape = [*outs, *inputs], outs[0].shape
    views = arrays_among(operands)
    strides = [view.strides_in(len(shape)) for view in views]
    # Neighbouring threads write neighbouring elements.
    axes = merged_axes(shape, strides, by_stride(range(len(shape)), strides[0]))
    sizes = tuple(view.dtype.itemsize for view in views)
    (length, steps), *outer = axes or [Axis(1, sizes)]
    lanes, is_uniform = VECTOR_BYTES // sizes[0], [not step for step in steps]
    varying = [n for n, step in enumerate(steps) if step or n < len(outs)]
    # A thread's share of each array must be whole vectors of floats, and one vector of each result.
    is_dense = all(is_contiguous(views[n], steps[n]) and sizes[n] >= sizes[0] for n in varying)
    is_dense &= all(out.dtype == outs[0].dtype for out in outs)
    fits = all(fits_vectors(views[n], steps[n], [a.strides[n] for a in outer]) for n in varying)
    # The kernel for vectors at any strides numbers them in 32 bits.
    fits &= not outer or outs[0].size // lanes < 2**31
    vectors = length // lanes if is_dense and fits else 0
    kernels = kernels_of(operation, fmt, accesses_of(operands, is_uniform))
    if is_dense and not outer:
        yield Launch(kernels.dense, length - vectors * (lanes - 1), (length, vectors), operands)
        return
    whole = Axis(vectors, tuple(lanes * step for step in steps))
    yield from _over(kernels.vectors, [whole, *outer], operands, 32)
    done = vectors * lanes
    rest = _moved(operands, [done * step for step in steps])
    strided = kernels_of(operation, fmt, accesses_of(operands)).strided
    yield from _over(strided, [Axis(length - done, steps), *outer], rest, 64)


def _over(
    spec: KernelSpec, axes: Sequence[Axis], operands: Sequence[Input], bits: int
) -> Iterator[Launch]:
    """A thread to each index. Of too many axes the shortest get a launch for each position."""
    axes = [axis for axis in axes if axis.length != 1]
    shortest = sorted(range(1, len(axes)), key=lambda number: axes[number].length)
    spare = shortest[: max(len(axes) - RANK, 0)]
    inner = [axis for number, axis in enumerate(axes) if number not in spare]
    count, arrays = math.prod(axis.length for axis in inner), len(arrays_among(operands))
    for index in product(*(range(axes[number].length) for number in spare)) if count else ():
        moves = [*zip(index, (axes[number].strides for number in spare), strict=True)]
        offsets = [sum(i * strides[array] for i, strides in moves) for array in range(arrays)]
        words = count, *packed_axes(inner, arrays, bits=bits)
        yield Launch(spec, count, words, _moved(operands, offsets))


def _moved(operands: Sequence[Input], offsets: Sequence[int]) -> list[Input]:
    """With an offset for each array."""
    each = iter(offsets)
    return [
        v._replace(address=v.address + next(each)) if isinstance(v, View) else v for v in operands
    ]
