"""The gradient of a parameter: a backward's terms, summed to the parameter's shape.

Terms are formed and added in float64, in short runs whose totals are added with compensation.
The order depends on the shapes alone, never on the number of threads.
"""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from numbact.core.definition import Partial
from numbact.core.dtypes import FLOAT64, Array, Format, converted, format_for
from numbact.cpu import pool
from numbact.cpu.float_mode import ieee_mode
from numbact.cpu.host import codec_for
from numbact.cpu.launcher import Plan
from numbact.cpu.loops import compile_loop
from numbact.cpu.simd import add_in_any_order
from numbact.cpu.staging import flat_range
from numbact.elements import partial_element
from numbact.maths.primitives import compensated, scalar, two_sum

_Dtypes = tuple[np.dtype[Any], np.dtype[Any]]  # grad's and x's

_RUN = 256
_SHORTEST_PIECE, _MOST_PIECES = 1 << 14, 32
# Operands that must be converted are summed in windows of this many elements, a multiple of _RUN.
_WINDOW = 1 << 18
# The loops' constants. The arrays hold the elements from _BEGIN to _END.
_SIZE, _PIECES, _PLACES, _INNER, _BEGIN, _END = range(6)


@scalar
def _accumulate(totals: Any, place: int, error_place: int, term: float) -> None:
    totals[place], lost = two_sum(totals[place], term)
    totals[error_place] += lost


