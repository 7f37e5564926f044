"""Markdown tables from the timings on disk.

For those of `bench/speed.py`: `python -m devtools.results.summary FILE`.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean

from devtools.markdown import table
from devtools.results import records
from devtools.results.cells import KINDS
from devtools.results.records import Row, distinct, where
from numbact.core.definition import of_kind

PEERS = {"torch": "PyTorch", "jax": "JAX", "onnxruntime": "ONNX Runtime"}


def _ratio(row: Row, *rivals: str, race: str = "") -> float:
    return min(float(row[f"{race}{name}_us"]) for name in rivals) / float(row[f"{race}numbact_us"])


def speedup(row: Row) -> float:
    """In the first race. Means of second races would flatter, as only losers get one."""
    return _ratio(row, "torch", "jax")


def _settled(row: Row) -> float:
    return _ratio(row, "torch", "jax", race="again_" if row["again_numbact_us"] else "")


def _mean(rows: Iterable[Row], measure: Callable[[Row], float] = speedup) -> str:
    return f"{geometric_mean(map(measure, rows)):.2f}"


def raced(rows: Iterable[Row], title: str) -> list[Row]:
    """The cells of one kind of function, without those that have no peers."""
    return [row for row in rows if row["torch_us"] and row["function"] in of_kind(KINDS[title])]


def _overall(rows: list[Row]) -> str:
    rivals = {"PyTorch": "torch", "JAX": "jax", "NumPy/SciPy": "numpy", "Copy": "copy"}
    passes, lines = distinct(rows, "passes"), []
    for dtype in distinct(rows, "dtype"):
        own = where(rows, dtype=dtype)
        means = [_mean(where(own, passes=each)) for each in passes]
        means += [_mean(own, lambda row, name=name: _ratio(row, name)) for name in rivals.values()]
        lost = sum(_settled(row) < 1 for row in own)
        lines.append([dtype, f"**{_mean(own)}**", *means, f"{lost} of {len(own)}"])
    names = [*map(str.capitalize, passes), *rivals]
    return table(["dtype", "Faster of PyTorch and JAX", *names, "Cells lost"], lines)


def _by(rows: list[Row], *columns: str) -> str:
    dtypes = distinct(rows, "dtype")
    lines = []
    for key in dict.fromkeys(tuple(row[column] for column in columns) for row in rows):
        group = where(rows, **dict(zip(columns, key, strict=True)))
        cells = [where(group, dtype=dtype) for dtype in dtypes]
        lines.append([*key, *(f"{_mean(own)} ({min(map(_settled, own)):.2f})" for own in cells)])
    return table([*(column.capitalize() for column in columns), *dtypes], lines)


def render(path: Path) -> str:
    """How many times faster numbact is, as geometric means."""
    parts = [records.machine_of(path)]
    caption = "Against the faster of PyTorch and JAX, with the worst cell in brackets:"
    for title in KINDS:
        if rows := raced(records.read(path), title):
            count = len(distinct(rows, "function"))
            tables = _by(rows, "size", "passes"), _by(rows, "function")
            parts += [f"### {count} {title} functions", _overall(rows), caption, *tables]
    return "\n\n".join(parts)


def losses(path: Path) -> str:
    """Every cell that numbact lost twice, the worst first."""
    rows = [row for title in KINDS for row in raced(records.read(path), title)]
    columns = "function", "dtype", "size", "passes"
    lines = [
        [*(row[column] for column in columns), f"{_settled(row):.2f}"]
        for row in sorted(rows, key=_settled)
        if _settled(row) < 1
    ]
    return table(["Function", "dtype", "Size", "Passes", "Times faster"], lines)


def calls(path: Path) -> str:
    rivals = {
        "layouts": "PyTorch",
        "small calls": "relu",
        "in place": "Out of place",
        "bandwidth": "PyTorch's copy",
        "awkward inputs": "Ordinary inputs",
        "start-up": "import torch",
    }
    parts = [records.machine_of(path)]
    for group, rival in rivals.items():
        lines = [
            [row["case"], *_times(row, "numbact", "rival"), f"{_ratio(row, 'rival'):.2f}"]
            for row in where(records.read(path), group=group)
        ]
        header = [group.capitalize(), "numbact, µs", f"{rival}, µs", "Times faster"]
        parts.append(table(header, lines))
    return "\n\n".join(parts)


def training(path: Path) -> str:
    header = ["Layers", "Batch", "numbact, µs", "HIPS autograd, µs", "PyTorch, µs"]
    lines = [
        [row["layers"], row["batch"], *_times(row, "numbact", "autograd", "torch")]
        for row in records.read(path)
    ]
    return f"{records.machine_of(path)}\n\n{table(header, lines)}"


def tape(path: Path) -> str:
    rivals = {"PyTorch": "torch", "HIPS autograd": "autograd", "Kernels called by hand": "by_hand"}
    lines = [
        [row["case"], *_times(row, "numbact")]
        + [f"{_ratio(row, name):.2f}" if row[f"{name}_us"] else "" for name in rivals.values()]
        for row in records.read(path)
    ]
    return f"{records.machine_of(path)}\n\n{table(['Case', 'numbact, µs', *rivals], lines)}"


def checkers(path: Path) -> str:
    def cell(row: Row) -> str:
        rejected = int(row["wrong"]) - int(row["wrong_accepted"])
        return f"{row['right_accepted']}/{row['right']}, {rejected}/{row['wrong']}"

    rows = records.read(path)
    lines = [[name, *map(cell, where(rows, checker=name))] for name in distinct(rows, "checker")]
    return f"{table(['Checker', *distinct(rows, 'dtype')], lines)}\n\n{records.machine_of(path)}"


def _times(row: Row, *names: str) -> list[str]:
    times = (float(row[f"{name}_us"]) for name in names)
    return [f"{time:,.{2 if time < 10 else 0}f}" for time in times]


if __name__ == "__main__":
    print(render(Path(sys.argv[1])))
