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
        "--length", type=int, help="the summary of row functions on so long a row, in all launches"
    )
    parser.add_argument("--output", type=Path, help="a CSV file for the summary")
    arguments = parser.parse_args()
    if not arguments.name and not arguments.summary:
        parser.error("give a NAME, or --summary")
    known = CATALOGUE if arguments.length is None else of_kind(RowFunction)
    labels = [arguments.name] if arguments.name else sorted(known)
    if arguments.length is not None and not (
        arguments.summary and arguments.length > 0 and labels[0] in known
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
    count = partial(measured_on_long_rows, arguments.length) if arguments.length else measured
    with ProcessPoolExecutor() as executor:
        rows = list(executor.map(count, product(labels, FORMATS, (False, True))))
    if arguments.output:
        records.write(
            arguments.output, rows, ["numba-cuda", "nvidia-nvvm"], "sm_90 code, without a GPU"
        )
    print(instruction_tables.render(rows))


if __name__ == "__main__":
    main()
