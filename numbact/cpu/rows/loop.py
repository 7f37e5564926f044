"""The loop over tasks. A task is a group of rows, or a segment of their length.

A whole group goes through three phases at once: its tops, its sums, its results. Segments run each
phase as a launch of its own, and leave what they found in the workspace for the next to combine.
"""

from functools import cache
from typing import Any

import numpy as np

from numbact.cpu.loops import compile_loop
from numbact.cpu.native import LINE_BYTES, advanced, atomic_swap, call_at, pointer_at, words_at
from numbact.cpu.rows import sweeps
from numbact.cpu.rows.movers import stream_of
from numbact.cpu.rows.sweeps import Lanes, add_to_total, four_at, put_four, whole
from numbact.cpu.rows.tiling import PAD
from numbact.definition import RowPass
from numbact.dtypes import Format
from numbact.elements import named_scalar
from numbact.maths.primitives import INFINITY, compensated, larger, scalar

ALL, TOPS, SUMS, RESULTS = range(4)
X, GRAD, MASK, OUT, WORKSPACE = range(5)

# The words of the loop's constants. Each operand then has a mover, and the place of its table.
(
    PHASE, SIGN, SLOTS, SLOT_BYTES, FIRST_SLOT, TILE_SIZE, LANES, LINES, ALL_LINES, WIDTH, LENGTH,
    PIECES, SEGMENTS, MOVERS,
) = range(14)  # fmt: skip
TABLES = MOVERS + 4

# The workspace: a cache line for each slot's flag, the segments' findings, then the slots.
# A finding is a top and four sums, in float64. A slot is a thread's tiles and `Lanes`.
FINDING_WORDS = 5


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
    if layout[MOVERS + operand]:
        table = advanced(layout, layout[TABLES + operand])
        pointers = words_at(arrays[operand]), table, tile
        call_at(layout[MOVERS + operand], pointers + place + (factor, padding))


@scalar
def _stream(operand: int, call: Any, place: Any, is_wanted: bool) -> tuple[int, int, int]:
    arrays, layout = call
    if not is_wanted:
        return 0, 0, 0
    return stream_of(arrays[operand], advanced(layout, layout[TABLES + operand]), place)


