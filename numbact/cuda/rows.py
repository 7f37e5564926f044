"""Row functions: a group of threads to each row, which reads it for its maximum, sums and results.

Neighbouring threads take whichever of entries and rows are neighbours in memory. There are no
atomics, and the order of a sum depends on the layout alone.
"""

import math
from collections.abc import Sequence
from functools import cache
from operator import add

from numbact.codegen.control import Local, each, when
from numbact.codegen.symbolic import Value, as_value, select, type_of
from numbact.core.dtypes import Shape, format_for
from numbact.core.layout import by_stride, merged_axes
from numbact.core.operation import GRAD, X
from numbact.core.rows import RowPass
from numbact.core.views import Input, View
from numbact.cuda.access import Access, Accesses, accesses_of, is_set, load_all, store
from numbact.cuda.compiler import Capability, KernelSpec, traced_kernel
from numbact.cuda.driver import BLOCK
from numbact.cuda.groups import BLOCK_BITS, WARP_BITS, Group
from numbact.cuda.indexing import RANK, axes_words, element_addresses, packed_axes, thread_number
from numbact.cuda.launches import Launch, arrays_among
from numbact.maths.primitives import larger, mul, two_sum

# A thread adds so many terms plainly, before they join its compensated totals.
_RUN = 16
# A row of up to so many entries has a warp at most, and a longer one a block.
_LONGEST_FOR_A_WARP = 1024
_FEWEST_ENTRIES_A_THREAD = 4

Values = Sequence[Value]


@cache
def kernel(row_pass: RowPass, inputs: Accesses, is_masked: bool, out: Access) -> KernelSpec:
    """The operands are the `inputs`, x and any grad, then any mask, the result and the sign."""
    fmt = format_for(out.dtype)

    def entry(addresses: Values, numbers: Values) -> tuple[Value, Value, Value]:
        """(whether it takes part, x, grad)."""
        is_present = is_set(addresses[-2]) if is_masked else as_value(True)
        values = load_all((X, GRAD)[: len(inputs)], addresses, numbers, inputs, fmt)
        x, *grad = (mul(value, numbers[-1]) for value in values)
        return is_present, select(is_present, x, -math.inf), select(is_present, (*grad, x)[0], 0)

    def rows(
        capability: Capability,
        sizes: Values,
        row_axes: Values,
        entry_axes: Values,
        addresses: Values,
        numbers: Values,
    ) -> None:
        (count, length, low, high), thread = sizes, thread_number()
        group, size = Group(thread & BLOCK - 1, low, high), 1 << high - low
        member, row = thread >> low & size - 1, thread >> high << low | thread & (1 << low) - 1
        # A thread without a row stays, because shuffles and barriers need all.
        length = select(row < count, length, 0)
        starts, zero = (
            element_addresses(row, row_axes, addresses),
            as_value(0, type_of(fmt.compute)),
        )

        own_max = Local(zero - math.inf)
        for i in each(member, length, size):
            _, x, _ = entry(element_addresses(i, entry_axes, starts), numbers)
            own_max.set(larger(own_max.get(), x))
        row_max = group.combined(own_max.get(), larger)

        sums = [(Local(zero), Local(zero)) for _ in range(row_pass.sums)]
        for i in each(member, length, size):
            _, x, grad = entry(element_addresses(i, entry_axes, starts), numbers)
            terms = row_pass.terms(row_pass.exp_term(x, row_max), grad)
            for (_, run), term in zip(sums, terms, strict=True):
                run.add(term)
            with when((i + size >> high - low) & _RUN - 1 == 0):
                for total, run in sums:
                    _carry(total, run)
        totals = tuple(group.combined(total.get() + run.get(), add) for total, run in sums)
        summary = row_pass.summarise(row_max, totals)

        if row_pass.reduces:
            with when((member == 0) & (row < count)):
                store(starts[-1], out, as_value(row_pass.finish(zero, zero, summary)))
            return
        for i in each(member, length, size):
            places = element_addresses(i, entry_axes, starts)
            is_present, x, grad = entry(places, numbers)
            first: Value = row_pass.exp_term(x, row_max) if row_pass.finishes_exp else x
            result = select(is_present, row_pass.finish(first, grad, summary), row_pass.masked)
            store(places[-1], out, result)

    arrays = len(inputs) - inputs.count(None) + is_masked + 1
    words = 4, axes_words(arrays), axes_words(arrays), arrays
    return traced_kernel(
        f"{row_pass.name}_{fmt.name}_rows", rows, words, inputs.count(None) + 1, fmt
    )


def _carry(total: Local, run: Local) -> None:
    """Add a run to the total. What the rounding loses is the start of the next run."""
    rounded, lost = two_sum(total.get(), run.get())
    total.set(rounded)
    run.set(select(lost == lost, lost, 0))


def _bits_for(count: int) -> int:
    return max(count - 1, 0).bit_length()


def arrangement(shape: Shape, axes: Shape, *strides: Shape) -> tuple[int, Shape] | None:
    """(threads, the kernel's words), or None if there are too many axes. x's strides come first."""
    order = by_stride(range(len(shape)), strides[0])
    entries = merged_axes(shape, strides, [axis for axis in order if axis in axes])
    rows = merged_axes(shape, strides, [axis for axis in order if axis not in axes])
    if max(len(entries), len(rows)) > RANK:
        return None
    length = math.prod(shape[axis] for axis in axes)
    count = math.prod(n for axis, n in enumerate(shape) if axis not in axes)
    if rows and entries and 0 < abs(rows[0].strides[0]) < abs(entries[0].strides[0]):
        low = min(_bits_for(rows[0].length), WARP_BITS)
        high = min(low + _bits_for(length // _FEWEST_ENTRIES_A_THREAD), BLOCK_BITS)
    else:
        low = 0
        high = min(_bits_for(length), WARP_BITS) if length <= _LONGEST_FOR_A_WARP else BLOCK_BITS
    blocks = -(-count // (BLOCK >> high - low))
    tables = *packed_axes(rows, len(strides)), *packed_axes(entries, len(strides))
    return blocks * BLOCK, (count, length, low, high, *tables)


def launch(
    row_pass: RowPass,
    sign: float,
    axes: Shape,
    x: View,
    grad: Input | None,
    mask: View | None,
    out: View,
) -> Launch | None:
    """None if the operands have too many axes."""
    inputs = [x] if grad is None else [x, grad]
    operands = [*inputs, *([] if mask is None else [mask]), out, sign]
    found = arrangement(
        x.shape, axes, *(view.strides_in(x.ndim) for view in arrays_among(operands))
    )
    spec = kernel(
        row_pass, accesses_of(inputs), mask is not None, Access(out.dtype, out.is_aligned)
    )
    return found and Launch(spec, *found, operands)
