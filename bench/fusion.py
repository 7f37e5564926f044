"""Time fused expressions beside PyTorch, JAX and numexpr: `python -m bench.fusion`."""

import argparse
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numexpr
import numpy as np
import torch

import numbact
from bench.expressions import EXPRESSIONS, Expression, library
from bench.timing import race
from devtools.results import fusion_tables, records
from numbact.core.dtypes import dtype_like

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

COLUMNS = 1024
NUMBACT, TORCH = library(numbact, np.log), library(torch.nn.functional, torch.log)
JAX = SimpleNamespace(
    gelu=partial(jax.nn.gelu, approximate=False),
    sigmoid=jax.nn.sigmoid,
    tanh=jax.numpy.tanh,
    softplus=jax.nn.softplus,
    logsigmoid=jax.nn.log_sigmoid,
    softshrink=lambda x, lambd: x - jax.numpy.clip(x, -lambd, lambd),
    log=jax.numpy.log,
)
Contestant = Callable[[], Any]


def drawn(letter: str, rows: int, seed: int, dtype: str) -> np.ndarray:
    numbers = np.random.default_rng(seed).standard_normal(
        COLUMNS if letter == "C" else (rows, COLUMNS)
    )
    return {"l": numbers > 0, "w": abs(numbers)}.get(letter, numbers).astype(dtype_like(dtype))


def as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float64)).to(getattr(torch, str(array.dtype)))


def with_torch(function: Any, arrays: Any, watched: Any, grads: Any) -> Contestant:
    tensors = [as_tensor(a).requires_grad_(n in watched) for n, a in enumerate(arrays)]
    leaves, seeds = [tensors[n] for n in watched], [as_tensor(g) for g in grads] or None
    if not watched:
        return lambda: function(*tensors)
    return lambda: (y := function(*tensors), torch.autograd.grad(y, leaves, seeds))


def with_jax(function: Any, arrays: Any, watched: Any, grads: Any) -> Contestant:
    def both(grads: Any, *operands: Any) -> Any:
        y, pullback = jax.vjp(function, *operands)
        return y, pullback(grads if isinstance(y, tuple) else grads[0])

    if not watched:
        jitted = jax.jit(function)
    elif grads:
        jitted = partial(jax.jit(both), tuple(map(jax.numpy.array, grads)))
    else:
        jitted = jax.jit(jax.value_and_grad(function, watched))
    operands = [*map(jax.numpy.array, arrays)]
    return lambda: jax.block_until_ready(jitted(*operands))


def with_numbact(function: Any, arrays: Any, watched: Any, grads: Any) -> Contestant:
    def both() -> Any:
        y, pullback = numbact.vjp(function, *arrays)
        return y, pullback(grads if isinstance(y, tuple) else grads[0])

    if watched and grads:
        return both
    call = numbact.value_and_grad(function, watched) if watched else function
    return lambda: call(*arrays)


def with_numexpr(expression: Expression, arrays: Any) -> Contestant:
    names = [*inspect.signature(expression.function).parameters][1:]

    def call() -> Any:
        scope = dict(zip(names, arrays, strict=True))
        for name, text in (line.split(" = ") for line in expression.numexpr):
            scope[name] = numexpr.evaluate(text, scope)
        # numexpr's own sum runs on one thread, and is slower than this.
        return scope[name].mean() if name == "mean" else scope[name]

    return call


def contestants(expression: Expression, dtype: str, rows: int, both: bool) -> dict[str, Contestant]:
    letters, function = expression.arguments, expression.function
    arrays = [drawn(letter, rows, seed, dtype) for seed, letter in enumerate(letters)]
    watched = tuple(n for n, letter in enumerate(letters) if both and letter.isupper())
    fused = numbact.fuse(partial(function, NUMBACT))
    results = y if isinstance(y := fused(*arrays), tuple) else (y,)
    grads = tuple(drawn("a", rows, 9 + n, dtype) for n, y in enumerate(results) if both and y.ndim)
    operands = arrays, watched, grads
    torch.compiler.reset()
    compiled = torch.compile(partial(function, TORCH), dynamic=False)
    field = {
        "numbact": with_numbact(fused, *operands),
        "torch": with_torch(partial(function, TORCH), *operands),
        "compiled": with_torch(compiled, *operands),
        "jax": with_jax(partial(function, JAX), *operands),
    }
    if expression.numexpr and not both and dtype != "bfloat16":
        field["numexpr"] = with_numexpr(expression, arrays)
    return field


def results(arguments: argparse.Namespace) -> Iterator[records.Row]:
    chosen = [name for name in EXPRESSIONS if arguments.k in name]
    for name, dtype, rows, both in product(chosen, arguments.dtype, arguments.rows, (False, True)):
        field = contestants(EXPRESSIONS[name], dtype, rows, both)
        seconds = race(
            {n: f for n, f in field.items() if n not in arguments.skip}, arguments.rounds
        )
        row = {"expression": name, "dtype": dtype, "size": f"{rows} × {COLUMNS}"}
        row["passes"] = "with gradient" if both else "forward"
        row |= records.microseconds(seconds, ["numbact", *fusion_tables.PEERS])
        print(*row.values(), flush=True)
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("fusion.csv"))
    parser.add_argument("-k", default="", help="only the expressions with this in their names")
    parser.add_argument("--dtype", nargs="+", default=["float32", "float64", "bfloat16"])
    parser.add_argument("--rows", nargs="+", type=int, default=[16, 2048])
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--skip", nargs="+", default=[], choices=fusion_tables.PEERS)
    arguments = parser.parse_args()
    records.write(arguments.output, results(arguments), ["torch", "jax", "numexpr"])
    print(fusion_tables.means(arguments.output))


if __name__ == "__main__":
    main()
