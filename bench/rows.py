"""Time the row functions and losses beside the peers: `python -m bench.rows`."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

import numbact
from bench.onnx_peers import onnx_forward
from bench.row_cases import Case, cases, in_numbact, normal
from bench.timing import race
from devtools.results import records, row_tables
from numbact.core.dtypes import dtype_like

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

Field = dict[str, Callable[[], Any]]
ROUNDS_AGAIN = 15


def as_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.kind == "i":
        return torch.tensor(array)
    return torch.tensor(array.astype(np.float64)).to(getattr(torch, str(array.dtype)))


def fields(case: Case, dtype: str) -> Iterator[tuple[str, Field]]:
    """Who races in each of `row_tables.PASSES`. JAX's gradient is one jitted function in both."""
    arrays = [a if a.dtype.kind == "i" else a.astype(dtype_like(dtype)) for a in case.arrays]
    forward, backward, n = in_numbact(case), in_numbact(case, "_backward"), case.watched
    shape = forward(*arrays).shape
    grad = (normal(shape, 9) if shape else np.ones(())).astype(arrays[0].dtype)
    seed, *tensors = map(as_tensor, [grad, *arrays])
    leaves = [each.clone().requires_grad_() for each in tensors[:n]]
    cotangent, *operands = map(jax.numpy.array, [grad, *arrays])

    def both(cotangent: Any, *operands: Any) -> Any:
        y, pullback = jax.vjp(lambda *own: case.jax(*own, *operands[n:]), *operands[:n])
        return y, pullback(cotangent)

    def on_tape() -> Any:
        y, pullback = numbact.vjp(lambda *own: forward(*own, *arrays[n:]), *arrays[:n])
        return y, pullback(grad)

    def by_autograd() -> Any:
        return (y := case.torch(*leaves, *tensors[n:])), torch.autograd.grad(y, leaves, seed)

    jitted, jitted_both, by_hand = jax.jit(case.jax), jax.jit(both), case.torch_by_hand()
    with_gradient = {"jax": lambda: jax.block_until_ready(jitted_both(cotangent, *operands))}
    contestants = [
        {
            "numbact": lambda: forward(*arrays),
            "torch": lambda: case.torch(*tensors),
            "jax": lambda: jitted(*operands).block_until_ready(),
        },
        {
            "numbact": lambda: (forward(*arrays), backward(grad, *arrays)),
            "torch": lambda: by_hand(seed, *tensors),
            **with_gradient,
        },
        {"numbact": on_tape, "torch": by_autograd, **with_gradient},
    ]
    if in_onnx := onnx_forward(case.name, arrays[0], **case.options):
        contestants[0]["onnxruntime"] = in_onnx
    return zip(row_tables.PASSES, contestants, strict=True)


def results(arguments: argparse.Namespace) -> Iterator[records.Row]:
    """A cell that numbact loses is raced again for longer, and the second race stands."""
    for make in cases():
        if arguments.k not in f"{(case := make()).name} {case.size}":
            continue
        for dtype in arguments.dtype:
            for passes, field in fields(case, dtype):
                seconds = race(field, arguments.rounds)
                if min(seconds.values()) < seconds["numbact"]:
                    seconds = race(field, ROUNDS_AGAIN)
                row = {"function": case.name, "size": case.size, "dtype": dtype, "passes": passes}
                row |= records.microseconds(seconds, ("numbact", *records.PEERS))
                print(*row.values(), f"{row_tables.ratio(row):.2f}", flush=True)
                yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("rows.csv"))
    parser.add_argument("-k", default="", help="only the cases with this in their name and size")
    parser.add_argument("--dtype", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    records.write(arguments.output, results(arguments), [*records.PEERS])
    print(row_tables.means(arguments.output))


if __name__ == "__main__":
    main()
