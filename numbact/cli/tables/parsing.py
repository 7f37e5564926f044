"""Classify the text of one cell, and parse it as a number."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")

_NAN = re.compile(r"[+-]?(q?nan(\(\w*\))?|snan|n/?a|#n/a|<na>|null|none|#num!|1\.#(qnan|ind)0*)")
_INFINITY = re.compile(r"([+-]?)(inf|infinity|∞|1\.#inf0*)")
_SPACERS = " '\u00a0\u202f\u2019"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|(?P<grouped>[1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+))"
        rf"([{mark}]\d*)?([ed][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}
_AS_PYTHON = {
    mark: str.maketrans(f"{mark}d", ".e", other + _SPACERS) for mark, other in _OTHER_MARK.items()
}
# Spreadsheets translate their errors, as in #DIV/0!, #NAME?, #WERT!, #NV and #N/D.
_ERROR = re.compile(r"#[^\sa-z#]+[!?]|#\w+/0!|#\w/\w( [A-Z].*)?|#NV|#GETTING_DATA|Err:\d+")
_DAMAGED = re.compile(r"[-+−$€£<>~.,'( ]*\d.*", re.DOTALL)
_DASHES = frozenset("-−\u2013\u2014?.*")


class Kind(IntEnum):
    EMPTY = 0
    VALUE = 1  # a number, or a spreadsheet's error in place of one
    DAMAGED = 2  # more like a value than a name: 1.5x, 5%, a date
    NAME = 3
    HASHES = 4  # a spreadsheet's sign for a number too wide for its cell, or a comment's frame
    HASH_WORD = 5  # a comment, or a label such as #12 or #ff0000
    COMMENT = 6
    DASH = 7  # or another lone sign for "nothing here"


class Notation(NamedTuple):
    mark: str
    is_grouped: bool


def cached_map(function: Callable[[str], _T], cells: Iterable[str]) -> Iterable[_T]:
    """`map` with a cache, since the files with the most cells have short ones that repeat."""
    return map(lru_cache(1 << 16)(function), cells)


def _normalised(cell: str) -> str:
    return cell.lower().replace("−", "-")


def is_number(cell: str, marks: str = ".,") -> bool:
    text = _normalised(cell)
    return any(_NUMBER[mark].fullmatch(text) for mark in marks)


def kind(cell: str) -> Kind:
    if not cell:
        return Kind.EMPTY
    text = _normalised(cell)
    if is_number(text) or _NAN.fullmatch(text) or _INFINITY.fullmatch(text):
        return Kind.VALUE
    if _ERROR.fullmatch(cell):
        return Kind.VALUE
    if cell.startswith("#"):
        if cell == "#" or " " in cell:
            return Kind.COMMENT
        return Kind.HASH_WORD if cell.strip("#") else Kind.HASHES
    if cell in _DASHES:
        return Kind.DASH
    return Kind.DAMAGED if _DAMAGED.fullmatch(cell) else Kind.NAME


def _readings(cell: str) -> tuple[Notation, ...]:
    text = _normalised(cell)
    matches = [(mark, pattern.fullmatch(text)) for mark, pattern in _NUMBER.items()]
    return tuple([Notation(mark, bool(match["grouped"])) for mark, match in matches if match])


def notation(cells: Iterable[str]) -> Notation:
    """The decimal mark that most cells require. Ambiguous ones such as 1,234 only break a tie."""
    needs, suggests, grouped = Counter[str](), Counter[str](), set[str]()
    for readings, count in Counter(cached_map(_readings, cells)).items():
        for mark, is_grouped in readings:
            needs[mark] += count * (len(readings) == 1)
            suggests[mark] += count * (not is_grouped)
            grouped.update(mark * is_grouped)
    mark = max(".,", key=lambda mark: (needs[mark], suggests[mark]))
    return Notation(mark, mark in grouped)


def conventions(cells: Collection[str], notation: Notation) -> Iterator[str]:
    """Each way in which the numbers are not written as in Python, with an example."""
    mark, examples = notation.mark, {}
    if mark == ",":
        examples["decimal commas"] = next((cell for cell in cells if "," in cell), "")
    if notation.is_grouped:
        examples["thousands separators"] = next(c for c in cells if notation in _readings(c))
    for name, cell in examples.items():
        if cell:
            yield f"{name} ({cell[:40]!r} is {number(cell, mark)})"


def number(cell: str, mark: str) -> float:
    """An empty cell is NaN. For any other that is no number, raises ValueError(cell)."""
    text = _normalised(cell)
    if _NUMBER[mark].fullmatch(text):
        return float(text.translate(_AS_PYTHON[mark]))
    if not text or _NAN.fullmatch(text):
        return math.nan
    if infinity := _INFINITY.fullmatch(text):
        return float(f"{infinity[1]}inf")
    raise ValueError(cell)
