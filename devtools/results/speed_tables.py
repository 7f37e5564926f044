"""Markdown tables from the timings of `bench/speed.py`. Each figure is how many times faster."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from devtools.markdown import table
from devtools.results import records
from devtools.results.records import PEERS, Row, distinct, where

COMMON = (
    *("relu", "leaky_relu", "hardsigmoid", "hardswish", "softshrink", "sigmoid", "tanh"),
    *("softplus", "elu", "gelu", "gelu_tanh", "silu", "mish"),
)
# No peer's library has these, so each peer composes them of several operations.
COMPOSED = (
    *("squared_relu", "softcap", "log_softplus", "softplus_inverse"),
    *("swiglu", "reglu", "geglu", "geglu_tanh", "geglu_sigmoid"),
)


def speedup(row: Row) -> float:
    """In the first race. Means of second races would flatter, as only losers get one."""
    return records.ratio(row, *PEERS)


def _last_race(row: Row) -> str:
    return "again_" if row["again_numbact_us"] else ""


def _settled(row: Row) -> float:
    return records.ratio(row, *PEERS, race=_last_race(row))


def _mean(rows: Iterable[Row], measure: Callable[[Row], float] = speedup) -> str:
    ratios = [*map(measure, rows)]
    return f"{geometric_mean(ratios):.2f}" if ratios else ""


def groups(path: Path) -> dict[str, list[Row]]:
    """Without the cells that have no peers."""
    found: dict[str, list[Row]] = {"common": [], "other native": [], "composed": []}
    for row in (row for row in records.read(path) if row["torch_us"]):
        name = row["function"]
        found[
            "common" if name in COMMON else "composed" if name in COMPOSED else "other native"
        ] += [row]
    titles = {
        name: f"{len(distinct(rows, 'function'))} {name} functions" for name, rows in found.items()
    }
    return {titles[name]: rows for name, rows in found.items() if rows}


def _by_peer(rows: list[Row]) -> str:
    rivals, lines = {**PEERS, "numpy": "NumPy/SciPy"}, []
    for dtype in distinct(rows, "dtype"):
        own = where(rows, dtype=dtype)
        means = [
            _mean((row for row in own if row[f"{name}_us"]), partial(_against, name))
            for name in rivals
        ]
        lost = (sum(_settled(row) < bar for row in own) for bar in (1, 0.9))
        lines.append([dtype, f"**{_mean(own)}**", *means, str(len(own)), *map(str, lost)])
    return table(
        ["dtype", "Fastest peer", *rivals.values(), "Cells", "Under 1", "Under 0.9"], lines
    )


def _against(name: str, row: Row) -> float:
    return records.ratio(row, name)


def _by(rows: list[Row], *columns: str) -> str:
    dtypes = distinct(rows, "dtype")
    lines = []
    for key in dict.fromkeys(tuple(row[column] for column in columns) for row in rows):
        group = where(rows, **dict(zip(columns, key, strict=True)))
        cells = [where(group, dtype=dtype) for dtype in dtypes]
        lines.append([*key, *(f"{_mean(own)} ({min(map(_settled, own)):.2f})" for own in cells)])
    return table([*(column.capitalize() for column in columns), *dtypes], lines)


def summary(path: Path) -> str:
    parts = (f"{title}:\n\n{_by_peer(rows)}" for title, rows in groups(path).items())
    return "\n\n".join([records.machine_of(path), *parts])


def details(path: Path) -> str:
    return "\n\n".join(
        f"### {title}\n\n{_by(rows, 'size', 'passes')}\n\n{_by(rows, 'function')}"
        for title, rows in groups(path).items()
    )


def headline(path: Path) -> str:
    rows = next(iter(groups(path).values()))
    means = (f"{float(_mean(where(rows, dtype=d))):.1f}× in {d}" for d in distinct(rows, "dtype"))
    return ", ".join(means)


def losses(path: Path) -> str:
    """Every cell that is under 0.9 in its second race, the worst first."""
    rows = [row for own in groups(path).values() for row in own if _settled(row) < 0.9]
    columns = "function", "dtype", "size", "passes"

    def winner(row: Row) -> str:
        times = {title: row[f"{_last_race(row)}{name}_us"] for name, title in PEERS.items()}
        return min((title for title in times if times[title]), key=lambda each: float(times[each]))

    lines = [
        [*(row[column] for column in columns), f"{_settled(row):.2f}", winner(row)]
        for row in sorted(rows, key=_settled)
    ]
    return table(["Function", "dtype", "Size", "Passes", "Times faster", "Than"], lines)
