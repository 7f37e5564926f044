"""Markdown tables from the timings of `bench/fusion.py`."""

from itertools import product
from pathlib import Path
from statistics import geometric_mean

from devtools.markdown import table
from devtools.results import records
from devtools.results.records import Row, distinct, where

PEERS = {"torch": "PyTorch", "jax": "JAX", "compiled": "torch.compile", "numexpr": "numexpr"}


def _ratio(row: Row, *peers: str) -> float | None:
    times = [float(row[f"{name}_us"]) for name in peers if row[f"{name}_us"]]
    return min(times) / float(row["numbact_us"]) if times else None


def _mean(rows: list[Row], *peers: str) -> str:
    ratios = [ratio for row in rows if (ratio := _ratio(row, *peers))]
    return f"{geometric_mean(ratios):.2f}" if ratios else ""


def _means(rows: list[Row]) -> str:
    groups = {"**All**": rows}
    for column in ("dtype", "size", "passes"):
        groups |= {each: where(rows, **{column: each}) for each in distinct(rows, column)}
    rivals = {"Faster of PyTorch and JAX": ("torch", "jax"), "Fastest of all": tuple(PEERS)}
    rivals |= {title: (name,) for name, title in PEERS.items()}
    lines = [[name, *(_mean(own, *p) for p in rivals.values())] for name, own in groups.items()]
    return table(["Cells", *rivals], lines)


def _cells(rows: list[Row]) -> str:
    def shown(own: list[Row]) -> str:
        ratios = (_ratio(row, *PEERS) or 0 for row in own)
        return " / ".join(f"**{each:.2f}**" if each < 1 else f"{each:.2f}" for each in ratios)

    columns = [*product(distinct(rows, "size"), distinct(rows, "passes"))]
    lines = [
        [name, *(shown(where(rows, expression=name, size=s, passes=p)) for s, p in columns)]
        for name in distinct(rows, "expression")
    ]
    title = f"Against the fastest, in {' / '.join(distinct(rows, 'dtype'))}"
    return table([title, *map(", ".join, columns)], lines)


def means(path: Path) -> str:
    return f"{records.machine_of(path)}\n\n{_means(records.read(path))}"


def cells(path: Path) -> str:
    return _cells(records.read(path))


def headline(path: Path) -> str:
    rows = records.read(path)
    two, every = (float(_mean(rows, *own)) for own in (("torch", "jax"), PEERS))
    return f"{two:.1f}× the faster of PyTorch and JAX; {every:.1f}× with `torch.compile` too"


def costs(path: Path) -> str:
    rows = records.read(path)
    cells = table([*rows[0]], [[*row.values()] for row in rows])
    return f"{records.machine_of(path)}\n\n{cells}"
