"""What the benchmarks share about a cell."""

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from numbact.core.definition import Activation, Definition, Gate, RowFunction
from numbact.core.dtypes import FORMATS

KINDS = {"elementwise": Activation, "gated": Gate, "row": RowFunction}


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


def further_arguments(definition: Definition, axis: int) -> list[Any]:
    """What follows the arrays in a call."""
    examples = [each.example for each in definition.parameters if each.example is not None]
    return [*examples, *definition.options.values(), *[axis] * isinstance(definition, RowFunction)]


def size_label(shape: Sequence[int], axis: int) -> str:
    return f"{'×'.join(map(str, shape))} axis {axis}"
