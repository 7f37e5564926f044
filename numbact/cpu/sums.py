"""The gradient of a parameter: a backward's terms, summed to the parameter's shape.

Terms are formed and added in float64, in short runs whose totals are added with compensation.
The order depends on the shapes alone, never on the number of threads.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from numbact.cpu import threads
from numbact.cpu.compiler import Kernel, jitted
from numbact.cpu.host import codec_for
from numbact.cpu.memory import elements_of
from numbact.definition import Partial
from numbact.dtypes import FORMATS, Array, Format, converted
from numbact.elements import partial_element
from numbact.maths.primitives import primitive, scalar

_RUN = 256
_SHORTEST_PIECE, _MOST_PIECES = 1 << 18, 32


@primitive
def _add_in_any_order(_: Any, a: Any, b: Any) -> Any:
    """A sum that LLVM may spread over vector lanes."""
    return a(a, a), lambda _, builder, __, values: builder.fadd(*values, flags=["reassoc"])


@scalar
def _accumulate(totals: Any, errors: Any, place: int, term: float) -> None:
    """Knuth's two-sum: what the total loses goes to the error."""
    before = totals[place]
    total = before + term
    kept = total - before
    errors[place] += (before - (total - kept)) + (term - kept)
    totals[place] = total


@cache
def _summing_loop(partial: Partial, grad_form: Format, form: Format) -> Kernel:
    element = partial_element(partial, codec_for(form), codec_for(grad_form))

    def loop(
        start: int, stop: int, totals: Any, errors: Any, places: int, inner: int, grad: Any, x: Any
    ) -> None:
        """Element i belongs to place (i // inner) % places."""
        place, offset = start // inner % places, start % inner
        while start < stop:
            if inner == 1:
                length = min(stop - start, places - place)
                for i in range(length):
                    _accumulate(totals, errors, place + i, element(grad[start + i], x[start + i]))
                place += length
            else:
                length, run = min(stop - start, inner - offset, _RUN), 0.0
                for i in range(start, start + length):
                    run = _add_in_any_order(run, element(grad[i], x[i]))
                _accumulate(totals, errors, place, run)
                offset += length
                if offset == inner:
                    place, offset = place + 1, 0
            start += length
            if place == places:
                place = 0

    index, sums = numba.intp, elements_of(np.dtype(np.float64))
    operands = elements_of(grad_form.storage), elements_of(form.storage)
    signature = types.none(index, index, sums, sums, index, index, *operands)
    return jitted(f"{element.__name__}_sum", loop, signature)


def parameter_gradient(
    partial: Partial, form: Format, grad: Array, x: Array, shape: tuple[int, ...]
) -> Array:
    """The sum of grad·partial(x) over the axes along which `shape` broadcasts, in float64."""
    if x.size == 0:
        return np.zeros(shape)
    grad_form = form if grad.dtype == form.dtype else FORMATS[form.compute.type]
    lengths = (1,) * (x.ndim - len(shape)) + shape
    order = _with_kept_axes_together(x, lengths)
    grad = converted(np.broadcast_to(grad, x.shape).transpose(order), grad_form.dtype)
    x = converted(x.transpose(order), form.dtype)
    lengths = tuple(lengths[axis] for axis in order)
    last_kept = max((axis for axis, length in enumerate(lengths) if length > 1), default=-1)
    inner = math.prod(x.shape[last_kept + 1 :])
    sums = _sum(_summing_loop(partial, grad_form, form), math.prod(shape), inner, grad, x)
    return sums.reshape(lengths).transpose(np.argsort(order)).reshape(shape)


def _with_kept_axes_together(x: Array, lengths: tuple[int, ...]) -> list[int]:
    """x's axes in memory order, except that summed axes between kept ones are moved behind."""
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    kept = [axis for axis in order if lengths[axis] > 1]
    first = order.index(kept[0]) if kept else 0
    return order[:first] + kept + [axis for axis in order[first:] if axis not in kept]


def _sum(loop: Kernel, places: int, inner: int, grad: Array, x: Array) -> Array:
    count = max(1, min(_MOST_PIECES, x.size // max(_SHORTEST_PIECE, 64 * places)))
    totals, errors = np.zeros((2, count, places))

    def run_piece(number: int) -> None:
        start, stop = (x.size * edge // count for edge in (number, number + 1))
        loop(start, stop, totals[number], errors[number], places, inner, grad, x)

    threads.share(run_piece, count)
    with np.errstate(all="ignore"):
        # An infinite total leaves NaN in its error.
        np.add(totals, errors, out=totals, where=np.isfinite(totals))
        # NumPy sums pairwise only along a contiguous axis.
        sums: Array = np.ascontiguousarray(totals.T).sum(axis=1)
    return sums
