"""The docs' two plots."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from devtools.results import records, speed_tables
from devtools.results.records import distinct, where

# Okabe and Ito's colours, and a shape to each as well.
_STYLES = (("#0072B2", "o"), ("#D55E00", "s"), ("#009E73", "^"), ("#CC79A7", "D"))
_WORST_SHOWN = 2.0**24


def _dots(axes: Any, labels: list[str], series: dict[str, dict[str, float]]) -> None:
    """A line to each label, the first on top, with a dot on it for each series."""
    for number, (name, values) in enumerate(series.items()):
        (colour, marker), shift = _STYLES[number], 0.16 * (number - (len(series) - 1) / 2)
        places = [labels.index(label) + shift for label in values]
        axes.plot(list(values.values()), places, marker, color=colour, markersize=4.5, label=name)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)


def _save(figure: Figure, axes: Any, path: Path) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def speed(results: Path, path: Path) -> None:
    rows = [row for own in speed_tables.groups(results).values() for row in own]

    def mean(**wanted: str) -> float:
        return geometric_mean(map(speed_tables.speedup, where(rows, **wanted)))

    labels = sorted(distinct(rows, "function"), key=lambda label: -mean(function=label))
    series = {
        dtype: {label: mean(function=label, dtype=dtype) for label in labels}
        for dtype in distinct(rows, "dtype")
    }
    figure = Figure((8, 9.5), layout="constrained")
    _dots(axes := figure.subplots(), labels, series)
    axes.axvline(1, color="0.2", linewidth=1)
    axes.set_xscale("log")
    ticks = [1, 1.5, 2, 3, 4, 6, 8, 12]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("Times faster than the fastest peer (geometric mean of the cells)")
    _save(figure, axes, path)


def accuracy(results: Path, path: Path) -> None:
    rows = where(records.read(results), dtype="float32")
    labels = sorted(distinct(rows, "function"))
    figure = Figure((9, 8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, result in zip(panels, ("value", "slope"), strict=True):
        series = {
            name: {
                row["function"]: min(float(row["ulp"]), _WORST_SHOWN)
                for row in where(rows, library=library, result=result)
            }
            for library, name in (
                ("numbact", "numbact, all inputs"),
                ("torch", "PyTorch, a sample"),
                ("jax", "JAX, a sample"),
            )
        }
        _dots(axes, labels, series)
        axes.set_xscale("symlog", linthresh=1)
        ticks = {0: "0", 1: "1", 10: "10", 1e3: "10³", 1e5: "10⁵", _WORST_SHOWN: "≥ 2²⁴"}
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.minorticks_off()
        axes.set_xlim(-0.3, 4 * _WORST_SHOWN)
        axes.set_xlabel(f"Largest error of the float32 {result}, in ULP")
    _save(figure, panels[0], path)
