"""Regenerate the docs' tables and plots from the registry and results: `python -m tools.docs`."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from devtools import tape_samples
from devtools.markdown import table, with_section
from devtools.results import (
    error_tables,
    fusion_tables,
    instruction_tables,
    row_tables,
    speed_tables,
    summary,
)
from devtools.results.records import RESULTS, machine_of, read
from numbact.autograd.operations import plain_results
from numbact.cli.listings import call_of
from numbact.core.definition import CATALOGUE

ROOT = Path(__file__).parents[1]


def functions() -> str:
    header = ["Call", "Value", "Slope at a kink", "Parameters must be", "Unlike PyTorch"]
    lines = [
        [
            f"`{call_of(activation)}`",
            activation.formula,
            activation.slope_at_kinks,
            "; ".join(f"`{each.name}`: {each.rule.allowed}" for each in activation.parameters),
            activation.unlike_torch,
        ]
        for _, activation in sorted(CATALOGUE.items())
    ]
    return table(header, lines)


def tape_operations() -> str:
    def listed(names: Iterable[str]) -> str:
        short = (re.sub(r"^(np\.linalg|np\.lib\.stride_tricks|np|special)\.", "", n) for n in names)
        return ", ".join(f"`{name}`" for name in sorted({*short}))

    lines = [
        [kind, listed(name for sample in samples for name in tape_samples.names(sample))]
        for kind, samples in tape_samples.SAMPLES.items()
    ]
    plain = [*(each.__name__ for each in plain_results.FUNCTIONS), "shape", "size", "astype(int)"]
    return table(
        ["Kind", "Functions"], [*lines, ["Plain results, without a gradient", listed(plain)]]
    )


def headline() -> str:
    def line(title: str, figure: Callable[[Path], str], name: str) -> list[str]:
        machine = machine_of(RESULTS / name).removeprefix("Measured on ").partition(", Linux")[0]
        return [title, figure(RESULTS / name), machine]

    peers = "against the fastest of PyTorch, jitted JAX and ONNX Runtime"
    lines = [
        line(f"13 common activations at four sizes, {peers}", speed_tables.headline, "speed.csv"),
        line("Softmax, cross-entropy and the norms, likewise", row_tables.headline, "rows.csv"),
        line("Seven fused expressions", fusion_tables.headline, "fusion.csv"),
    ]
    return table(["Work", "Times as fast", "Measured on"], lines)


def pages() -> dict[Path, str]:
    """What each page with generated sections should hold."""
    speed, accuracy = RESULTS / "speed.csv", RESULTS / "accuracy.csv"
    counts = {"counts": RESULTS / "instructions.csv", "long rows": RESULTS / "long_rows.csv"}
    sections = {
        "README": {"speed": headline()},
        "functions": {"generated": functions()},
        "tape": {"generated": tape_operations()},
        "cuda": {
            name: f"{instruction_tables.render(read(path))}\n\n{machine_of(path)}"
            for name, path in counts.items()
        },
        "gradcheck": {"checkers": summary.checkers(RESULTS / "checkers.csv")},
        "performance": {
            "speed": speed_tables.summary(speed),
            "losses": speed_tables.losses(speed),
            "rows": row_tables.means(RESULTS / "rows.csv"),
            "fusion": fusion_tables.means(RESULTS / "fusion.csv"),
        },
        "performance-tables": {
            "speed": speed_tables.details(speed),
            "rows": row_tables.cells(RESULTS / "rows.csv"),
            "calls": summary.calls(RESULTS / "calls.csv"),
            "fusion": fusion_tables.cells(RESULTS / "fusion.csv"),
            "fusion costs": fusion_tables.costs(RESULTS / "fusion_costs.csv"),
            "tape": summary.tape(RESULTS / "tape.csv"),
            "training": summary.training(RESULTS / "training.csv"),
        },
        "accuracy": {
            "maxima": error_tables.maxima(accuracy),
            "rivals": error_tables.rivals(accuracy),
        },
    }
    texts = {}
    for page, own in sections.items():
        path = (ROOT if page == "README" else ROOT / "docs") / f"{page}.md"
        texts[path] = path.read_text(encoding="utf-8")
        for name, content in own.items():
            texts[path] = with_section(texts[path], name, content)
    return texts


if __name__ == "__main__":
    from tools import plots

    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
    plots.speed(RESULTS / "speed.csv", ROOT / "docs" / "performance.png")
    plots.accuracy(RESULTS / "accuracy.csv", ROOT / "docs" / "accuracy.png")
