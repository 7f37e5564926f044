"""A row pass's arithmetic on one tile, along the rows or across them.

Each sweep takes (the x tile, the grad tile, the lines, their pitch, the `Lanes`). A lane is a row.
Those with an exponential also take streams of memory to prefetch, which hides the wait for it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numbact.cpu.host import vector_bytes
from numbact.cpu.native import advanced, prefetch_range
from numbact.cpu.rows.tiling import PAD
from numbact.cpu.simd import add_in_any_order, folder
from numbact.definition import Four, RowPass
from numbact.dtypes import Format
from numbact.elements import named_scalar
from numbact.maths.primitives import constant, larger, scalar, two_sum

# So many terms are added in the compute type, before they join a compensated float64 total.
_RUN_ALONG, _RUN_ACROSS = 256, 16


class Lanes(NamedTuple):
    """What is known of each row of a group. Member k of a row's four is at k·count + lane."""

    count: Any
    tops: Any
    fours: Any  # a run's sums, and later the summary
    totals: Any  # float64: the four sums, then their four errors


class Sweeps(NamedTuple):
    find_tops: Callable[..., None]
    add_terms: Callable[..., None]  # leaves the weights in the x tile, if `finish` reads those
    weigh: Callable[..., None]
    finish: Callable[..., None]


