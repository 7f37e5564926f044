"""The table of what `bench/ptx.py` counts."""

from collections.abc import Sequence

from devtools.markdown import table
from devtools.results.records import Row, distinct, where

# Instructions that an H100 can hide behind reading and writing one element. A backward moves
# three arrays, and so has half as many again.
_BUDGETS = {"float32": 75, "bfloat16": 39, "float16": 39}


def _count(row: Row) -> str:
    budget = _BUDGETS.get(row["dtype"], float("inf")) * (1.5 if row["pass"] == "backward" else 1)
    return (
        f"**{row['instructions']}**" if int(row["instructions"]) > budget else row["instructions"]
    )


def _heading(row: Row) -> str:
    return f"{int(row['length']):,} {row['dtype']}" if "length" in row else row["dtype"]


def render(rows: Sequence[Row]) -> str:
    rows = [{**row, "heading": _heading(row)} for row in rows]
    headings, lines = distinct(rows, "heading"), []
    for label in distinct(rows, "function"):
        own = where(rows, function=label)
        counts = [" / ".join(map(_count, where(own, heading=each))) for each in headings]
        registers = [int(row["registers"]) for row in own]
        spills = max(int(row["spilled_bytes"]) for row in own)
        lines.append([label, *counts, f"{min(registers)} to {max(registers)}", str(spills)])
    return table(["Function", *headings, "Registers", "Spilled bytes"], lines)
