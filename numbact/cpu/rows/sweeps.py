"""A row pass's arithmetic on one tile, along the rows or across them.

Each sweep takes a `Tile` and the `Lanes`. `add_terms` also takes streams of memory to prefetch,
because its exponentials hide the wait for them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numbact.core.definition import Four, RowPass
from numbact.core.dtypes import Format
from numbact.cpu.host import vector_bytes
from numbact.cpu.native import advanced, prefetch_range
from numbact.cpu.rows.tiling import PAD
from numbact.cpu.simd import add_in_any_order, folder
from numbact.elements import named_scalar
from numbact.maths.primitives import constant, larger, scalar, two_sum

# So many terms are added in the compute type, before they join a float64 total.
_RUN_ALONG, _RUN_ACROSS = 512, 16


class Line(NamedTuple):
    """Pointers into scratch, or into the operands themselves. Several may be the same."""

    x: Any
    grad: Any
    kept: Any  # the weights, from one sweep to the next
    out: Any


class Tile(NamedTuple):
    lines: int
    width: int
    first: Line
    pitches: tuple[int, int, int, int]  # in elements, from each of a line's pointers to the next's


class Lanes(NamedTuple):
    """What is known of a group's rows, one to a lane. Member k of a four is at k·count + lane."""

    count: Any
    tops: Any
    fours: Any  # a run's sums, and later the summary
    totals: Any  # float64: the four sums, then their four errors


class Sweeps(NamedTuple):
    find_tops: Callable[..., None]
    add_terms: Callable[..., None]
    finish: Callable[..., None]
    finish_afresh: Callable[..., None]  # where the weights could not be kept


