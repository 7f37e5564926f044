"""The loop over tasks. A task is a group of rows, or a segment of their length.

A whole group goes through three phases at once: its tops, its sums, its results. Segments run each
phase as a launch of its own, and leave what they found in the workspace for the next to combine.
"""

from functools import cache
from typing import Any

import numpy as np

from numbact.core.definition import RowPass
from numbact.core.dtypes import Format
from numbact.cpu.loops import compile_loop
from numbact.cpu.native import (
    LINE_BYTES,
    address_of,
    advanced,
    atomic_swap,
    call_at,
    pointer_at,
    words_at,
)
from numbact.cpu.rows import sweeps
from numbact.cpu.rows.packing import stream_of
from numbact.cpu.rows.sweeps import (
    Lanes,
    Line,
    Tile,
    accumulators_at,
    add_to_total,
    is_single,
    set_accumulators,
    whole,
)
from numbact.cpu.rows.tiling import PAD
from numbact.elements import named_scalar
from numbact.maths.primitives import INFINITY, compensated, larger, scalar

ALL, MAXIMA, SUMS, RESULTS = range(4)
X, GRAD, MASK, OUT, WORKSPACE = range(5)

# The words of the loop's constants. Each operand then has a mover, and the place of its table.
# Without a mover it is absent, or is used where it lies.
(
    PHASE, SIGN, SLOTS, SLOT_BYTES, FIRST_SLOT, TILE_SIZE, LANES, LINES, ALL_LINES, WIDTH, LENGTH,
    PIECES, SEGMENTS, TRANSFERS,
) = range(14)  # fmt: skip
TABLES = TRANSFERS + 4

# The workspace: a cache line for each slot's flag, the segments' findings, then the slots.
# A finding is a top and four sums, in float64. A slot is a thread's tiles and `Lanes`.
PARTIAL_WORDS = 5


def slot_bytes(tiles: int, tile_size: int, lanes: int, itemsize: int) -> int:
    return (tiles * tile_size + 5 * lanes) * itemsize + 8 * lanes * 8


