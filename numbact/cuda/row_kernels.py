"""The kernel of a row program: a group of threads to each row.

Where columns are summed, a group takes several rows in turn, and adds their terms into a part of
the sums that is its own. There are no atomics, and the order of a sum depends on the layout alone.
"""

from collections.abc import Sequence
from functools import cache, partial

from llvmlite import ir

from numbact.codegen.control import Local, do_while, when
from numbact.codegen.symbolic import I32, I64, Value, as_value, minimum, select, type_of
from numbact.core.dtypes import Format
from numbact.core.row_program import Extent, Port, RowProgram
from numbact.cuda.access import Accesses
from numbact.cuda.compiler import Capability, KernelSpec, traced_kernel
from numbact.cuda.groups import BLOCK_BITS, Group
from numbact.cuda.indexing import axes_words, divided, element_addresses, special_register
from numbact.cuda.row_segments import Segments, part_names, stages_of
from numbact.cuda.row_sweeps import Row, Span, Tiling

Values = Sequence[Value]

# The fields of an `Arrangement` that are a kernel's first arguments.
SIZES = "row_count", "parts", "length", "low", "high", "segments", "segment_length"


def takes_segments(program: RowProgram, ports: Sequence[Port], phase: int | None) -> bool:
    """Whether a launch has threads for each segment. One that only writes a loss needs none."""
    writes_entries = any(port.is_result and port.extent is not Extent.ROW for port in ports)
    return phase is not None and (phase < len(stages_of(program)) or writes_entries)


@cache
def kernel(
    program: RowProgram,
    ports: tuple[Port, ...],
    accesses: Accesses,
    real: Format,
    tiling: Tiling,
    phase: int | None,
) -> KernelSpec:
    """Without a phase it takes whole rows. With one, the segments' parts are its last array."""
    arrays = {port: access for port, access in zip(ports, accesses, strict=True) if access}
    names = [port.name for port in ports if port not in arrays]
    stages = stages_of(program)
    writes = phase in (None, len(stages))
    takes_turns = writes and any(port.sums_columns for port in ports)
    is_whole_block = tiling.group_bits == BLOCK_BITS

    def rows(
        capability: Capability,
        sizes: Values,
        by_segments: Values,
        row_axes: Values,
        entry_axes: Values,
        addresses: Values,
        numbers: Values,
    ) -> None:
        count, parts, length, low, high, segments, segment_length = sizes
        low, high = as_value(0 if tiling.is_contiguous else low, I32), high.to(I32)
        high = high if tiling.group_bits is None else as_value(tiling.group_bits, I32)
        group = Group(thread := special_register("tid"), low, high, tiling.group_bits or 0)
        block, start, end = special_register("ctaid"), as_value(0), length
        if takes_segments(program, ports, phase):
            block, number_of_block = divided(block, *by_segments), block
            segment = number_of_block - block * segments.to(I32)
            size = segment_length.to(tiling.column_type)
            start = segment * size
            end = minimum(start + size, length.to(tiling.column_type))
        part = block.to(I64) << BLOCK_BITS - (high - low)
        if not is_whole_block:
            part += thread >> high << low | thread & (1 << low) - 1
        index = ir.IntType(tiling.index_bits)
        count, parts, part = (each.to(index) for each in (count, parts, part))
        known = dict(zip(names, numbers, strict=True))
        known["length"] = length.to(type_of(real.dtype), is_signed=True)
        row = Row(program, arrays, real, tiling, group, Span(start, end, length), entry_axes, known)
        origins, turn = addresses[: len(arrays)], Local(as_value(0, count.type))

        def take_turn() -> Value | bool:
            first = turn.get()
            has_row = (part < parts) & (first + part < count)
            has_row |= is_whole_block and not takes_turns  # then the launch has no spare thread
            number = select(has_row, first + part, 0)
            row.begin(element_addresses(number, row_axes, origins, tiling.index_bits), has_row)
            if phase is None:
                for own in program.passes:
                    do_while(partial(row.run, own))
            else:
                pitch = segments * len(part_names(program)) * real.dtype.itemsize
                split = Segments(row, real, addresses[-1] + number * pitch, segments)
                for stage in stages[:phase]:
                    split.merge(stage)
            if phase is None or writes:
                with when(has_row):
                    row.write(capability, part, first == 0)
            else:
                split.store_parts(stages[phase], segment, has_row)
            turn.add(parts)
            return takes_turns and turn.get() < count

        do_while(take_turn)
        if takes_turns:
            with when(part < parts):
                row.store_column_sums(capability, origins, part)

    axes = axes_words(len(arrays), tiling.row_rank), axes_words(len(arrays))
    words = len(SIZES), 2, *axes, len(arrays) + (phase is not None)
    return traced_kernel(f"{program.name}_{real.name}_{tiling.name}", rows, words, len(names), real)
