"""Numba's arrays in traced code. Their ranks are known, and their lengths and strides are not."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import zip_longest
from operator import and_

from numbact.codegen.bridge import TracedArray
from numbact.codegen.control import each
from numbact.codegen.memory import Pointer
from numbact.codegen.symbolic import Value, as_value, maximum, minimum, select, type_of


def every(conditions: Iterable[Value]) -> Value:
    return reduce(and_, conditions, as_value(True))


def are_equal(first: Sequence[Value], second: Sequence[Value]) -> Value:
    return every(a == b for a, b in zip(first, second, strict=True))


def size_of_shape(shape: Sequence[Value]) -> Value:
    return reduce(lambda a, b: a * b, shape, as_value(1))


def broadcasts_to(array: TracedArray, shape: Sequence[Value]) -> Value:
    pairs = zip(reversed(array.shape), reversed(shape), strict=False)
    return every((own == 1) | (own == wanted) for own, wanted in pairs)


def joint_shape(shapes: Sequence[Sequence[Value]]) -> list[Value]:
    """The one that they broadcast to, if there is one."""
    axes = zip_longest(*map(reversed, shapes), fillvalue=as_value(1))
    return [reduce(lambda a, b: select(a == 1, b, a), lengths) for lengths in axes][::-1]


def indices(shape: Sequence[Value]) -> Iterator[list[Value]]:
    """Nested loops, in C's order."""
    if not shape:
        yield []
        return
    for first in each(0, shape[0]):
        for rest in indices(shape[1:]):
            yield [first, *rest]


def element(array: TracedArray, index: Sequence[Value]) -> Pointer:
    """At an index of any shape that the array broadcasts to."""
    axes = zip(reversed(array.shape), reversed(array.strides), reversed(index), strict=False)
    address = sum((select(n == 1, 0, step) * i for n, step, i in axes), array.address)
    return Pointer(address, type_of(array.dtype))


def is_contiguous(array: TracedArray, order: int) -> Value:
    """In C's order for 1, and in Fortran's for −1."""
    conditions, size = [], as_value(array.dtype.itemsize)
    for length, step in [*zip(array.shape, array.strides, strict=True)][::-order]:
        conditions.append((length == 1) | (step == size))
        size *= length
    return every(conditions)


def is_disturbed_by(array: TracedArray, out: TracedArray) -> Value:
    """Whether writing one element of `out` may change what another is computed from."""
    (start, end), (out_start, out_end) = _extent(array), _extent(out)
    may_overlap = (start < out_end) & (out_start < end)
    if (len(array.shape), array.dtype.itemsize) != (len(out.shape), out.dtype.itemsize):
        return may_overlap
    layouts = ((each.address, *each.shape, *each.strides) for each in (array, out))
    return may_overlap & ~are_equal(*layouts)


def _extent(array: TracedArray) -> tuple[Value, Value]:
    spans = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    start = sum((minimum(span, 0) for span in spans), array.address)
    return start, sum((maximum(span, 0) for span in spans), array.address + array.dtype.itemsize)


def picks(axis: Value, rank: int) -> list[Value]:
    """For each axis, whether it is this one, which may be counted from the end."""
    return [(axis == number) | (axis == number - rank) for number in range(rank)]


def length_along(array: TracedArray, axis: Value) -> Value:
    """−1 if there is no such axis."""
    pairs = zip(picks(axis, len(array.shape)), array.shape, strict=True)
    return reduce(lambda found, pair: select(pair[0], pair[1], found), pairs, as_value(-1))


def along_axis(vector: TracedArray, rank: int, axis: Value) -> TracedArray:
    shape = [select(is_it, vector.shape[0], 1) for is_it in picks(axis, rank)]
    return vector._replace(shape=shape, strides=[vector.strides[0]] * rank)


def second_and_first_half(array: TracedArray, axis: Value) -> list[TracedArray]:
    axes = [*zip(picks(axis, len(array.shape)), array.shape, array.strides, strict=True)]
    first = array._replace(shape=[select(is_it, length >> 1, length) for is_it, length, _ in axes])
    offset = sum(select(is_it, (length >> 1) * step, 0) for is_it, length, step in axes)
    return [first._replace(address=array.address + offset), first]