@cache
def _summing_loop(partial: Partial, grad_fmt: Format, fmt: Format) -> int:
    element = partial_element(partial, codec_for(fmt), codec_for(grad_fmt), FLOAT64)

    def loop(first: int, end: int, totals: Any, grad: Any, x: Any, constants: Any) -> None:
        """Sum some of the pieces. Element i belongs to place (i // inner) % places."""
        size, pieces, begin = constants[_SIZE], constants[_PIECES], constants[_BEGIN]
        places, inner = constants[_PLACES], constants[_INNER]
        for piece in range(first, end):
            start = max(size * piece // pieces - begin, 0)
            stop = min(size * (piece + 1) // pieces, constants[_END]) - begin
            place, offset = (begin + start) // inner % places, (begin + start) % inner
            while start < stop:
                slot = 2 * places * piece + place
                if inner == 1:
                    length = min(stop - start, places - place)
                    for i in range(length):
                        term = element(grad[start + i], x[start + i])
                        _accumulate(totals, slot + i, slot + places + i, term)
                    place += length
                else:
                    length, run = min(stop - start, inner - offset, _RUN), 0.0
                    for i in range(start, start + length):
                        run = add_in_any_order(run, element(grad[i], x[i]))
                    _accumulate(totals, slot, slot + places, run)
                    offset += length
                    if offset == inner:
                        place, offset = place + 1, 0
                start += length
                if place == places:
                    place = 0

    dtypes = np.dtype(np.float64), grad_fmt.storage, fmt.storage, np.dtype(np.int64)
    return compile_loop(element.__name__, loop, *dtypes)


def _combine(first: int, end: int, sums: Any, totals: Any, _: Any, constants: Any) -> None:
    """Add up the pieces of some places, in the first piece's slots."""
    pieces, places = constants[_PIECES], constants[_PLACES]
    for place in range(first, end):
        for piece in range(1, pieces):
            slot = 2 * places * piece + place
            _accumulate(totals, place, places + place, totals[slot])
            totals[places + place] += totals[slot + places]
        sums[place] = compensated(totals[place], totals[places + place])


class _Reduction(NamedTuple):
    order: list[int]  # of x's axes, so that those of the parameter are together
    lengths: list[int]  # the parameter's, in that order
    restoring_order: list[int]
    pieces: int
    summing: Plan
    combining: Plan


@lru_cache(64)
def _reduction(
    loop: int, x_shape: tuple[int, ...], strides: tuple[int, ...], shape: tuple[int, ...]
) -> _Reduction:
    lengths = (1,) * (len(x_shape) - len(shape)) + shape
    # Memory order needs no copy, unless summed axes between kept ones must move behind them.
    order = sorted(range(len(x_shape)), key=lambda axis: -abs(strides[axis]))
    kept = [axis for axis in order if lengths[axis] > 1]
    outer = order[: order.index(kept[0])] if kept else []
    inner = [axis for axis in order if axis not in outer + kept]
    order = outer + kept + inner

    size, places = math.prod(x_shape), math.prod(shape)
    pieces = max(1, min(_MOST_PIECES, size // max(_SHORTEST_PIECE, 256 * places)))
    inner_size = math.prod(x_shape[axis] for axis in inner)
    constants = np.array([size, pieces, places, inner_size, 0, size], np.int64)
    combine = compile_loop("combine", _combine, *[np.dtype(np.float64)] * 3, constants.dtype)
    return _Reduction(
        order,
        [lengths[axis] for axis in order],
        [order.index(axis) for axis in range(len(order))],
        pieces,
        Plan(loop, constants, grain=1),
        Plan(combine, constants, grain=_SHORTEST_PIECE),
    )


def _run(reduction: _Reduction, grad: Array, x: Array, dtypes: _Dtypes | None = None) -> Array:
    """Given `dtypes`, grad and x are converted to them a window at a time."""
    sums = np.empty(reduction.lengths)
    totals = np.zeros(2 * reduction.pieces * sums.size)
    if dtypes is None:
        reduction.summing.run(reduction.pieces, totals, grad, x)
    else:
        _sum_staged(reduction.summing, totals, grad, x, dtypes)
    reduction.combining.run(sums.size, sums, totals, totals)
    return sums


def _sum_staged(summing: Plan, totals: Array, grad: Array, x: Array, dtypes: _Dtypes) -> None:
    """A task takes the pieces that fit in one window, or else one piece in several windows."""
    size, pieces, _, inner = summing.constants[:_BEGIN].tolist()
    per_task = max(1, _WINDOW * pieces // size)

    def sum_pieces(task: int) -> None:
        begin, last = (size * min(edge * per_task, pieces) // pieces for edge in (task, task + 1))
        plan = Plan(summing.loop, constants := summing.constants.copy(), summing.grain)
        with ieee_mode():
            while begin < last:
                end = min(begin + _WINDOW, last)
                # A window must end where a run does, or the order of additions would change.
                if end < last and end // inner > begin // inner:
                    end -= end % inner % _RUN
                constants[_BEGIN], constants[_END] = begin, end
                plan.run_alone(
                    pieces,
                    totals,
                    flat_range(grad, begin, end, dtypes[0]),
                    flat_range(x, begin, end, dtypes[1]),
                )
                begin = end

    pool.share(sum_pieces, -(-pieces // per_task))


def dense_total(partial: Partial, grad: Array, x: Array) -> Array | None:
    """For one number's gradient, in x's dtype. None unless grad and x are contiguous and alike."""
    fmt, is_dense = format_for(x.dtype), x.flags.c_contiguous and grad.flags.c_contiguous
    if not (is_dense and x.size and x.shape == grad.shape and x.dtype == grad.dtype == fmt.dtype):
        return None
    reduction = _reduction(_summing_loop(partial, fmt, fmt), x.shape, x.strides, ())
    return converted(_run(reduction, grad, x), fmt.dtype)


def parameter_gradient(
    partial: Partial, fmt: Format, grad: Array, x: Array, shape: tuple[int, ...]
) -> Array:
    """The sum of grad·partial(x) over the axes along which `shape` broadcasts, in float64."""
    if x.size == 0:
        return np.zeros(shape)
    grad_fmt = fmt.grad_format(grad.dtype)
    reduction = _reduction(_summing_loop(partial, grad_fmt, fmt), x.shape, x.strides, shape)
    grad = grad if grad.shape == x.shape else np.broadcast_to(grad, x.shape)
    grad, x = grad.transpose(reduction.order), x.transpose(reduction.order)
    dtypes = grad_fmt.dtype, fmt.dtype
    is_ready = (grad.dtype, x.dtype) == dtypes and grad.flags.c_contiguous and x.flags.c_contiguous
    if is_ready or x.size <= 4 * _WINDOW:  # a small copy is quicker in one go
        sums = _run(reduction, converted(grad, dtypes[0]), converted(x, dtypes[1]))
    else:
        sums = _run(reduction, grad, x, dtypes)
    return sums.transpose(reduction.restoring_order).reshape(shape)
