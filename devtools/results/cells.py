"""What the benchmarks share about a cell."""

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from numbact.core.definition import Activation, Binary, Composite, Definition, Gate, RowFunction
from numbact.core.dtypes import FORMATS

KINDS = {"elementwise": Activation, "two-input": Gate | Binary, "row or loss": Composite}
# (shape, axis): short rows, usual ones, vocabularies, one long row, and axes that are not the last.
ROW_SHAPES = [
    ((100_000, 10), 1),
    ((8192, 128), 1),
    ((1024, 1024), 1),
    ((1024, 4096), 1),
    ((64, 50_000), 1),
    ((10_000_000,), 0),
    ((1024, 1024), 0),
    ((32, 21, 4096), 1),
]


def add_selection(
    parser: argparse.ArgumentParser, labels: Collection[str], output: Path | None = None
) -> None:
    """The arguments `functions` and `dtype`, and `output` if it has a default."""

    # `choices` would refuse an empty list before Python 3.12.
    def label(text: str) -> str:
        if text not in labels:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(labels)}; got {text}")
        return text

    parser.add_argument("functions", nargs="*", type=label, help="default: all")
    parser.add_argument("--dtype", nargs="+", choices=list(FORMATS), default=list(FORMATS))
    if output:
        parser.add_argument("--output", type=Path, default=output, help="default: %(default)s")


def further_arguments(definition: Definition, axis: int) -> dict[str, Any]:
    """The keywords that follow the arrays in a call."""
    own = {"axis": axis} if isinstance(definition, RowFunction) else {}
    return definition.example_arguments() | own


def size_label(shape: Sequence[int], axis: int) -> str:
    return f"{'×'.join(map(str, shape))} axis {axis}"
