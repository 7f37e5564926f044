"""Markdown tables from the results of the smaller benchmarks."""

from pathlib import Path

from devtools.markdown import table
from devtools.results import records
from devtools.results.records import Row, distinct, ratio, where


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
            [row["case"], *_times(row, "numbact", "rival"), f"{ratio(row, 'rival'):.2f}"]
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
        + [f"{ratio(row, name):.2f}" if row[f"{name}_us"] else "" for name in rivals.values()]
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
