"""Row functions: a group of threads to each row, which reads it for its top, sums and results.

Neighbouring threads take whichever of entries and rows are neighbours in memory. There are no
atomics, and the order of a sum depends on the layout alone.
"""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba import types

from numbact.core.definition import Accumulators, RowPass
from numbact.core.dtypes import FLOAT16, Format, Shape
from numbact.core.layout import by_stride, merged_axes
from numbact.cuda import routes
from numbact.cuda.access import loader, reader, real_type, storer
from numbact.cuda.compiler import KernelSpec
from numbact.cuda.driver import BLOCK
from numbact.cuda.groups import BLOCK_BITS, WARP_BITS, combiner
from numbact.cuda.indexing import RANK, axes_type, element_addresses, packed_axes, thread_number
from numbact.cuda.kernels import tuple_of
from numbact.cuda.queue import Queue
from numbact.cuda.routes import Operand
from numbact.cuda.views import View
from numbact.elements import named_scalar
from numbact.maths.primitives import constant, larger, mul, scalar, select, two_sum

_X, _GRAD, _MASK, _OUT = range(4)
# A thread adds so many terms plainly, before they join its compensated totals.
_RUN = 16
# A row of up to so many entries has a warp at most, and a longer one a block.
_LONGEST_FOR_A_WARP = 1024
_FEWEST_ENTRIES_A_THREAD = 4


@scalar
def _add(a: float, b: float) -> float:
    return a + b


@scalar
def _plus(a: Accumulators, b: Accumulators) -> Accumulators:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@scalar
def _carried(totals: Accumulators, run: Accumulators) -> tuple[Accumulators, Accumulators]:
    """(the new totals, what their rounding lost), which is the start of the next run."""
    a, b = two_sum(totals[0], run[0]), two_sum(totals[1], run[1])
    c, d = two_sum(totals[2], run[2]), two_sum(totals[3], run[3])
    return (a[0], b[0], c[0], d[0]), (_lost(a), _lost(b), _lost(c), _lost(d))


@scalar
def _lost(pair: tuple[float, float]) -> float:
    return select(pair[1] == pair[1], pair[1], constant(pair[1], 0.0))


@cache
def kernel(row_pass: RowPass, grad_fmt: Format, fmt: Format) -> KernelSpec:
    """The operands are x, grad, the mask and the result. Without a mask its address is 0."""
    row_pass = row_pass.for_data(fmt)
    exp_term, terms, summarise, last = (
        row_pass.exp_term,
        row_pass.terms,
        row_pass.summarise,
        row_pass.finish,
    )
    takes_grad, reduces, finishes_exp = row_pass.takes_grad, row_pass.reduces, row_pass.finishes_exp
    load, read_grad, store = loader(fmt.dtype), reader(grad_fmt), storer(fmt)
    load_mask, number, count = loader(np.dtype(bool)), fmt.compute.type, row_pass.sums
    masked, zero, absent = number(row_pass.masked), number(0), number(-np.inf)
    group_max, group_sum = combiner("top", larger), combiner("sum", _add)
    name = f"{row_pass.name}_{grad_fmt.name}_{fmt.name}"

    def entry(at: Any, constants: Any) -> tuple[bool, float, float]:
        if at[_MASK] != 0 and load_mask(at[_MASK]) == 0:
            return False, absent, zero
        grad = read_grad(at[1:2], constants[1:])[0] if takes_grad else zero
        return True, mul(load(at[_X]), constants[0]), mul(grad, constants[0])

    entry = named_scalar(f"{name}_entry", entry)

    def rows(sizes: Any, row_axes: Any, entry_axes: Any, addresses: Any, constants: Any) -> None:
        count_of_rows, length, low, high = sizes
        thread, size = thread_number(), 1 << high - low
        group, member = (thread & BLOCK - 1, low, high), thread >> low & size - 1
        row = thread >> high << low | thread & (1 << low) - 1
        # A thread without a row stays, because shuffles and barriers need all.
        length = length if row < count_of_rows else 0
        starts = element_addresses(row, row_axes, addresses)

        row_max, i = absent, member
        while i < length:
            row_max = larger(row_max, entry(element_addresses(i, entry_axes, starts), constants)[1])
            i += size
        row_max = group_max(row_max, group)

        totals = run = (zero, zero, zero, zero)
        i = member
        while i < length:
            _, x, grad = entry(element_addresses(i, entry_axes, starts), constants)
            run = _plus(run, terms(exp_term(x, row_max), grad))
            i += size
            if (i >> high - low) & _RUN - 1 == 0:
                totals, run = _carried(totals, run)
        totals = _plus(totals, run)
        sums = (
            group_sum(totals[0], group),
            group_sum(totals[1], group),
            group_sum(totals[2], group) if count > 2 else zero,
            group_sum(totals[3], group) if count > 2 else zero,
        )
        summary = summarise(row_max, sums)

        if reduces:
            if member == 0 and row < count_of_rows:
                store(starts[_OUT], last(zero, zero, summary))
            return
        i = member
        while i < length:
            at = element_addresses(i, entry_axes, starts)
            is_present, x, grad = entry(at, constants)
            result = last(exp_term(x, row_max) if finishes_exp else x, grad, summary)
            store(at[_OUT], select(is_present, result, masked))
            i += size

    words, axes = tuple_of(types.int64, 4), axes_type(4)
    return KernelSpec(f"{name}_rows", (words, axes, axes, words, tuple_of(real_type(fmt), 2)), rows)


