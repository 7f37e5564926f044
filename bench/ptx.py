"""The CUDA kernels' code for an H100, with no GPU. Needs the test extra."""

import argparse
import inspect
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

import numbact
from devtools.cuda import device_code
from devtools.results import instruction_tables, records
from numbact.core.definition import CATALOGUE, RowFunction
from numbact.core.dtypes import FORMATS
from numbact.cuda import row_kernels, toolkit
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=CATALOGUE, metavar="NAME")
    parser.add_argument("dtype", nargs="?", choices=FORMATS, default="float32")
    parser.add_argument("--backward", action="store_true")
    parser.add_argument("--strided", action="store_true", help="the kernel for any layout")
    parser.add_argument(
        "--summary",
        action="store_true",
        help="instructions an element (forward / backward), registers and spills, of NAME or all",
    )
    parser.add_argument("--output", type=Path, help="a CSV file for the summary")
    arguments = parser.parse_args()
    if not arguments.name and not arguments.summary:
        parser.error("give a NAME, or --summary")
    try:
        toolkit.compiler()
    except toolkit.CudaUnavailableError as error:
        sys.exit(str(error))
    if not arguments.summary:
        launch = main_launch(arguments.name, arguments.dtype, arguments.backward, arguments.strided)
        print(device_code.ptx_of(launch.spec))
        return
    labels = [arguments.name] if arguments.name else sorted(CATALOGUE)
    with ProcessPoolExecutor() as executor:
        rows = list(executor.map(measured, product(labels, FORMATS, (False, True))))
    if arguments.output:
        records.write(
            arguments.output, rows, ["numba-cuda", "nvidia-nvvm"], "sm_90 code, without a GPU"
        )
    print(instruction_tables.render(rows))


if __name__ == "__main__":
    main()
