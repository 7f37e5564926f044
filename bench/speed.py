"""Time numbact beside PyTorch, jitted JAX, ONNX Runtime and NumPy. Needs the bench extra."""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench.timing import race
from devtools.results import records, speed_tables
from devtools.results.cells import add_selection
from numbact.core.definition import CATALOGUE, Composite

# `bench/rows.py` has the rest.
LABELS = [label for label, each in CATALOGUE.items() if not isinstance(each, Composite)]
RACERS, YARDSTICKS = ("numbact", *records.PEERS), ("numpy",)
ROUNDS_AGAIN = 15
# Beyond this a one-liner takes seconds, and shows nothing new.
LARGEST_FOR_NUMPY = 2**20
PASSES = {"forward": False, "forward+backward": True}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1; got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection(parser, LABELS, Path("speed.csv"))
    parser.add_argument("--log2-size", nargs="+", type=positive, default=[10, 16, 20, 24])
    parser.add_argument("--rounds", type=positive, default=5)
    return parser.parse_args()


def measured(field: Mapping[str, Callable[[], Any]], rounds: int) -> records.Row:
    """Every time in µs. A cell that numbact loses is raced again, as one race is too noisy."""
    racers = {name: field[name] for name in RACERS if name in field}
    seconds = race(racers, rounds) | race({n: field[n] for n in YARDSTICKS if n in field}, 1)
    row = records.microseconds(seconds, (*RACERS, *YARDSTICKS))
    is_lost = any(seconds[name] < seconds["numbact"] for name in racers)
    again = race(racers, max(ROUNDS_AGAIN, rounds)) if is_lost else {}
    return row | {f"again_{n}": t for n, t in records.microseconds(again, RACERS).items()}


def results(arguments: argparse.Namespace, contestants: Any) -> Iterator[records.Row]:
    chosen = [CATALOGUE[label] for label in arguments.functions or LABELS]
    console = Console(stderr=True)
    for dtype, power in product(arguments.dtype, arguments.log2_size):
        cells, size = list(product(chosen, PASSES)), str(2**power)
        # Without auto_refresh, no drawing thread runs while the clock does.
        steps = track(cells, f"{dtype:9}{size:22}", auto_refresh=False, console=console)
        for function, passes in steps:
            field = contestants(function, dtype, (2**power,), PASSES[passes])
            if 2**power > LARGEST_FOR_NUMPY:
                field.pop("numpy", None)
            cell = {"function": function.label, "dtype": dtype, "size": size, "passes": passes}
            yield cell | measured(field, arguments.rounds)


def main() -> None:
    arguments = parse_arguments()
    warnings.simplefilter("ignore", RuntimeWarning)  # the one-liners overflow in float16
    try:
        from bench.contestants import contestants
    except ModuleNotFoundError as error:
        sys.exit(f"{error.name} is missing: install the peers with pip install '.[bench]'")
    records.write(arguments.output, results(arguments, contestants), ["scipy", *records.PEERS])
    print(
        speed_tables.summary(arguments.output), speed_tables.details(arguments.output), sep="\n\n"
    )


if __name__ == "__main__":
    main()