def _bits_for(count: int) -> int:
    return max(count - 1, 0).bit_length()


@lru_cache(256)
def _launch_for(shape: Shape, axes: Shape, *strides: Shape) -> tuple[int, Shape] | None:
    """(threads, the arguments before the addresses), or None if there are too many axes."""
    order = by_stride(range(len(shape)), strides[_X])
    entries = merged_axes(shape, strides, [axis for axis in order if axis in axes])
    rows = merged_axes(shape, strides, [axis for axis in order if axis not in axes])
    if max(len(entries), len(rows)) > RANK:
        return None
    length = math.prod(shape[axis] for axis in axes)
    count = math.prod(n for axis, n in enumerate(shape) if axis not in axes)
    if rows and entries and 0 < abs(rows[0].strides[_X]) < abs(entries[0].strides[_X]):
        low = min(_bits_for(rows[0].length), WARP_BITS)
        high = min(low + _bits_for(length // _FEWEST_ENTRIES_A_THREAD), BLOCK_BITS)
    else:
        low = 0
        high = min(_bits_for(length), WARP_BITS) if length <= _LONGEST_FOR_A_WARP else BLOCK_BITS
    blocks = -(-count // (BLOCK >> high - low))
    return blocks * BLOCK, (
        count,
        length,
        low,
        high,
        *packed_axes(rows, 4),
        *packed_axes(entries, 4),
    )


def run(
    queue: Queue,
    row_pass: RowPass,
    sign: float,
    fmt: Format,
    axes: Shape,
    out: View,
    grad: Operand | None,
    x: View,
    mask: View | None,
) -> None:
    """`out` has x's axes. `grad` and `mask` broadcast to x."""
    if not out.size:
        return
    grad_fmt = routes.grad_format(grad, fmt) or fmt
    x = routes.readable(queue, x, fmt, out)
    grad = routes.readable(queue, grad, grad_fmt, out) if isinstance(grad, View) else grad or 0.0
    is_ready = out.is_aligned and not (mask and mask.overlaps(out))
    if is_ready and _try_launch(queue, row_pass, sign, (grad_fmt, fmt), axes, out, grad, x, mask):
        return

    # Dense copies, with a row's axes innermost, leave two axes in all.
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    x, result = (
        routes.gathered(queue, x, x.shape, order, fmt),
        queue.empty(out.shape, out.dtype, order),
    )
    if isinstance(grad, View):
        grad = routes.gathered(queue, grad, x.shape, order, grad_fmt)
    if mask:  # copies are floats, and the high byte of one serves as a boolean
        mask = routes.gathered(queue, mask, x.shape, order, FLOAT16)
        mask = mask._replace(address=mask.address + 1)
    _try_launch(queue, row_pass, sign, (grad_fmt, fmt), axes, result, grad, x, mask)
    routes.copy(queue, result, out)


def _try_launch(
    queue: Queue,
    row_pass: RowPass,
    sign: float,
    formats: tuple[Format, Format],
    axes: Shape,
    out: View,
    grad: Operand,
    x: View,
    mask: View | None,
) -> bool:
    addresses, strides = routes.addresses_and_strides((x, grad, mask or 0.0, out), x.shape)
    if launch := _launch_for(x.shape, axes, *strides):
        constants = sign, 0.0 if isinstance(grad, View) else grad
        queue.launch(kernel(row_pass, *formats), launch[0], (*launch[1], *addresses, *constants))
    return launch is not None
