"""Markdown tables from the CSV that `bench/accuracy.py` writes."""

import math
from pathlib import Path

import numpy as np

from devtools.markdown import table
from devtools.results import records
from devtools.results.records import Row, distinct, where


def _rounded_up(row: Row) -> str:
    """A published maximum must not be below the true one."""
    error = float(row["ulp"])
    if error >= 1000:
        return f"{error:.0e}".replace("e+0", "e").replace("e+", "e")
    digits = 0 if error >= 100 else 3 if row["dtype"].endswith("16") else 2
    return f"{math.ceil(round(error * 10**digits, 6)) / 10**digits:.{digits}f}"


def _shortest(x: str) -> str:
    """The fewest digits that name a float32, in a notation that is the same under every NumPy."""
    return repr(float(str(np.float32(x))))


def maxima(path: Path) -> str:
    rows = where(records.read(path), library="numbact")
    dtypes, lines = distinct(rows, "dtype"), []
    for label in sorted(distinct(rows, "function")):
        own = where(rows, function=label)
        cells = [" / ".join(map(_rounded_up, where(own, dtype=dtype))) for dtype in dtypes]
        inputs = [
            _shortest(row["x"]) if float(row["ulp"]) else "none"
            for row in where(own, dtype="float32")
        ]
        lines.append([label, *cells, " / ".join(inputs)])
    header = ["Function", *dtypes, "Worst float32 input"]
    return f"{records.machine_of(path)}\n\n{table(header, lines)}"


def rivals(path: Path) -> str:
    def cell(row: Row) -> str:
        share = int(row["beyond_bound"]) / int(row["inputs"])
        return f"**{_rounded_up(row)}** ({100 * share:.2g}%)" if share else _rounded_up(row)

    rows, lines = where(records.read(path), dtype="float32"), []
    for label in sorted(distinct(rows, "function")):
        own = [where(rows, function=label, library=each) for each in ("numbact", "torch", "jax")]
        if own[1] or own[2]:
            lines.append([label, *(" / ".join(map(cell, each)) for each in own)])
    return table(["Function", "numbact", "PyTorch", "JAX"], lines)
