"""Convert a table's text to an array, with remarks on everything that was skipped."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from numbact.cli.npy import MAX_ELEMENTS
from numbact.cli.tables import columns, parsing, rows
from numbact.cli.tables.grid import NO_DELIMITER, Grid, delimiter_of, lines_of
from numbact.cli.tables.parsing import Kind
from numbact.core.dtypes import Array

_MAX_SPANS = 6


def read(text: str, choice: str = "") -> tuple[Array, list[str]]:
    """The columns in `choice`, by default all, and remarks on how they were read.

    One column gives a vector, several a matrix. Raises ValueError, naming the place.
    """
    words = columns.words_of(choice)
    text = text.replace("\r\r\n", "\n")  # Python's csv module ends lines so in Windows text mode
    grid, found = _split(text, delimiter_of(text), words)
    if not columns.reach_past_first(grid, words) and _is_one_column(text, grid, found):
        del grid, found  # two grids at once would double the memory
        grid, found = _split(text, NO_DELIMITER, words)
    chosen = columns.find(grid, found, words)
    if (count := np.count_nonzero(found.data) * chosen.data.size) > MAX_ELEMENTS:
        raise ValueError(f"has {count:,} cells to read; the limit is {MAX_ELEMENTS:,} elements")
    places = grid.places(found.data, chosen.data)
    cells = grid.cells[places.ravel()]
    notation = parsing.notation(cells)
    try:
        numbers = parsing.cached_map(partial(parsing.number, mark=notation.mark), cells)
        table = np.fromiter(numbers, float, cells.size).reshape(places.shape)
    except ValueError as error:
        place = places.flat[np.argmax(cells == error.args[0])]
        raise ValueError(_bad_cell(grid, place, notation.mark, is_chosen=bool(words))) from None

    remarks = [f"data: {_spans('column', chosen.data + 1)}"] if words else []
    remarks += _unread(grid, found, chosen)
    remarks += parsing.conventions(cells, notation)
    if missing := int(np.count_nonzero(grid.are(Kind.EMPTY)[places])):
        remarks.append(f"{missing:,} empty cell{'s' * (missing > 1)} read as NaN")
    return table[:, 0] if chosen.data.size == 1 else table, remarks


def _split(text: str, delimiter: str, words: Sequence[str]) -> tuple[Grid, rows.Rows]:
    grid = Grid(text, delimiter)
    return grid, rows.find(grid, columns.names_among(grid, words))


def _is_one_column(text: str, grid: Grid, found: rows.Rows) -> bool:
    """Whether the delimiter lies inside numbers, as in 1,5 or 1 500. Raises if in doubt."""
    lengths, start = grid.lengths[found.data], int(found.data.argmax())
    above = grid.lengths[found.headers | found.titles][-1:].tolist()
    may_be_inside = grid.delimiter == " " or (grid.delimiter == "," and lengths.max() == 2)
    if not may_be_inside or lengths.max() == 1 or above == [lengths.max()]:
        return False
    marks = "," if grid.delimiter == "," else ".,"
    example = None
    for line in map(str.strip, islice(lines_of(text, grid.delimiter), grid.lines[start] - 1, None)):
        if grid.delimiter in line and not line.startswith("#"):
            if line != line.strip(",") or not parsing.is_number(line, marks):
                return False
            example = example or ("." not in line and line)
    if lengths.min() < lengths.max():
        return True
    if not example:  # 1 234.5 and 1.234,5 in every row are far more often two numbers
        return False
    if grid.delimiter == "," and above == [1]:
        return True
    raise ValueError(
        f"{example!r} may be {'two' if lengths[0] == 2 else 'several'} numbers or one: name each "
        f"column in a header, give --columns 1-{lengths[0]}, or write numbers with decimal points "
        "and no thousands separators"
    )


def _bad_cell(grid: Grid, place: int, mark: str, *, is_chosen: bool) -> str:
    row, cell = np.searchsorted(grid.starts, place, side="right") - 1, grid.cells[place]
    hint = ""
    if parsing.is_number(cell):
        hint = f" with the file's decimal mark, {mark!r}"
    elif grid.extents[row] > 1 and not is_chosen:
        hint = "; to leave this column out, choose the others with --columns"
    where = f"row {grid.lines[row]}, column {grid.columns[place] + 1}"
    return f"{where}: {cell[:40]!r} is not a number{hint}"


def _unread(grid: Grid, found: rows.Rows, chosen: columns.Columns) -> Iterator[str]:
    # Blank lines count too: in one column, polars writes a missing value as one.
    empty = np.sort(np.concatenate([grid.lines[found.empty], grid.blank_lines]))
    if found.titles.any():
        yield f"title: {_spans('row', grid.lines[found.titles])}"
    if found.headers.any():
        excerpt = grid.excerpt(int(found.headers.argmax()))
        yield f"header: {_spans('row', grid.lines[found.headers])} ({excerpt})"
    else:
        yield "no header"
    for reason, lines in (("comments", grid.lines[found.comments]), ("empty", empty)):
        if lines.size:
            yield f"{reason}: {_spans('row', lines)}"
    for reason, positions in chosen.unread.items():
        if positions.size:
            yield f"{reason}: {_spans('column', positions + 1)}"


def _spans(noun: str, numbers: Array) -> str:
    """Format numbers as in "rows 1-3, 7". Any beyond the first few ranges are only counted."""
    ends = [*(np.flatnonzero(np.diff(numbers) != 1)[:_MAX_SPANS] + 1), numbers.size][:_MAX_SPANS]
    runs = [numbers[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    text = ", ".join(f"{run[0]}-{run[-1]}" if run.size > 1 else f"{run[0]}" for run in runs)
    more = f" and {numbers.size - ends[-1]:,} more" if ends[-1] < numbers.size else ""
    return f"{noun}{'s' * (numbers.size > 1)} {text}{more}"
