"""Time the compiling of fused functions, and small calls: `python -m bench.fusion_costs`."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import numbact
from bench.expressions import lstm_cell, proximal_step
from bench.timing import race
from devtools.results import fusion_tables, records


def chain(operations: int, x: Any, w: Any) -> Any:
    """Every fourth operation is an activation with an exponential."""
    for step in range(operations // 4):
        x = (numbact.sigmoid, numbact.silu)[step % 2](x * w + step) - x
    return x


def seconds(call: Callable[[], Any]) -> tuple[Any, str]:
    start = time.perf_counter()
    return call(), f"{time.perf_counter() - start:.2f}"


def measure(name: str, function: Callable[..., Any], count: int) -> records.Row:
    fused, arrays = numbact.fuse(function), np.linspace(-2, 2, 8 * count, dtype=np.float32)
    arrays = [*arrays.reshape(count, 8)]
    y, forward = seconds(lambda: fused(*arrays))
    _, backward = seconds(lambda: numbact.vjp(fused, *arrays)[1](y))
    x = arrays[0]
    times = race({"fused": lambda: fused(*arrays), "relu": lambda: numbact.relu(x)}, 15)
    return {
        "Function": name,
        "Compiling the forward, s": forward,
        "Compiling the backward, s": backward,
        "A small call, as a multiple of relu's": f"{times['fused'] / times['relu']:.1f}",
    }


def main() -> None:
    path = Path(sys.argv[1] if sys.argv[1:] else "fusion_costs.csv")
    functions = [
        ("proximal step", partial(proximal_step, numbact), 2),
        ("LSTM cell", partial(lstm_cell, numbact), 5),
        *((f"{count} operations", partial(chain, count), 2) for count in (20, 200)),
    ]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBACT_CACHE_DIR"] = folder
        numbact.elementwise_grad(numbact.relu)(np.ones(8, np.float32))  # starts Numba
        records.write(path, (measure(*each) for each in functions), [])
    print(fusion_tables.costs(path))


if __name__ == "__main__":
    main()
