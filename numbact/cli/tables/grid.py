"""Text, split into cells."""

import csv
import io
import re
from array import array
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from numbact.cli.tables import parsing
from numbact.cli.tables.parsing import Kind
from numbact.core.dtypes import Array

NO_DELIMITER = "\0"  # never in text, so each line is one cell

_SAMPLE_CHARACTERS, _SAMPLE_LINES = 20_000, 9


def delimiter_of(text: str) -> str:
    """Guess the delimiter from the end of the text, where there are no title lines."""
    # A tab at the end of a line stands for an empty cell only where tabs separate cells.
    padding = " " if re.search(r"\S\t+\S", text[:_SAMPLE_CHARACTERS]) else None
    tail = [line.strip(padding) for line in text[-_SAMPLE_CHARACTERS:].splitlines()]
    numeric = [line for line in tail if re.search(r"\d", line) and not line.startswith("#")]
    sample = [re.sub(r'"[^"]*"', "0", line) for line in numeric[-_SAMPLE_LINES:]]
    for delimiter in "\t;|,":
        # Of two lines one may be a title, so one is enough.
        if 2 * sum(_separates(delimiter, line) for line in sample) > len(sample) - (
            len(sample) == 2
        ):
            return delimiter
    return next((each for each in "\t;|, " if sample and each in sample[-1]), ",")


def _separates(delimiter: str, line: str) -> bool:
    """Whether the delimiter separates a number from other cells, unlike the bar in the name a|b."""
    cells = line.split(delimiter)
    return len(cells) > 1 and any(parsing.kind(cell.strip()) is Kind.VALUE for cell in cells)


def lines_of(text: str, delimiter: str) -> Iterator[str]:
    """The lines, stripped so that a line of spaces is blank and not an empty cell."""
    padding = " \n" if delimiter == "\t" else None
    return (line.strip(padding) + "\n" for line in io.StringIO(text, newline=None))


def _records(text: str, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    lines = lines_of(text, delimiter)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            yield line, record
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"row {line}: a quote is left open, or this is no table ({error})"
        ) from None


class Grid:
    """A table's cells in one flat array, since a list for each of 2²⁵ rows would take gigabytes.

    Blank lines are not rows. Rows and columns count from 0, and `lines` from 1.
    """

    def __init__(self, text: str, delimiter: str) -> None:
        cells: list[str] = []
        lengths, lines, blank_lines = array("i"), array("i"), array("i")
        stripped = lru_cache(1 << 16)(str.strip)  # equal cells share one string
        for line, record in _records(text, delimiter, strict=False):
            if record:
                lengths.append(len(record))
                lines.append(line)
                cells += map(stripped, record)
                record.clear()
            else:
                blank_lines.append(line)
        if len(lines) + len(blank_lines) < sum(1 for _ in io.StringIO(text, newline=None)):
            # Some quoted cell spans lines. A stray quote would have swallowed rows unnoticed.
            for _ in _records(text, delimiter, strict=True):
                pass

        self.delimiter = delimiter
        self.lengths, self.lines = np.asarray(lengths), np.asarray(lines)
        self.blank_lines = np.asarray(blank_lines)
        self.starts = np.cumsum(self.lengths, dtype=np.int32) - self.lengths
        self.cells = np.fromiter(cells, object, len(cells))
        self.kinds = np.fromiter(parsing.cached_map(parsing.kind, cells), np.uint8, len(cells))
        self.columns = np.arange(len(cells), dtype=np.int32) - self.starts.repeat(self.lengths)
        # A row's length without its trailing empty cells.
        self.extents = np.maximum.reduceat((self.columns + 1) * ~self.are(Kind.EMPTY), self.starts)

    def are(self, *kinds: Kind) -> Array:
        """For each cell, whether it is of one of these kinds."""
        return np.isin(np.arange(len(Kind)), kinds)[self.kinds]

    def rows_with(self, cells: Array) -> Array:
        """For each row, whether the mask `cells` holds for any of its cells."""
        return np.logical_or.reduceat(cells, self.starts)

    def row(self, row: int) -> slice:
        """Where a row lies in `cells`, `kinds` and `columns`."""
        return slice(self.starts[row], self.starts[row] + self.lengths[row])

    def follows_gap(self, row: int) -> bool:
        """Whether a blank line or a row of empty cells is directly above `row`, which is not 0."""
        bounds = np.searchsorted(self.blank_lines, self.lines[row - 1 : row + 1])
        return bool(bounds[0] < bounds[1] or not self.extents[row - 1])

    def places(self, rows: Array, columns: Array) -> Array:
        """The indices in `cells` of these rows and columns, as a matrix."""
        places: Array = self.starts[rows, None] + columns.astype(np.int32)
        return places

    def excerpt(self, row: int, limit: int = 60) -> str:
        text = ", ".join(self.cells[self.row(row)][:limit])
        return repr(text if len(text) <= limit else text[:limit] + "...")
