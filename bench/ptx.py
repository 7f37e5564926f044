"""The CUDA kernels' code for an H100, with no GPU. Needs the test extra."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))


from devtools.cuda import device_code
from devtools.cuda.counts import main_launch, measured, measured_on_long_rows
from devtools.results import instruction_tables, records
from numbact.core.definition import CATALOGUE, RowFunction, of_kind
from numbact.core.dtypes import FORMATS
from numbact.cuda import toolkit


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
    parser.add_argument(
        "--length",
        type=int,
        nargs="+",
        help="the summary of row functions on rows so long, in float32 and bfloat16",
    )
    parser.add_argument("--output", type=Path, help="a CSV file for the summary")
    arguments = parser.parse_args()
    if not arguments.name and not arguments.summary:
        parser.error("give a NAME, or --summary")
    known = CATALOGUE if arguments.length is None else of_kind(RowFunction)
    labels = [arguments.name] if arguments.name else sorted(known)
    if arguments.length is not None and not (
        arguments.summary and min(arguments.length) > 0 and labels[0] in known
    ):
        parser.error("--length must be positive, and is for the --summary of row functions")
    try:
        toolkit.compiler()
    except toolkit.CudaUnavailableError as error:
        sys.exit(str(error))
    if not arguments.summary:
        launch = main_launch(arguments.name, arguments.dtype, arguments.backward, arguments.strided)
        print(device_code.ptx_of(launch.spec))
        return
    counts = [partial(measured_on_long_rows, n) for n in arguments.length or ()] or [measured]
    dtypes = ("float32", "bfloat16") if arguments.length else FORMATS
    cells = [*product(labels, dtypes, (False, True))]
    with ProcessPoolExecutor() as executor:
        rows = [row for count in counts for row in executor.map(count, cells)]
    if arguments.output:
        records.write(
            arguments.output, rows, ["numba-cuda", "nvidia-nvvm"], "sm_90 code, without a GPU"
        )
    print(instruction_tables.render(rows))


if __name__ == "__main__":
    main()
