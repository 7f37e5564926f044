"""The machine instructions that a function's usual kernel takes for each element, on an H100."""

import inspect

import numpy as np

import numbact
from devtools.cuda import device_code
from devtools.results import records
from numbact.core.definition import CATALOGUE, RowFunction
from numbact.core.dtypes import FORMATS, Array
from numbact.cuda import row_kernels
from numbact.cuda.access import VECTOR_BYTES
from numbact.cuda.launches import Launch

Cell = tuple[str, str, bool]  # a label, a dtype's name, and whether it is the backward

SHAPE = 8, 1024
# So many long rows fill a GPU. Their memory is never touched.
_LONG_ROWS = 2048


def _launches(label: str, x: Array, is_backward: bool) -> list[Launch]:
    """Those of a usual call which go over x, and are not a sum of another's results."""
    definition = CATALOGUE[label]
    function, arguments = getattr(numbact, definition.name), [x] * definition.inputs
    keywords = definition.example_arguments(x)
    keywords |= dict.fromkeys(getattr(definition, "learned", ()), x[0])
    if "reduction" in inspect.signature(function).parameters:
        keywords["reduction"] = "none"
    if is_backward:
        first_rows = {k: v[:1] if k == "target" else v for k, v in keywords.items()}
        y = function(*(each[:1] for each in arguments), **first_rows)
        arguments.insert(0, np.empty((len(x), *y.shape[1:]), y.dtype))
        function = getattr(numbact, f"{definition.name}_backward")
    launches = device_code.launches_of_call(function, *arguments, **keywords)
    return [each for each in launches if any(v.slot == is_backward for v in each.views)]


def main_launch(label: str, dtype: str, is_backward: bool, is_strided: bool = False) -> Launch:
    x = np.ones((*SHAPE, 1 + is_strided), FORMATS[dtype].dtype)[..., 0]
    return _launches(label, x, is_backward)[0]


def _record(cell: Cell, instructions: float, binaries: list[device_code.Binary]) -> records.Row:
    label, dtype, is_backward = cell
    return {
        "function": label,
        "dtype": dtype,
        "pass": "backward" if is_backward else "forward",
        "instructions": str(round(instructions)),
        "registers": str(max(binary.registers for binary in binaries)),
        "spilled_bytes": str(max(binary.spilled_bytes for binary in binaries)),
    }


def measured_on_long_rows(length: int, cell: Cell) -> records.Row:
    """All launches together. Every thread is charged with every tile, even one that it skips."""
    label, dtype, is_backward = cell
    x = np.empty((_LONG_ROWS, length), FORMATS[dtype].dtype)
    total, binaries = 0.0, []
    for launch in _launches(label, x, is_backward):
        binaries.append(device_code.assembled(device_code.ptx_of(launch.spec)))
        sass = device_code.disassembled(binaries[-1].cubin)
        looped = device_code.streaming_instructions(sass)
        lanes = VECTOR_BYTES // x.itemsize if any("LDG.E.128" in each for each in looped) else 1
        sizes = dict(zip(row_kernels.SIZES, launch.words, strict=False))
        threads_a_row = launch.threads / sizes["parts"]
        others = len(device_code.vector_instructions(sass)) - len(looped)
        total += len(looped) / lanes + others * threads_a_row / length
    return {**_record(cell, total, binaries), "length": str(length)}


def measured(cell: Cell) -> records.Row:
    label, dtype, _ = cell
    launch = main_launch(*cell)
    binary = device_code.assembled(device_code.ptx_of(launch.spec))
    instructions = device_code.vector_instructions(device_code.disassembled(binary.cubin))
    elements = VECTOR_BYTES // FORMATS[dtype].dtype.itemsize
    if isinstance(CATALOGUE[label], RowFunction):
        sizes = dict(zip(row_kernels.SIZES, launch.words, strict=False))
        elements = sizes["length"] >> sizes["high"]
    return _record(cell, len(instructions) / elements, [binary])
