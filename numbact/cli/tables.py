"""A table of numbers from text, as people and spreadsheets save it."""

import codecs
import csv
import io
import re
from collections import Counter

import numpy as np

from numbact.dtypes import Array

Row = tuple[int, list[str]]  # its line in the file, and its cells

_NAN = re.compile(r"[+-]?(q?nan(\(\w*\))?|snan|n/?a|#n/a|<na>|null|none|#num!|1\.#(qnan|ind)0*)")
_INFINITY = re.compile(r"([+-]?)(inf|infinity|∞|1\.#inf0*)")
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([ed][+-]?\d+)?", re.ASCII)
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(\{0}\d{{3}})+(\{1}\d*)?"
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # and not a spreadsheet's error
_SPACED = re.compile(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3}(\D|$))")


def parse(content: bytes) -> Array:
    """One column gives a vector, several a matrix. Raises ValueError, naming the place."""
    text = _decoded(content)
    delimiter = _delimiter(text)
    try:
        rows = _rows(text, delimiter)
    except csv.Error as error:
        raise ValueError(f"is not a readable table ({error})") from None
    header, body = _without_heading(rows)
    if delimiter == "," and _may_be_decimal_commas(body) and len(header) != 2:
        if len(header) != 1 and all(len(cells) == 2 for _, cells in body):
            raise ValueError(
                f"row {body[0][0]}: {','.join(body[0][1])!r} may be two numbers, or one with a "
                "decimal comma: add a header, or use decimal points"
            )
        body = [(line, [",".join(cells)]) for line, cells in body]
    widths = Counter(len(cells) for _, cells in body)
    width = len(header) if len(header) == max(widths) else widths.most_common(1)[0][0]
    # Columns that are empty throughout are margins, and one without a name holds row labels.
    first = min(next(i for i, cell in enumerate(cells) if cell) for _, cells in body)
    first += len(header) == width > first + 1 and not header[first]
    mark = _decimal_mark(body)
    for line, cells in body:
        if len(cells) != width:
            column = min(len(cells), width) + 1
            raise ValueError(
                f"row {line}, column {column}: {len(cells)} cells, where {width} are due"
            )
    table = np.array(
        [
            [_number(cells[i], mark, line, i + 1) for i in range(first, width)]
            for line, cells in body
        ]
    )
    return table[:, 0] if table.shape[1] == 1 else table


def _decoded(content: bytes) -> str:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    if "\0" in text:
        raise ValueError("is not .npy, .npz or text (UTF-16 needs a byte-order mark)")
    return text.rstrip("\x1a")


def _delimiter(text: str) -> str:
    lines = [line.strip() for line in text[-20_000:].splitlines() if re.search(r"\d", line)]
    sample = [re.sub(r'"[^"]*"', "0", line) for line in lines[-9:] if not line.startswith("#")]
    for delimiter in "\t;|,":
        if 2 * sum(delimiter in line for line in sample) > len(sample) - (len(sample) == 2):
            return delimiter
    if not sample or not all(" " in line for line in sample[-2:]):
        return ","
    if all(re.fullmatch(r"[+-]?\d{1,3} \d{3}", line) for line in sample):
        raise ValueError(f"{sample[0]!r} may be two numbers or one: separate columns with commas")
    is_spaced = all(" " in line and "." in line for line in sample)
    return " " if is_spaced or not all(map(_is_number, sample[-2:])) else ","


def _rows(text: str, delimiter: str) -> list[Row]:
    """The rows that hold anything, without their trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not _COMMENT.match(cells[0]):
            rows.append((reader.line_num, cells))
    return rows


def _normalised(cell: str) -> str:
    return _SPACED.sub("", cell.lower().replace("−", "-"))


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(_normalised(cell)) for pattern in (_NUMBER, _NAN, _INFINITY))


def _without_heading(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """(the last row above the numbers, the rest). A first row with one bad cell is no heading."""
    for position, (_, cells) in enumerate(rows):
        if len(cells) == len(rows[-1][1]) > 1:
            if all(map(_is_number, cells)):
                break
            if not any(map(_is_number, cells)):  # a header, so what is above it is a title
                rows = rows[position:]
                break
    header: list[str] = []
    for position, (_, cells) in enumerate(rows):
        numbers = [_is_number(cell) for cell in cells if cell]
        # pandas heads unnamed columns with their numbers, after an empty cell.
        is_numbered = not position and cells == ["", *map(str, range(len(cells) - 1))]
        is_title = not all(numbers) and len(cells) != len(rows[-1][1])
        if any(numbers) and not is_title and not is_numbered:
            return header, rows[position:]
        header = cells
    raise ValueError("holds no numbers")


def _may_be_decimal_commas(body: list[Row]) -> bool:
    texts = [",".join(cells).lower() for _, cells in body]
    return any(len(cells) == 2 for _, cells in body) and all(
        re.fullmatch(r"[+−-]?\d+,\d+(e[+-]?\d+)?", text) or ("." not in text and len(cells) == 1)
        for text, (_, cells) in zip(texts, body, strict=True)
    )


def _decimal_mark(body: list[Row]) -> str:
    """The mark that most cells show for sure. 1,234 and 1.234 alone show nothing."""
    sure, seen = Counter[str](), Counter[str]()
    for text in (_normalised(cell) for _, cells in body for cell in cells):
        if marks := re.findall("[.,]", text):
            last, other = marks[-1], ".,"[marks[-1] == "."]
            is_unsure = len(marks) == 1 and re.fullmatch(_GROUPED.format(last, other), text)
            (seen if is_unsure else sure)[other if marks.count(last) > 1 else last] += 1
    return next((votes.most_common(1)[0][0] for votes in (sure, seen) if votes), ".")


def _number(cell: str, mark: str, line: int, column: int) -> float:
    text, other = _normalised(cell), ".,"[mark == "."]
    if _NAN.fullmatch(text):
        return np.nan
    if infinity := _INFINITY.fullmatch(text):
        return float(f"{infinity[1]}inf")
    if other in text and re.fullmatch(_GROUPED.format(other, mark), text):
        text = text.replace(other, "")
    if _NUMBER.fullmatch(text) and other not in text and text.count(mark) < 2:
        return float(text.replace(",", ".").replace("d", "e"))
    hint = f" with the file's decimal mark, {mark!r}" if _NUMBER.fullmatch(text) else ""
    raise ValueError(f"row {line}, column {column}: {cell[:40]!r} is not a number{hint}")
