"""The machine instructions that a function's usual kernel takes for each element, on an H100."""

import inspect

import numpy as np

import numbact
from devtools.cuda import device_code
from devtools.results import records
from numbact.core.definition import CATALOGUE, RowFunction
from numbact.core.dtypes import FORMATS
from numbact.cuda import row_kernels
from numbact.cuda.access import VECTOR_BYTES
from numbact.cuda.launches import Launch

SHAPE = 8, 1024


def main_launch(label: str, dtype: str, is_backward: bool, is_strided: bool = False) -> Launch:
    """That of a usual call which goes over x, and is not a sum of another's results."""
    definition = CATALOGUE[label]
    x = np.ones((*SHAPE, 1 + is_strided), FORMATS[dtype].dtype)[..., 0]
    function, arguments = getattr(numbact, definition.name), [x] * definition.inputs
    keywords = definition.example_arguments(x)
    keywords |= dict.fromkeys(getattr(definition, "learned", ()), x[0])
    if "reduction" in inspect.signature(function).parameters:
        keywords["reduction"] = "none"
    if is_backward:
        arguments.insert(0, function(*arguments, **keywords))
        function = getattr(numbact, f"{definition.name}_backward")
    return next(
        launch
        for launch in device_code.launches_of_call(function, *arguments, **keywords)
        if any(v.ndim == 2 < v.shape[1] for v in launch.views)
    )


def measured(cell: tuple[str, str, bool]) -> records.Row:
    label, dtype, is_backward = cell
    launch = main_launch(*cell)
    binary = device_code.assembled(device_code.ptx_of(launch.spec))
    instructions = device_code.vector_instructions(device_code.disassembled(binary.cubin))
    elements = VECTOR_BYTES // FORMATS[dtype].dtype.itemsize
    if isinstance(CATALOGUE[label], RowFunction):
        sizes = dict(zip(row_kernels.SIZES, launch.words, strict=False))
        elements = sizes["length"] >> sizes["high"]
    return {
        "function": label,
        "dtype": dtype,
        "pass": "backward" if is_backward else "forward",
        "instructions": str(round(len(instructions) / elements)),
        "registers": str(binary.registers),
        "spilled_bytes": str(binary.spilled_bytes),
    }