@scalar
def _tile_of(layout: Any, block: int, span: int) -> tuple[int, int, int, int, int, int]:
    """(first line, lines, index on the outer axes, start on the inner one, width, pitch)."""
    first, chunks = block * layout[LINES], -(-layout[LENGTH] // layout[WIDTH])
    outer, start = span // chunks, span % chunks * layout[WIDTH]
    width = min(layout[WIDTH], layout[LENGTH] - start)
    lines = min(layout[LINES], layout[ALL_LINES] - first)
    return first, lines, outer, start, width, whole(width + PAD - 1)


@scalar
def _move(operand: int, call: Any, tile: Any, place: Any, factor: float, padding: float) -> None:
    arrays, layout = call
    if layout[TRANSFERS + operand]:
        table = advanced(layout, layout[TABLES + operand])
        pointers = words_at(arrays[operand]), table, tile
        call_at(layout[TRANSFERS + operand], pointers + place + (factor, padding))


@scalar
def _stream(operand: int, call: Any, place: Any, is_wanted: bool) -> tuple[int, int, int]:
    arrays, layout = call
    if not is_wanted:
        return 0, 0, 0
    return stream_of(arrays[operand], advanced(layout, layout[TABLES + operand]), place)


@scalar
def _lines(operand: int, call: Any, scratch: Any, place: Any, size: int) -> tuple[Any, int]:
    """(the operand's first line of a tile, the pitch), in scratch if it has a mover."""
    if call[1][TRANSFERS + operand]:
        return scratch, place[5]
    corner, pitch, _ = _stream(operand, call, place, True)
    return pointer_at(corner, scratch), pitch // size


@scalar
def _claim_slot(flags: Any, slots: int) -> int:
    slot = 0
    while slots > 1 and atomic_swap(flags, slot * (LINE_BYTES // 8), 1):
        slot = (slot + 1) % slots
    return slot


@scalar
def _clear(lanes: Lanes) -> None:
    for lane in range(whole(lanes.count)):
        lanes.maxima[lane] = -INFINITY
    for place in range(whole(4 * lanes.count)):
        lanes.accumulators[place] = 0
    for place in range(whole((4 if is_single(lanes) else 8) * lanes.count)):
        lanes.totals[place] = 0


@scalar
def _total_at(lanes: Lanes, place: int) -> float:
    if is_single(lanes):
        return float(lanes.totals[place])
    return compensated(lanes.totals[place], lanes.totals[4 * lanes.count + place])


@scalar
def _record(lanes: Lanes, partial: Any, phase: int) -> None:
    for lane in range(lanes.count if phase == MAXIMA else 0):
        partial[lane] = lanes.maxima[lane]
    for place in range(4 * lanes.count if phase == SUMS else 0):
        partial[lanes.count + place] = _total_at(lanes, place)


@scalar
def _recall(lanes: Lanes, partials: Any, segments: int, phase: int) -> None:
    """Combine what a group's segments found in earlier phases."""
    for segment in range(segments):
        partial = advanced(partials, segment * PARTIAL_WORDS * lanes.count)
        for lane in range(lanes.count):
            lanes.maxima[lane] = larger(partial[lane], lanes.maxima[lane])
        for place in range(4 * lanes.count if phase == RESULTS else 0):
            add_to_total(lanes, place, partial[lanes.count + place])


@cache
def row_loop(row_pass: RowPass, real: Format, is_across: bool) -> int:
    find_maxima, add_terms, finish, finish_afresh = (sweeps.across if is_across else sweeps.along)(
        row_pass, real
    )
    name = f"{row_pass.name}_{real.name}_{'across' if is_across else 'along'}"
    number, fold = real.dtype.type, sweeps.fold_for(real)
    summarise, last, takes_grad, reduces = (
        row_pass.summarise,
        row_pass.finish,
        row_pass.takes_grad,
        row_pass.reduces,
    )
    masked, zero, absent = number(row_pass.masked), number(0), number(-np.inf)
    finishes_exp, size = row_pass.finishes_exp, real.dtype.itemsize

    def summarise_step(lane: int, state: int, lanes: Lanes) -> int:
        count = lanes.count
        sums = (
            number(_total_at(lanes, lane)),
            number(_total_at(lanes, count + lane)),
            number(_total_at(lanes, 2 * count + lane)),
            number(_total_at(lanes, 3 * count + lane)),
        )
        set_accumulators(lanes, lane, summarise(lanes.maxima[lane], sums))
        return state

    def place_of(layout: Any, group: int, piece: int) -> Any:
        return _tile_of(layout, piece, group) if is_across else _tile_of(layout, group, piece)

    def fetch(call: Any, scratch: Any, place: Any, with_grad: bool) -> Tile:
        layout, (own_x, own_grad) = call[1], scratch
        sign = number(layout[SIGN])
        _move(X, call, own_x, place, sign, absent)
        _move(MASK, call, own_x, place, absent, absent)
        if takes_grad and with_grad:
            _move(GRAD, call, own_grad, place, sign, zero)
            _move(MASK, call, own_grad, place, zero, zero)
        x, grad = _lines(X, call, own_x, place, size), _lines(GRAD, call, own_grad, place, size)
        out = kept = _lines(OUT, call, own_x, place, size)
        if takes_grad and address_of(out[0]) == address_of(grad[0]):
            kept = own_x, place[5]
        first, pitches = Line(x[0], grad[0], kept[0], out[0]), (x[1], grad[1], kept[1], out[1])
        return Tile(place[1], place[5] if layout[TRANSFERS + X] else place[4], first, pitches)

    def ahead(call: Any, place: Any, then: Any) -> Any:
        """What the next loads and stores will wait for. A sweep's own streams need no help."""
        layout = call[1]
        is_out_next = layout[TRANSFERS + OUT] != 0 or not finishes_exp
        return (
            _stream(X, call, then, True),
            _stream(GRAD, call, then, takes_grad and layout[TRANSFERS + GRAD] != 0),
            _stream(OUT, call, place, is_out_next and layout[PIECES] == 1 and not reduces),
        )

    def put_reduced(call: Any, results: Any, place: Any, lanes: Lanes) -> None:
        first, lines, outer, start, width, _ = place
        for lane in range(width if is_across else lines):
            results[lane] = last(zero, zero, accumulators_at(lanes, lane))
        lines, width = (1, width) if is_across else (lines, 1)
        _move(OUT, call, results, (first, lines, outer, start, width, width), zero, zero)

    summarise_step, place_of, fetch, ahead, put_reduced = (
        named_scalar(f"{name}_{each.__name__}", each)
        for each in (summarise_step, place_of, fetch, ahead, put_reduced)
    )

    def loop(first: int, end: int, like: Any, like_total: Any, arrays: Any, layout: Any) -> None:
        call, phase, count = (arrays, layout), layout[PHASE], layout[LANES]
        pieces, segments = layout[PIECES], layout[SEGMENTS]
        base = (arrays[WORKSPACE] + LINE_BYTES - 1) & -LINE_BYTES
        slot = _claim_slot(words_at(arrays[WORKSPACE]), layout[SLOTS])
        scratch_at = base + layout[FIRST_SLOT] + slot * layout[SLOT_BYTES]
        maxima = pointer_at(scratch_at + 8 * count * 8, like)
        lanes = Lanes(count, maxima, advanced(maxima, count), pointer_at(scratch_at, like_total))
        scratch = advanced(maxima, 5 * count), advanced(maxima, 5 * count + layout[TILE_SIZE])
        partials = pointer_at(base + layout[SLOTS] * LINE_BYTES, like_total)

        for task in range(first, end):
            group, segment = task // segments, task % segments
            start, stop = pieces * segment // segments, pieces * (segment + 1) // segments
            partial = advanced(partials, task * PARTIAL_WORDS * count)
            _clear(lanes)
            if phase > MAXIMA:
                _recall(lanes, advanced(partial, -segment * PARTIAL_WORDS * count), segments, phase)
            # A lone tile is fetched once, and goes through every phase in one step.
            is_lone = pieces == 1
            last_step = phase if phase != ALL else MAXIMA if is_lone else RESULTS
            for step in range(max(phase, MAXIMA), last_step + 1):
                for piece in range(start, start + 1 if reduces and step == RESULTS else stop):
                    place = place_of(layout, group, piece)
                    tile = fetch(call, scratch, place, is_lone or step > MAXIMA)
                    if step == MAXIMA:
                        find_maxima(tile, lanes)
                    if is_lone or step == SUMS:
                        then = (group, piece + 1) if piece + 1 < pieces else (group + 1, 0)
                        add_terms(tile, lanes, ahead(call, place, place_of(layout, *then)))
                    if not is_lone and step != RESULTS:
                        continue
                    if piece == start:
                        fold(summarise_step, whole(count), 0, lanes)
                    if reduces:
                        if piece == 0:
                            put_reduced(call, scratch[0], place, lanes)
                        continue
                    is_lost = not is_lone and address_of(tile.first.kept) == address_of(scratch[0])
                    if finishes_exp and is_lost:
                        finish_afresh(tile, lanes)
                    else:
                        finish(tile, lanes)
                    _move(MASK, call, scratch[0], place, masked, masked)
                    _move(OUT, call, scratch[0], place, zero, zero)
            _record(lanes, partial, phase)
        if layout[SLOTS] > 1:
            atomic_swap(words_at(arrays[WORKSPACE]), slot * (LINE_BYTES // 8), 0)

    words = np.dtype(np.int64)
    return compile_loop(name, loop, real.dtype, np.dtype(np.float64), words, words)
