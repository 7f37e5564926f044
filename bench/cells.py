"""What the CPU's and the GPU's benchmarks share about a cell."""

from collections.abc import Sequence
from typing import Any

from numbact.definition import Definition, RowFunction


def further_arguments(definition: Definition, axis: int) -> list[Any]:
    """What follows the arrays in a call."""
    examples = [each.example for each in definition.parameters if each.example is not None]
    return [*examples, *definition.options.values(), *[axis] * isinstance(definition, RowFunction)]


def size_label(shape: Sequence[int], axis: int) -> str:
    return f"{'×'.join(map(str, shape))} axis {axis}"