def fold_for(real: Format) -> Callable[..., Any]:
    width = vector_bytes() // real.dtype.itemsize
    return folder(width, min(PAD // width, 4))


@scalar
def whole(count: int) -> int:
    """A multiple of PAD, in a form that lets LLVM see so."""
    return count & -PAD


@scalar
def four_at(lanes: Lanes, lane: int) -> Four:
    fours, count = lanes.fours, lanes.count
    return fours[lane], fours[count + lane], fours[2 * count + lane], fours[3 * count + lane]


@scalar
def put_four(lanes: Lanes, lane: int, four: Four) -> None:
    fours, count = lanes.fours, lanes.count
    fours[lane], fours[count + lane], fours[2 * count + lane], fours[3 * count + lane] = four


@scalar
def add_to_total(lanes: Lanes, place: int, term: float) -> None:
    lanes.totals[place], lost = two_sum(lanes.totals[place], term)
    lanes.totals[4 * lanes.count + place] += lost


@scalar
def _prefetch(streams: Any, line: int, start: int, count: int) -> None:
    for corner, pitch, step in streams:
        prefetch_range(corner + line * pitch + start * step, count * step)


@scalar
def _plus(a: Four, b: Four) -> Four:
    add = add_in_any_order
    return add(a[0], b[0]), add(a[1], b[1]), add(a[2], b[2]), add(a[3], b[3])


@scalar
def _top_along(i: int, top: float, x: Any) -> float:
    return larger(top, x[i])


@scalar
def _top_across(i: int, state: int, extra: Any) -> int:
    x, tops = extra
    tops[i] = larger(tops[i], x[i])
    return state


@scalar
def _close_run(place: int, state: int, lanes: Lanes) -> int:
    add_to_total(lanes, place, float(lanes.fours[place]))
    lanes.fours[place] = 0
    return state


def _namer(own: RowPass, real: Format, manner: str) -> Callable[..., Callable[..., Any]]:
    return lambda function: named_scalar(
        f"{own.name}_{real.name}_{manner}_{function.__name__}", function
    )


def along(own: RowPass, real: Format) -> Sweeps:
    named, fold = _namer(own, real, "along"), fold_for(real)
    weight, terms, last, count = own.weight, own.terms, own.finish, own.sums
    keeps_weight = own.finishes_weight

    @named
    def find_tops(x: Any, grad: Any, lines: int, pitch: int, lanes: Lanes) -> None:
        for row in range(lines):
            line = advanced(x, row * pitch)
            lanes.tops[row] = fold(_top_along, whole(pitch), lanes.tops[row], line)

    @named
    def add_step(i: int, sums: Four, extra: Any) -> Four:
        x, grad, top = extra
        share = weight(x[i], top)
        if keeps_weight:
            x[i] = share
        return _plus(sums, terms(share, grad[i]))

    @named
    def add_terms(x: Any, grad: Any, lines: int, pitch: int, lanes: Lanes, ahead: Any) -> None:
        for row in range(lines):
            top, end = lanes.tops[row], (row + 1) * pitch
            zero = constant(top, 0.0)
            for start in range(row * pitch, end, _RUN_ALONG):
                run = advanced(x, start), advanced(grad, start), top
                length = whole(min(end - start, _RUN_ALONG))
                _prefetch(ahead, row, start - row * pitch, length)
                sums = fold(add_step, length, (zero, zero, zero, zero), run)
                for k in range(count):
                    add_to_total(lanes, k * lanes.count + row, float(sums[k]))

    @named
    def weigh_step(i: int, top: float, x: Any) -> float:
        x[i] = weight(x[i], top)
        return top

    @named
    def weigh(x: Any, grad: Any, lines: int, pitch: int, lanes: Lanes, ahead: Any) -> None:
        for row in range(lines):
            for start in range(0, pitch, _RUN_ALONG):
                length = whole(min(pitch - start, _RUN_ALONG))
                _prefetch(ahead, row, start, length)
                fold(weigh_step, length, lanes.tops[row], advanced(x, row * pitch + start))

    @named
    def finish_step(i: int, summary: Four, extra: Any) -> Four:
        x, grad = extra
        x[i] = last(x[i], grad[i], summary)
        return summary

    @named
    def finish(x: Any, grad: Any, lines: int, pitch: int, lanes: Lanes) -> None:
        for row in range(lines):
            line = advanced(x, row * pitch), advanced(grad, row * pitch)
            fold(finish_step, whole(pitch), four_at(lanes, row), line)

    return Sweeps(find_tops, add_terms, weigh, finish)


def across(own: RowPass, real: Format) -> Sweeps:
    named, fold = _namer(own, real, "across"), fold_for(real)
    weight, terms, last, count = own.weight, own.terms, own.finish, own.sums
    keeps_weight, fold_totals = own.finishes_weight, folder(vector_bytes() // 8, 2)

    @named
    def find_tops(x: Any, grad: Any, lines: int, pitch: int, lanes: Lanes) -> None:
        for line in range(lines):
            fold(_top_across, whole(pitch), 0, (advanced(x, line * pitch), lanes.tops))

    @named
    def add_step(i: int, state: int, extra: Any) -> int:
        x, grad, lanes = extra
        share = weight(x[i], lanes.tops[i])
        if keeps_weight:
            x[i] = share
        added = terms(share, grad[i])
        lanes.fours[i] += added[0]
        lanes.fours[lanes.count + i] += added[1]
        if count > 2:
            lanes.fours[2 * lanes.count + i] += added[2]
            lanes.fours[3 * lanes.count + i] += added[3]
        return state

    @named
    def add_terms(x: Any, grad: Any, lines: int, pitch: int, lanes: Lanes, ahead: Any) -> None:
        for line in range(lines):
            start = line * pitch
            _prefetch(ahead, line, 0, pitch)
            fold(add_step, whole(pitch), 0, (advanced(x, start), advanced(grad, start), lanes))
            if line == lines - 1 or line % _RUN_ACROSS == _RUN_ACROSS - 1:
                fold_totals(_close_run, whole(count * lanes.count), 0, lanes)

    @named
    def weigh_step(i: int, state: int, extra: Any) -> int:
        x, tops = extra
        x[i] = weight(x[i], tops[i])
        return state

    @named
    def weigh(x: Any, grad: Any, lines: int, pitch: int, lanes: Lanes, ahead: Any) -> None:
        for line in range(lines):
            _prefetch(ahead, line, 0, pitch)
            fold(weigh_step, whole(pitch), 0, (advanced(x, line * pitch), lanes.tops))

    @named
    def finish_step(i: int, state: int, extra: Any) -> int:
        x, grad, lanes = extra
        x[i] = last(x[i], grad[i], four_at(lanes, i))
        return state

    @named
    def finish(x: Any, grad: Any, lines: int, pitch: int, lanes: Lanes) -> None:
        for line in range(lines):
            start = line * pitch
            fold(finish_step, whole(pitch), 0, (advanced(x, start), advanced(grad, start), lanes))

    return Sweeps(find_tops, add_terms, weigh, finish)
