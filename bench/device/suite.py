"""Run the CUDA tests, the most telling first."""

import argparse
import os
from pathlib import Path

from devtools.results import records

# Each worker has a CUDA context, and its own memory pools in CuPy and PyTorch.
MOST_WORKERS = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    parser.add_argument("--workers", type=int, default=workers, help="default: %(default)s")
    parser.add_argument("-k", default="cuda", help="only those that match, as in pytest")


def command(arguments: argparse.Namespace, table: Path) -> list[str]:
    return [
        *("-m", "pytest", "--tier=all", "--full", "-k", f"cuda and ({arguments.k})"),
        *("-p", "devtools.cuda.plugin", f"--record={table}", "-p", "no:cacheprovider"),
        # Tests are handed out singly, so that they start in their order.
        *("-p", "xdist", f"--numprocesses={max(1, arguments.workers)}", "--maxschedchunk=1"),
        *("-p", "hypothesispytest", "--verbose", "--tb=short", "--no-summary"),
    ]


def report(_: argparse.Namespace, rows: list[records.Row]) -> tuple[list[str], str]:
    listed = [row for row in rows if row["outcome"] in ("failed", "unfinished")]
    details = "\n".join(f"{row['outcome']}: {row['test']}" for row in listed)
    return [row["outcome"] for row in rows], details
