"""Time numbact beside PyTorch, jitted JAX, NumPy/SciPy and a plain copy. Needs the bench extra."""

import argparse
import csv
import platform
import re
import sys
import warnings
from importlib.metadata import version
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numbact
from bench import summary
from bench.cells import size_label
from bench.timing import race
from numbact.definition import CATALOGUE, RowFunction
from numbact.dtypes import FORMATS

NAMES = ("numbact", "torch", "jax", "numpy", "copy")
PACKAGES = ("numba", "numpy", "scipy", "torch", "jax")
PASSES = {"forward": False, "forward+backward": True}
# (shape, axis): short rows, usual ones, vocabularies, one long row, and axes that are not the last.
ROWS = [
    ((100_000, 10), 1),
    ((8192, 128), 1),
    ((1024, 1024), 1),
    ((1024, 4096), 1),
    ((64, 50_000), 1),
    ((10_000_000,), 0),
    ((1024, 1024), 0),
    ((32, 21, 4096), 1),
]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1; got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    dtypes = list(FORMATS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", help=f"default: all of {', '.join(CATALOGUE)}")
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--log2-size", nargs="+", type=positive, default=[10, 16, 20, 24])
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--output", type=Path, default=Path("speed.csv"))
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.functions if name not in CATALOGUE]:
        parser.error(f"unknown function {', '.join(unknown)}; choose from {', '.join(CATALOGUE)}")
    return arguments


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = [name for name in ("avx512f", "avx2", "asimd") if f" {name} " in text][:1]
    processor = model[1] if model else platform.processor()
    threads = f"{numbact.get_num_threads()} threads"
    return ", ".join([processor, *vectors, threads, f"{platform.system()} {platform.machine()}"])


def main() -> None:
    arguments = parse_arguments()
    warnings.simplefilter("ignore", RuntimeWarning)  # the one-liners overflow in float16
    try:
        from rich.console import Console
        from rich.progress import track

        from bench.contestants import contestants
    except ModuleNotFoundError as error:
        sys.exit(f"{error.name} is missing: install the peers with pip install '.[bench]'")

    versions = [f"numbact {numbact.__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in PACKAGES]
    machine = [hardware(), ", ".join(versions)]
    console = Console(stderr=True)
    chosen = [CATALOGUE[label] for label in arguments.functions or CATALOGUE]
    rows = [each for each in chosen if isinstance(each, RowFunction)]
    others = [each for each in chosen if each not in rows]
    grid = [(str(2**power), (2**power,), 0, others) for power in arguments.log2_size]
    grid += [(size_label(s, axis), s, axis, rows) for s, axis in ROWS]
    with arguments.output.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        times = [f"{name}_us" for name in NAMES]
        writer.writerow(["function", "dtype", "size", "passes", *times, "hardware", "versions"])
        for dtype, (size, shape, axis, functions) in product(arguments.dtype, grid):
            cells = list(product(functions, PASSES))
            # Without auto_refresh, no drawing thread runs while the clock does.
            steps = track(cells, f"{dtype:9}{size:22}", auto_refresh=False, console=console)
            for function, passes in steps if cells else ():
                field = contestants(function, dtype, shape, axis, PASSES[passes])
                seconds = race(field, arguments.rounds)
                times = [f"{seconds[name] * 1e6:.3f}" if name in seconds else "" for name in NAMES]
                writer.writerow([function.label, dtype, size, passes, *times, *machine])
                file.flush()
    print(summary.render(summary.read(arguments.output)))


if __name__ == "__main__":
    main()
