"""Which rows of a table are comments, titles, headers and data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from numbact.cli.tables.grid import Grid
from numbact.cli.tables.parsing import Kind
from numbact.core.dtypes import Array

_SAMPLE_ROWS = 20
_MAX_ROWS_ABOVE_NAMES = 1000
# Alone at the top of a column, 2theta or a date is a header, but 1.5x or a dash is a bad cell.
_NO_HEADER = re.compile(r"\W*\d+[.,;|\s]\d.*|\W|#+", re.DOTALL)


@dataclass(frozen=True)
class Rows:
    """Each field is a mask over the grid's rows, and each row is in exactly one."""

    data: Array
    headers: Array
    titles: Array
    comments: Array
    empty: Array


@dataclass(frozen=True)
class _Pattern:
    """The layout of the last rows that hold numbers. Other rows are compared with it."""

    length: int
    is_numeric: Array  # for each column
    in_numeric: Array  # for each cell, whether its column is numeric
    has_names: Array  # for each row, whether it has text in a numeric column
    spans: Array  # for each row, whether it reaches the last numeric column and stays in the table


def find(grid: Grid, names: Sequence[str] = ()) -> Rows:
    """A row that holds all of `names` is the header, whatever else it holds."""
    pattern = _pattern(grid)
    comments = _comments(grid, pattern)
    rows = _classify(grid, pattern, comments, _header(grid, pattern, ~comments))
    if names and (named := _row_naming(grid, rows, names)) is not None and rows.data[named]:
        return _classify(grid, pattern, comments, named)
    return rows


def _first(mask: Array) -> int:
    """The index of the first true element, or the mask's length if there is none."""
    return int(mask.argmax()) if mask.any() else mask.size


def _last(mask: Array) -> int:
    """The index of the last true element, or -1 if there is none."""
    return mask.size - 1 - _first(mask[::-1])


def _pattern(grid: Grid) -> _Pattern:
    is_value = grid.are(Kind.VALUE)
    may_be_comment = grid.are(Kind.COMMENT, Kind.HASH_WORD, Kind.HASHES)[grid.starts]
    sample = np.flatnonzero(grid.rows_with(is_value) & ~may_be_comment)[-_SAMPLE_ROWS:]
    if not sample.size:
        raise ValueError("holds no numbers" + " outside # comments" * bool(may_be_comment.any()))
    length = int(grid.lengths[sample[-1]])
    is_numeric = np.zeros(grid.lengths.max(), bool)
    for row in sample[grid.lengths[sample] == length]:
        is_numeric[:length] |= is_value[grid.row(row)]
    in_numeric = is_numeric[grid.columns]
    has_names = grid.rows_with(in_numeric & grid.are(Kind.NAME, Kind.HASH_WORD, Kind.COMMENT))
    spans = (grid.extents > _last(is_numeric)) & (grid.extents <= length)
    return _Pattern(length, is_numeric, in_numeric, has_names, spans)


def _comments(grid: Grid, pattern: _Pattern) -> Array:
    """Rows that start with #, unless they look like the table's own."""
    first = grid.kinds[grid.starts]
    is_like_data = (grid.lengths == pattern.length) & ~pattern.has_names
    is_labelled = is_like_data & grid.rows_with(grid.are(Kind.VALUE))
    comments: Array = (first == Kind.COMMENT) | ((first == Kind.HASH_WORD) & ~is_labelled)
    # A whole row of words such as #Error is one of bad cells.
    is_all_hashes = ~grid.rows_with(~grid.are(Kind.HASH_WORD))
    comments &= ~(is_all_hashes & (grid.lengths == pattern.length) & (pattern.length > 1))
    beside = np.pad(comments, 1)
    is_frame = (grid.extents == 1) & (beside[:-2] | beside[2:])
    comments |= (first == Kind.HASHES) & (is_frame | ~is_like_data)
    return comments


def _has_values(grid: Grid) -> Array:
    has_hashes = grid.rows_with(grid.are(Kind.HASHES)) & (grid.extents > 1)
    has_values: Array = grid.rows_with(grid.are(Kind.VALUE)) | has_hashes
    return has_values


def _header(grid: Grid, pattern: _Pattern, live: Array) -> int | None:
    """The first row without numbers that spans the table, above any full row of numbers.

    If there is another such row below an empty one, the upper is a title.
    """
    top = _first(live)
    cells = grid.cells[grid.row(top)]
    # pandas heads unnamed columns with their numbers, after an empty cell.
    if cells.size > 1 and not cells[0] and all(c == str(i) for i, c in enumerate(cells[1:])):
        return top
    has_gaps = grid.rows_with(pattern.in_numeric & ~grid.are(Kind.VALUE))
    end = _first(live & pattern.spans & ~has_gaps)
    header = None
    for row in np.flatnonzero((live & pattern.spans & ~_has_values(grid))[:end]).tolist():
        if grid.extents[row] > 1 or not _NO_HEADER.fullmatch(grid.cells[grid.starts[row]]):
            header = row if header is None or grid.follows_gap(row) else header
    return header


def _row_naming(grid: Grid, rows: Rows, names: Sequence[str]) -> int | None:
    end = _MAX_ROWS_ABOVE_NAMES
    if any(name.isdecimal() for name in names):  # a year may head a column, but data hold them too
        end = _first(rows.data) + (not rows.headers.any())
    for row in np.flatnonzero(~rows.comments[:end]).tolist():
        cells = grid.row(row)
        is_all_numbers = (grid.kinds[cells] == Kind.VALUE).all()
        if not is_all_numbers and all(name in grid.cells[cells] for name in names):
            return int(row)
    return None


def _first_data_row(grid: Grid, pattern: _Pattern, live: Array, header: int | None) -> int:
    has_values, below = _has_values(grid), 0 if header is None else header + 1
    # A title may hold a number, as in "Run 7". Between spaces it may even start with one.
    is_title = pattern.has_names & ~pattern.spans
    is_title &= (grid.kinds[grid.starts] != Kind.VALUE) | (grid.delimiter == " ")
    start = below + _first((live & has_values & ~is_title)[below:])
    if header is None and pattern.length > 1:
        return start
    # Rows without a name just above the numbers are data, with bad or missing values.
    is_heading = live & pattern.has_names & (~has_values | (header is None))
    if pattern.length > 1:  # a row of units has a dash for each column that has none
        is_heading |= live & grid.rows_with(grid.are(Kind.DASH)) & ~has_values
    return below + _last(is_heading[below:start]) + 1


def _classify(grid: Grid, pattern: _Pattern, comments: Array, header: int | None) -> Rows:
    order, is_filled = np.arange(grid.lengths.size, dtype=np.int32), ~comments & (grid.extents > 0)
    start = _first_data_row(grid, pattern, ~comments, header)
    data, heading = is_filled & (order >= start), is_filled & (order < start)
    if not data.any():
        raise ValueError("holds no numbers")
    extent, length = grid.extents[data].max(), grid.lengths[data].max()

    # A row of empty cells is one of missing values, except that spreadsheets pad a table's end
    # with bare separators. They never write the "" that stands for an empty cell in one column.
    is_inside = (order >= start) & ((order < _last(data)) | (length == 1))
    data |= is_inside & ~comments & (grid.lengths >= extent)

    headers = heading & (order >= (header or 0)) & (grid.lengths >= extent)
    headers &= grid.extents <= length
    if (headers & (grid.extents > 1)).any() or extent > 1:
        headers &= (grid.extents > 1) | (order == header)
    else:
        headers &= order == _last(headers)
    return Rows(data, headers, heading & ~headers, comments, ~(data | heading | comments))
