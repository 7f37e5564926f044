"""Which columns of a table are read: those that `--columns` asks for, or all that hold data."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from numbact.cli.tables.grid import Grid
from numbact.cli.tables.parsing import Kind
from numbact.cli.tables.rows import Rows
from numbact.core.dtypes import Array


@dataclass(frozen=True)
class Columns:
    data: Array
    unread: dict[str, Array]  # the skipped columns, keyed by the reason


def words_of(choice: str) -> list[str]:
    """A choice is one row of CSV, so that quotes protect a name that holds a comma."""
    rows = csv.reader(choice.splitlines(), skipinitialspace=True)
    words = [word.strip() for row in rows for word in row]
    if not all(words):
        raise ValueError(f"--columns must be names or numbers, as in x,3,5-7; got {choice!r}")
    return words


def _positions(word: str, width: int) -> range | None:
    """The columns that 3 or 2-5 stands for. Any other word is a name, even 1960 or 0-4."""
    if match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", word):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last <= width:
            return range(first - 1, last)
    return None


def reach_past_first(grid: Grid, words: Sequence[str]) -> bool:
    """Whether a column after the first is chosen by number, which says that there are several."""
    width = int(grid.lengths.max())
    return any(positions[-1] for word in words if (positions := _positions(word, width)))


def names_among(grid: Grid, words: Sequence[str]) -> list[str]:
    return [word for word in words if not _positions(word, int(grid.lengths.max(initial=0)))]


def find(grid: Grid, rows: Rows, words: Sequence[str]) -> Columns:
    width = _width(grid, rows)
    every = np.arange(width, dtype=np.int32)
    if words:
        names = grid.cells[grid.places(rows.headers, every)]
        # pandas names columns 0, 1, 2. Taking 0 as a name and 1 as a number would mix them up.
        are_names = all(word in names for word in words)
        chosen = np.concatenate(
            [
                (not are_names and _positions(word, width)) or _named(grid, rows, names, word)
                for word in words
            ]
        )
        return Columns(chosen, {"left out": np.delete(every, chosen)})
    is_filled = ~grid.are(Kind.EMPTY)
    is_named = np.logical_or.reduce(is_filled[grid.places(rows.headers, every)])
    is_used = is_named | np.logical_or.reduce(is_filled[grid.places(rows.data, every)])
    used = every[is_used]
    padding = np.arange(width, grid.lengths[rows.data].max(), dtype=np.int32)
    # pandas and R write row labels first, under an empty name.
    labels = int(rows.headers.any() and used.size > 1 and not is_named[used[0]])
    unread = {"labels": used[:labels], "empty": np.concatenate([every[~is_used], padding])}
    return Columns(used[labels:], unread)


def _width(grid: Grid, rows: Rows) -> int:
    table = rows.data | rows.headers
    width, lengths = int(grid.extents[table].max()), grid.lengths[table]
    if lengths.min() < width:
        expected = lengths[0] if rows.headers.any() else np.bincount(lengths).argmax()
        first_bad = np.argmax(lengths != expected)
        raise ValueError(
            f"row {grid.lines[table][first_bad]}, column {min(lengths[first_bad], expected) + 1}: "
            f"the row's length is {lengths[first_bad]}, and the table's is {expected}"
        )
    return width


def _named(grid: Grid, rows: Rows, names: Array, word: str) -> Array:
    found, width = np.flatnonzero((names == word).any(axis=0)), names.shape[1]
    if found.size > 1:
        raise ValueError(f"has {found.size} columns named {word!r}: choose by number")
    if not found.size:
        named = "which no header names"
        if rows.headers.any():
            named = f"headed {grid.excerpt(int(rows.headers.argmax()), limit=300)}"
        raise ValueError(f"has no column {word!r}: it has columns 1 to {width}, {named}")
    return found
