"""Time the calls that `speed.py` leaves out, beside PyTorch: `python -m bench.layouts`."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

import numbact
from bench.timing import race
from tools.markdown import table


def cases() -> Iterator[tuple[str, str, tuple[np.ndarray, ...]]]:
    """(description, the name in both libraries, arguments)."""
    x = np.random.default_rng(0).standard_normal((2048, 1024), dtype=np.float32)
    for name in ("relu", "gelu"):
        yield "8 elements", name, (x[0, :8],)
        yield "8 elements, strided", name, (x[0, :16:2],)
        yield "2²¹, transposed", name, (x.T,)
        yield "2²⁰, half of each row", name, (x[:, :512],)
        yield "2²⁰, every second element", name, (x[:, ::2],)
    yield "2²¹, a weight per column", "prelu", (x, x[0])
    yield "2²¹, a weight per channel", "prelu", (x.reshape(32, 64, 32, 32), x[0, :64])


def measure(description: str, name: str, arrays: tuple[np.ndarray, ...]) -> list[str]:
    ours, theirs = getattr(numbact, name), getattr(torch, name, None) or getattr(functional, name)
    tensors = [torch.from_numpy(array) for array in arrays]
    seconds = race({"numbact": lambda: ours(*arrays), "torch": lambda: theirs(*tensors)}, rounds=15)
    times = [f"{each * 1e6:.1f}" for each in seconds.values()]
    return [name, description, *times, f"{seconds['torch'] / seconds['numbact']:.2f}"]


if __name__ == "__main__":
    header = ["Function", "float32 input", "numbact, µs", "PyTorch, µs", "Times faster"]
    print(table(header, [measure(*case) for case in cases()]))
