"""A row pass's arithmetic on one tile, along the rows or across them.

Each sweep takes a `Tile` and the `Lanes`. `add_terms` also takes streams of memory to prefetch,
because its exponentials hide the wait for them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numbact.core.definition import Accumulators, RowPass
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
    maxima: Any
    accumulators: Any  # a run's sums, and later the summary
    totals: Any  # float64: the four sums, then their four errors


class Sweeps(NamedTuple):
    find_maxima: Callable[..., None]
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
def accumulators_at(lanes: Lanes, lane: int) -> Accumulators:
    accumulators, count = lanes.accumulators, lanes.count
    return (
        accumulators[lane],
        accumulators[count + lane],
        accumulators[2 * count + lane],
        accumulators[3 * count + lane],
    )


@scalar
def set_accumulators(lanes: Lanes, lane: int, values: Accumulators) -> None:
    accumulators, count = lanes.accumulators, lanes.count
    (
        accumulators[lane],
        accumulators[count + lane],
        accumulators[2 * count + lane],
        accumulators[3 * count + lane],
    ) = values


@scalar
def is_single(lanes: Lanes) -> bool:
    """Whether the compute type is float32, whose totals need no compensation. It is a constant."""
    return constant(lanes.maxima[0], (1.0, 0.0)) > 0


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
def _plus(a: Accumulators, b: Accumulators) -> Accumulators:
    add = add_in_any_order
    return add(a[0], b[0]), add(a[1], b[1]), add(a[2], b[2]), add(a[3], b[3])


@scalar
def _max_along(i: int, row_max: float, x: Any) -> float:
    return larger(row_max, x[i])


@scalar
def _max_across(i: int, state: int, extra: Any) -> int:
    x, maxima = extra
    maxima[i] = larger(maxima[i], x[i])
    return state


@scalar
def _close_run(place: int, state: int, lanes: Lanes) -> int:
    add_to_total(lanes, place, float(lanes.accumulators[place]))
    lanes.accumulators[place] = 0
    return state


def _namer(row_pass: RowPass, real: Format, manner: str) -> Callable[..., Callable[..., Any]]:
    return lambda function: named_scalar(
        f"{row_pass.name}_{real.name}_{manner}_{function.__name__}", function
    )


def along(row_pass: RowPass, real: Format) -> Sweeps:
    named, fold = _namer(row_pass, real, "along"), _long_fold_for(real)
    exp_term, terms, last, count = row_pass.exp_term, row_pass.terms, row_pass.finish, row_pass.sums
    keeps_exp = row_pass.finishes_exp

    @named
    def find_maxima(tile: Tile, lanes: Lanes) -> None:
        for row in range(tile.lines):
            lanes.maxima[row] = fold(_max_along, tile.width, lanes.maxima[row], _at(tile, row, 0).x)

    @named
    def add_step(i: int, sums: Accumulators, extra: Any) -> Accumulators:
        line, row_max = extra
        share = exp_term(line.x[i], row_max)
        if keeps_exp:
            line.kept[i] = share
        return _plus(sums, terms(share, line.grad[i]))

    @named
    def add_terms(tile: Tile, lanes: Lanes, ahead: Any) -> None:
        for row in range(tile.lines):
            row_max = lanes.maxima[row]
            zero = constant(row_max, 0.0)
            for start in range(0, tile.width, _RUN_ALONG):
                length = min(tile.width - start, _RUN_ALONG)
                _prefetch(ahead, row, start, length)
                sums = fold(
                    add_step, length, (zero, zero, zero, zero), (_at(tile, row, start), row_max)
                )
                for k in range(count):
                    add_to_total(lanes, k * lanes.count + row, float(sums[k]))

    @named
    def finish_step(i: int, summary: Accumulators, line: Line) -> Accumulators:
        line.out[i] = last(line.kept[i] if keeps_exp else line.x[i], line.grad[i], summary)
        return summary

    @named
    def finish(tile: Tile, lanes: Lanes) -> None:
        for row in range(tile.lines):
            fold(finish_step, tile.width, accumulators_at(lanes, row), _at(tile, row, 0))

    @named
    def afresh_step(i: int, summary: Accumulators, extra: Any) -> Accumulators:
        line, row_max = extra
        line.out[i] = last(exp_term(line.x[i], row_max), line.grad[i], summary)
        return summary

    @named
    def finish_afresh(tile: Tile, lanes: Lanes) -> None:
        for row in range(tile.lines):
            fold(
                afresh_step,
                tile.width,
                accumulators_at(lanes, row),
                (_at(tile, row, 0), lanes.maxima[row]),
            )

    return Sweeps(find_maxima, add_terms, finish, finish_afresh)


def across(row_pass: RowPass, real: Format) -> Sweeps:
    named, fold = _namer(row_pass, real, "across"), fold_for(real)
    exp_term, terms, last, count = row_pass.exp_term, row_pass.terms, row_pass.finish, row_pass.sums
    keeps_exp, fold_totals = row_pass.finishes_exp, folder(vector_bytes() // 8, 2)

    @named
    def find_maxima(tile: Tile, lanes: Lanes) -> None:
        for line in range(tile.lines):
            fold(_max_across, tile.width, 0, (_at(tile, line, 0).x, lanes.maxima))

    @named
    def add_step(i: int, state: int, extra: Any) -> int:
        line, lanes = extra
        share = exp_term(line.x[i], lanes.maxima[i])
        if keeps_exp:
            line.kept[i] = share
        added = terms(share, line.grad[i])
        lanes.accumulators[i] += added[0]
        lanes.accumulators[lanes.count + i] += added[1]
        if count > 2:
            lanes.accumulators[2 * lanes.count + i] += added[2]
            lanes.accumulators[3 * lanes.count + i] += added[3]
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
        entry = line.kept[i] if keeps_exp else line.x[i]
        line.out[i] = last(entry, line.grad[i], accumulators_at(lanes, i))
        return state

    @named
    def finish(tile: Tile, lanes: Lanes) -> None:
        for line in range(tile.lines):
            fold(finish_step, tile.width, 0, (_at(tile, line, 0), lanes))

    @named
    def afresh_step(i: int, state: int, extra: Any) -> int:
        line, lanes = extra
        line.out[i] = last(
            exp_term(line.x[i], lanes.maxima[i]), line.grad[i], accumulators_at(lanes, i)
        )
        return state

    @named
    def finish_afresh(tile: Tile, lanes: Lanes) -> None:
        for line in range(tile.lines):
            fold(afresh_step, tile.width, 0, (_at(tile, line, 0), lanes))

    return Sweeps(find_maxima, add_terms, finish, finish_afresh)
