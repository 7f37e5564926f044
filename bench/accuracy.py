"""Find the largest error of every elementwise value and slope. Needs the test extra.

All inputs are tried in float32 and the 16-bit types, and float64 is searched. An interrupted run
resumes from the journal beside its output. The exit status is 1 if a bound is exceeded.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby, product
from multiprocessing import get_context
from pathlib import Path

from rich.console import Console
from rich.progress import track

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numbact
from bench.errors.search import search_float64
from devtools.array_reference import FORMULAS
from devtools.errors import exhaustive
from devtools.errors.findings import Finding, Journal, Task, joined
from devtools.results import error_tables, records
from devtools.results.cells import add_selection
from numbact.core.definition import REGISTRY

RIVALS = ("torch", "jax")


def tasks_for(labels: list[str], dtypes: list[str], rivals: list[str]) -> list[Task]:
    tasks = []
    for label, dtype, is_slope in product(labels, dtypes, (False, True)):
        parts = exhaustive.PARTS if dtype == "float32" else 1
        tasks += [Task("numbact", label, dtype, is_slope, part) for part in range(parts)]
        for library in rivals if dtype == "float32" else ():
            if import_module("bench.errors.rivals").has(library, label):
                tasks.append(Task(library, label, dtype, is_slope))
    return tasks


def perform(task: Task) -> Finding:
    numbact.set_num_threads(1)
    if task.library != "numbact":
        return import_module("bench.errors.rivals").sample(task)
    searches = {"float32": exhaustive.sweep_float32, "float64": search_float64}
    return searches.get(task.dtype, exhaustive.sweep_16_bits)(task)


def complete(tasks: list[Task], journal: Journal) -> None:
    left = [task for task in tasks if task not in journal.done]
    console, title = Console(stderr=True), f"{len(left)} of {len(tasks)} tasks"
    # JAX does not survive a fork.
    executor = ProcessPoolExecutor(numbact.get_num_threads(), get_context("spawn"))
    try:
        futures = {executor.submit(perform, task): task for task in left}
        finished = track(as_completed(futures), title, len(left), console=console)
        for number, future in enumerate(finished, 1):
            journal.add(futures[future], future.result())
            if not console.is_terminal and number % 50 == 0:
                console.print(f"{number} of {len(left)}")
    finally:
        executor.shutdown(cancel_futures=True)


def row_of(task: Task, found: Finding) -> records.Row:
    return {
        "library": task.library,
        "function": task.label,
        "dtype": task.dtype,
        "result": "slope" if task.is_slope else "value",
        "ulp": f"{found.error:.6g}",
        "x": repr(found.x),
        "inputs": str(found.count),
        "beyond_bound": str(found.beyond),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection(parser, REGISTRY, Path("accuracy.csv"))
    arguments = parser.parse_args()
    labels = arguments.functions or list(REGISTRY)
    if missing := [label for label in labels if label not in FORMULAS]:
        parser.error(f"devtools/array_reference.py has no formulas for {', '.join(missing)}")
    rivals = list(RIVALS) if all(map(find_spec, RIVALS)) else []
    tasks = tasks_for(labels, arguments.dtype, rivals)
    try:
        complete(tasks, journal := Journal(arguments.output.with_suffix(".journal")))
    except KeyboardInterrupt:
        sys.exit("interrupted: the same command goes on from here")
    rows = [
        row_of(whole, joined(journal.done[task] for task in parts))
        for whole, parts in groupby(tasks, lambda task: task._replace(part=0))
    ]
    records.write(arguments.output, rows, ["scipy", "mpmath", *rivals])
    print(error_tables.maxima(arguments.output))
    for row in records.where(rows, library="numbact"):
        if int(row["beyond_bound"]):
            sys.exit("the {result} of {function} in {dtype} is {ulp} ULP off at {x}".format(**row))


if __name__ == "__main__":
    main()
