"""Markdown tables from the timings of `bench/rows.py`."""

from pathlib import Path
from statistics import geometric_mean

from devtools.markdown import table
from devtools.results import records
from devtools.results.records import Row, distinct, where

PASSES = "forward", "both by hand", "both by autograd"


def ratio(row: Row) -> float:
    return min(float(row["torch_us"]), float(row["jax_us"])) / float(row["numbact_us"])


def _means(rows: list[Row]) -> str:
    groups = {"**All**": rows}
    for column in ("function", "dtype"):
        groups |= {each: where(rows, **{column: each}) for each in distinct(rows, column)}
    lines = [
        [
            name,
            *(
                f"{geometric_mean(map(ratio, part)):.2f}"
                for part in (own, *(where(own, passes=p) for p in PASSES))
            ),
        ]
        for name, own in groups.items()
    ]
    return table(["Geometric mean", "All", *map(str.capitalize, PASSES)], lines)


def _cells(rows: list[Row]) -> str:
    def shown(own: list[Row]) -> str:
        return " / ".join(f"**{r:.2f}**" if r < 1 else f"{r:.2f}" for r in map(ratio, own))

    lines = [
        [
            f"{name}, {size}",
            *(shown(where(rows, function=name, size=size, passes=p)) for p in PASSES),
        ]
        for name in distinct(rows, "function")
        for size in distinct(where(rows, function=name), "size")
    ]
    return table([f"In {' / '.join(distinct(rows, 'dtype'))}", *map(str.capitalize, PASSES)], lines)


def render(path: Path) -> str:
    rows = records.read(path)
    return "\n\n".join([records.machine_of(path), _means(rows), _cells(rows)])