@scalar
def _claim_slot(flags: Any, slots: int) -> int:
    slot = 0
    while slots > 1 and atomic_swap(flags, slot * (LINE_BYTES // 8), 1):
        slot = (slot + 1) % slots
    return slot


@scalar
def _clear(lanes: Lanes) -> None:
    for lane in range(whole(lanes.count)):
        lanes.tops[lane] = -INFINITY
    for place in range(whole(4 * lanes.count)):
        lanes.fours[place] = 0
    for place in range(whole(8 * lanes.count)):
        lanes.totals[place] = 0


@scalar
def _total_at(lanes: Lanes, place: int) -> float:
    return compensated(lanes.totals[place], lanes.totals[4 * lanes.count + place])


@scalar
def _recall(lanes: Lanes, findings: Any, segments: int, phase: int) -> None:
    """Combine what a group's segments found in earlier phases."""
    for segment in range(segments):
        found = advanced(findings, segment * FINDING_WORDS * lanes.count)
        for lane in range(lanes.count):
            lanes.tops[lane] = larger(found[lane], lanes.tops[lane])
        for place in range(4 * lanes.count if phase == RESULTS else 0):
            add_to_total(lanes, place, found[lanes.count + place])


@cache
def row_loop(own: RowPass, real: Format, is_across: bool) -> int:
    find_tops, add_terms, weigh, finish = (sweeps.across if is_across else sweeps.along)(own, real)
    name = f"{own.name}_{real.name}_{'across' if is_across else 'along'}"
    number, fold = real.dtype.type, sweeps.fold_for(real)
    summarise, last, takes_grad, reduces = own.summarise, own.finish, own.takes_grad, own.reduces
    masked, zero, absent = number(own.masked), number(0), number(-np.inf)
    finishes_weight = own.finishes_weight

    def summarise_step(lane: int, state: int, lanes: Lanes) -> int:
        count = lanes.count
        sums = (
            number(_total_at(lanes, lane)),
            number(_total_at(lanes, count + lane)),
            number(_total_at(lanes, 2 * count + lane)),
            number(_total_at(lanes, 3 * count + lane)),
        )
        put_four(lanes, lane, summarise(lanes.tops[lane], sums))
        return state

    def fetch(call: Any, x: Any, grad: Any, group: int, piece: int, with_grad: bool) -> Any:
        sign = number(call[1][SIGN])
        place = _tile_of(call[1], piece, group) if is_across else _tile_of(call[1], group, piece)
        _move(X, call, x, place, sign, absent)
        _move(MASK, call, x, place, absent, absent)
        if takes_grad and with_grad:
            _move(GRAD, call, grad, place, sign, zero)
            _move(MASK, call, grad, place, zero, zero)
        return place

    def ahead(call: Any, group: int, piece: int, place: Any, is_last_pass: bool) -> Any:
        """The next tile's inputs, and this one's results if they are written next."""
        layout = call[1]
        group, piece = (group, piece + 1) if piece + 1 < layout[PIECES] else (group + 1, 0)
        then = _tile_of(layout, piece, group) if is_across else _tile_of(layout, group, piece)
        out = _stream(OUT, call, place, is_last_pass and not reduces)
        return _stream(X, call, then, True), _stream(GRAD, call, then, takes_grad), out

    def put_reduced(call: Any, x: Any, group: int, lanes: Lanes) -> None:
        layout = call[1]
        place = _tile_of(layout, 0, group) if is_across else _tile_of(layout, group, 0)
        first, lines, outer, start, width, _ = place
        for lane in range(width if is_across else lines):
            x[lane] = last(zero, zero, four_at(lanes, lane))
        lines, width = (1, width) if is_across else (lines, 1)
        _move(OUT, call, x, (first, lines, outer, start, width, width), zero, zero)

    summarise_step = named_scalar(f"{name}_summarise", summarise_step)
    fetch = named_scalar(f"{name}_fetch", fetch)
    ahead = named_scalar(f"{name}_ahead", ahead)
    put_reduced = named_scalar(f"{name}_put_reduced", put_reduced)

    def loop(first: int, end: int, like: Any, like_total: Any, arrays: Any, layout: Any) -> None:
        call, phase, count = (arrays, layout), layout[PHASE], layout[LANES]
        pieces, segments = layout[PIECES], layout[SEGMENTS]
        base = (arrays[WORKSPACE] + LINE_BYTES - 1) & -LINE_BYTES
        slot = _claim_slot(words_at(arrays[WORKSPACE]), layout[SLOTS])
        scratch = base + layout[FIRST_SLOT] + slot * layout[SLOT_BYTES]
        tops = pointer_at(scratch + 8 * count * 8, like)
        lanes = Lanes(count, tops, advanced(tops, count), pointer_at(scratch, like_total))
        x = advanced(tops, 5 * count)
        grad = advanced(x, layout[TILE_SIZE] if takes_grad else 0)
        findings = pointer_at(base + layout[SLOTS] * LINE_BYTES, like_total)

        for task in range(first, end):
            group, segment = task // segments, task % segments
            start, stop = pieces * segment // segments, pieces * (segment + 1) // segments
            found = advanced(findings, task * FINDING_WORDS * count)
            _clear(lanes)
            place = 0, 0, 0, 0, 0, 0
            if phase <= TOPS:
                for piece in range(start, stop):
                    place = fetch(call, x, grad, group, piece, pieces == 1)
                    find_tops(x, grad, place[1], place[5], lanes)
            else:
                _recall(lanes, advanced(found, -segment * FINDING_WORDS * count), segments, phase)
            if phase == TOPS:
                for lane in range(count):
                    found[lane] = lanes.tops[lane]
                continue
            for piece in range(start, start if phase == RESULTS else stop):
                if pieces > 1:
                    place = fetch(call, x, grad, group, piece, True)
                add_terms(
                    x,
                    grad,
                    place[1],
                    place[5],
                    lanes,
                    ahead(call, group, piece, place, pieces == 1),
                )
            if phase == SUMS:
                for each in range(4 * count):
                    found[count + each] = _total_at(lanes, each)
                continue
            fold(summarise_step, whole(count), 0, lanes)
            if reduces:
                if segment == 0:
                    put_reduced(call, x, group, lanes)
                continue
            for piece in range(start, stop):
                if pieces > 1:
                    place = fetch(call, x, grad, group, piece, True)
                    if finishes_weight:
                        weigh(
                            x,
                            grad,
                            place[1],
                            place[5],
                            lanes,
                            ahead(call, group, piece, place, True),
                        )
                finish(x, grad, place[1], place[5], lanes)
                _move(MASK, call, x, place, masked, masked)
                _move(OUT, call, x, place, zero, zero)
        if layout[SLOTS] > 1:
            atomic_swap(words_at(arrays[WORKSPACE]), slot * (LINE_BYTES // 8), 0)

    words = np.dtype(np.int64)
    return compile_loop(name, loop, real.dtype, np.dtype(np.float64), words, words)