def fold_for(real: Format) -> Callable[..., Any]:
    width = vector_bytes() // real.dtype.itemsize
    return folder(width, min(PAD // width, 4))


def _long_fold_for(real: Format) -> Callable[..., Any]:
    """Along a row each step waits for the last one's sums, so four vectors are kept in flight."""
    width = vector_bytes() // real.dtype.itemsize
    return folder(width, 4, tapers=4 * width > PAD)


@scalar
def whole(count: int) -> int:
    """A multiple of PAD, in a form that lets LLVM see so."""
    return count & -PAD


@scalar
def _at(tile: Tile, line: int, start: int) -> Line:
    (x, grad, kept, out), pitches = tile.first, tile.pitches
    return Line(
        advanced(x, line * pitches[0] + start),
        advanced(grad, line * pitches[1] + start),
        advanced(kept, line * pitches[2] + start),
        advanced(out, line * pitches[3] + start),
    )


@scalar
def four_at(lanes: Lanes, lane: int) -> Four:
    fours, count = lanes.fours, lanes.count
    return fours[lane], fours[count + lane], fours[2 * count + lane], fours[3 * count + lane]


@scalar
def put_four(lanes: Lanes, lane: int, four: Four) -> None:
    fours, count = lanes.fours, lanes.count
    fours[lane], fours[count + lane], fours[2 * count + lane], fours[3 * count + lane] = four


@scalar
def is_single(lanes: Lanes) -> bool:
    """Whether the compute type is float32, whose totals need no compensation. It is a constant."""
    return constant(lanes.tops[0], (1.0, 0.0)) > 0


@scalar
def add_to_total(lanes: Lanes, place: int, term: float) -> None:
    if is_single(lanes):
        lanes.totals[place] += term
        return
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
    named, fold = _namer(own, real, "along"), _long_fold_for(real)
    weight, terms, last, count = own.weight, own.terms, own.finish, own.sums
    keeps_weight = own.finishes_weight

    @named
    def find_tops(tile: Tile, lanes: Lanes) -> None:
        for row in range(tile.lines):
            lanes.tops[row] = fold(_top_along, tile.width, lanes.tops[row], _at(tile, row, 0).x)

    @named
    def add_step(i: int, sums: Four, extra: Any) -> Four:
        line, top = extra
        share = weight(line.x[i], top)
        if keeps_weight:
            line.kept[i] = share
        return _plus(sums, terms(share, line.grad[i]))

    @named
    def add_terms(tile: Tile, lanes: Lanes, ahead: Any) -> None:
        for row in range(tile.lines):
            top = lanes.tops[row]
            zero = constant(top, 0.0)
            for start in range(0, tile.width, _RUN_ALONG):
                length = min(tile.width - start, _RUN_ALONG)
                _prefetch(ahead, row, start, length)
                sums = fold(
                    add_step, length, (zero, zero, zero, zero), (_at(tile, row, start), top)
                )
                for k in range(count):
                    add_to_total(lanes, k * lanes.count + row, float(sums[k]))

    @named
    def finish_step(i: int, summary: Four, line: Line) -> Four:
        line.out[i] = last(line.kept[i] if keeps_weight else line.x[i], line.grad[i], summary)
        return summary

    @named
    def finish(tile: Tile, lanes: Lanes) -> None:
        for row in range(tile.lines):
            fold(finish_step, tile.width, four_at(lanes, row), _at(tile, row, 0))

    @named
    def afresh_step(i: int, summary: Four, extra: Any) -> Four:
        line, top = extra
        line.out[i] = last(weight(line.x[i], top), line.grad[i], summary)
        return summary

    @named
    def finish_afresh(tile: Tile, lanes: Lanes) -> None:
        for row in range(tile.lines):
            fold(afresh_step, tile.width, four_at(lanes, row), (_at(tile, row, 0), lanes.tops[row]))

    return Sweeps(find_tops, add_terms, finish, finish_afresh)


def across(own: RowPass, real: Format) -> Sweeps:
    named, fold = _namer(own, real, "across"), fold_for(real)
    weight, terms, last, count = own.weight, own.terms, own.finish, own.sums
    keeps_weight, fold_totals = own.finishes_weight, folder(vector_bytes() // 8, 2)

    @named
    def find_tops(tile: Tile, lanes: Lanes) -> None:
        for line in range(tile.lines):
            fold(_top_across, tile.width, 0, (_at(tile, line, 0).x, lanes.tops))

    @named
    def add_step(i: int, state: int, extra: Any) -> int:
        line, lanes = extra
        share = weight(line.x[i], lanes.tops[i])
        if keeps_weight:
            line.kept[i] = share
        added = terms(share, line.grad[i])
        lanes.fours[i] += added[0]
        lanes.fours[lanes.count + i] += added[1]
        if count > 2:
            lanes.fours[2 * lanes.count + i] += added[2]
            lanes.fours[3 * lanes.count + i] += added[3]
        return state

    @named
    def add_terms(tile: Tile, lanes: Lanes, ahead: Any) -> None:
        for line in range(tile.lines):
            _prefetch(ahead, line, 0, tile.width)
            fold(add_step, tile.width, 0, (_at(tile, line, 0), lanes))
            if line == tile.lines - 1 or line % _RUN_ACROSS == _RUN_ACROSS - 1:
                fold_totals(_close_run, whole(count * lanes.count), 0, lanes)

    @named
    def finish_step(i: int, state: int, extra: Any) -> int:
        line, lanes = extra
        entry = line.kept[i] if keeps_weight else line.x[i]
        line.out[i] = last(entry, line.grad[i], four_at(lanes, i))
        return state

    @named
    def finish(tile: Tile, lanes: Lanes) -> None:
        for line in range(tile.lines):
            fold(finish_step, tile.width, 0, (_at(tile, line, 0), lanes))

    @named
    def afresh_step(i: int, state: int, extra: Any) -> int:
        line, lanes = extra
        line.out[i] = last(weight(line.x[i], lanes.tops[i]), line.grad[i], four_at(lanes, i))
        return state

    @named
    def finish_afresh(tile: Tile, lanes: Lanes) -> None:
        for line in range(tile.lines):
            fold(afresh_step, tile.width, 0, (_at(tile, line, 0), lanes))

    return Sweeps(find_tops, add_terms, finish, finish_afresh)
