"""Markdown tables from the timings of `bench/rows.py`."""

from pathlib import Path
from statistics import geometric_mean

from devtools.markdown import table
from devtools.results import records
from devtools.results.records import Row, distinct, where

PASSES = "forward", "both by hand", "both by autograd"


def ratio(row: Row) -> float:
    return records.ratio(row, *records.PEERS)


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


def means(path: Path) -> str:
    return f"{records.machine_of(path)}\n\n{_means(records.read(path))}"


def cells(path: Path) -> str:
    return _cells(records.read(path))


def headline(path: Path) -> str:
    names = "softmax", "log_softmax", "cross_entropy", "layer_norm", "rms_norm"
    rows = (row for row in records.read(path) if row["function"] in names)
    return f"{geometric_mean(map(ratio, rows)):.1f}×"
