"""Markdown tables from the CSV that `bench/speed.py` writes: `python -m bench.summary FILE`."""

import csv
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean

from numbact.definition import Activation, Gate, RowFunction, of_kind
from tools.markdown import table

Row = dict[str, str]
_KINDS = {"elementwise": Activation, "gated": Gate, "row": RowFunction}


def read(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _distinct(rows: Iterable[Row], column: str) -> list[str]:
    return list(dict.fromkeys(row[column] for row in rows))


def _ratio(row: Row, *rivals: str) -> float:
    return min(float(row[f"{name}_us"]) for name in rivals) / float(row["numbact_us"])


def _speedup(row: Row) -> float:
    return _ratio(row, "torch", "jax")


def _mean(rows: Iterable[Row], measure: Callable[[Row], float] = _speedup) -> str:
    return f"{geometric_mean(map(measure, rows)):.2f}"


def _where(rows: Iterable[Row], **wanted: str) -> list[Row]:
    return [row for row in rows if all(row[column] == wanted[column] for column in wanted)]


def _overall(rows: list[Row]) -> str:
    rivals = {"PyTorch": "torch", "JAX": "jax", "NumPy/SciPy": "numpy", "Copy": "copy"}
    lines = []
    for dtype in _distinct(rows, "dtype"):
        own = _where(rows, dtype=dtype)
        means = [_mean(own, lambda row, name=name: _ratio(row, name)) for name in rivals.values()]
        lost = sum(_speedup(row) < 1 for row in own)
        lines.append([dtype, f"**{_mean(own)}**", *means, f"{lost} of {len(own)}"])
    return table(["dtype", "Faster of PyTorch and JAX", *rivals, "Cells lost"], lines)


def _by(rows: list[Row], *columns: str) -> str:
    dtypes = _distinct(rows, "dtype")
    lines = []
    for key in dict.fromkeys(tuple(row[column] for column in columns) for row in rows):
        group = _where(rows, **dict(zip(columns, key, strict=True)))
        cells = [_where(group, dtype=dtype) for dtype in dtypes]
        lines.append([*key, *(f"{_mean(own)} ({min(map(_speedup, own)):.2f})" for own in cells)])
    return table([*(column.capitalize() for column in columns), *dtypes], lines)


def render(rows: list[Row]) -> str:
    """How many times faster numbact is, as geometric means. Rows without peers are left out."""
    machine = f"Measured on {rows[0]['hardware']}, with {rows[0]['versions']}."
    parts = []
    caption = "Against the faster of PyTorch and JAX, with the worst cell in brackets:"
    for title, kind in _KINDS.items():
        if raced := [row for row in rows if row["torch_us"] and row["function"] in of_kind(kind)]:
            count = len(_distinct(raced, "function"))
            tables = _by(raced, "size", "passes"), _by(raced, "function")
            parts += [f"### {count} {title} functions", machine, _overall(raced), caption, *tables]
    return "\n\n".join(parts) or machine


if __name__ == "__main__":
    print(render(read(Path(sys.argv[1]))))
