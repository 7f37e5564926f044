"""The CUDA kernels' code for an H100, with no GPU. Needs the test extra."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from devtools.cuda import device_code
from devtools.markdown import table
from numbact.core.definition import REGISTRY
from numbact.core.dtypes import FORMATS
from numbact.cuda import toolkit
from numbact.cuda.access import VECTOR_BYTES

# Instructions that an H100 can hide behind reading and writing one element, by its bytes.
BUDGETS = {2: 39, 4: 75}


def ptx(label: str, dtype: str, is_backward: bool, is_strided: bool = False) -> str:
    fmt = FORMATS[dtype]
    kernels = device_code.map_kernels(REGISTRY[label], fmt if is_backward else None, fmt)
    return device_code.ptx_of(kernels.strided if is_strided else kernels.dense)


def cell(label: str, dtype: str, is_backward: bool) -> tuple[str, int, int]:
    """(instructions an element, in bold if over the budget; registers; spilled bytes)."""
    binary, size = (
        device_code.assembled(ptx(label, dtype, is_backward)),
        FORMATS[dtype].dtype.itemsize,
    )
    instructions = device_code.vector_instructions(device_code.disassembled(binary.cubin))
    count = round(len(instructions) * size / VECTOR_BYTES)
    text = f"**{count}**" if count > BUDGETS.get(size, count) else str(count)
    return text, binary.registers, binary.spilled_bytes


def row(label: str) -> list[str]:
    cells = [cell(label, dtype, is_backward) for dtype in FORMATS for is_backward in (False, True)]
    texts, registers, spills = zip(*cells, strict=True)
    pairs = [" / ".join(texts[start : start + 2]) for start in range(0, len(texts), 2)]
    return [label, *pairs, f"{min(registers)} to {max(registers)}", str(max(spills))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=REGISTRY, metavar="NAME")
    parser.add_argument("dtype", nargs="?", choices=FORMATS, default="float32")
    parser.add_argument("--backward", action="store_true")
    parser.add_argument("--strided", action="store_true", help="the kernel for any layout")
    parser.add_argument(
        "--summary",
        action="store_true",
        help="instructions an element (forward / backward), registers and spills, of NAME or all",
    )
    arguments = parser.parse_args()
    if not arguments.name and not arguments.summary:
        parser.error("give a NAME, or --summary")
    try:
        toolkit.compiler()
    except toolkit.CudaUnavailableError as error:
        sys.exit(str(error))
    if not arguments.summary:
        print(ptx(arguments.name, arguments.dtype, arguments.backward, arguments.strided))
        return
    with ProcessPoolExecutor() as executor:
        rows = executor.map(row, [arguments.name] if arguments.name else sorted(REGISTRY))
        print(table(["Function", *FORMATS, "Registers", "Spilled bytes"], rows))


if __name__ == "__main__":
    main()
