"""Time the tape beside PyTorch's eager autograd and HIPS autograd: `python -m bench.tape`."""

import gc
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import autograd
import autograd.numpy
import autograd.scipy.special
import numpy as np
import torch

import numbact
from bench.timing import race
from devtools.results import records, summary
from numbact.core.dtypes import FORMATS

NUMBACT = SimpleNamespace(exp=np.exp, log=np.log, sqrt=np.sqrt, logsumexp=numbact.logsumexp)
HIPS = SimpleNamespace(**vars(autograd.numpy), logsumexp=autograd.scipy.special.logsumexp)
COLUMNS = ["numbact", "torch", "autograd", "by_hand"]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def gaussian(m: Any, x: Any, w: Any) -> Any:
    return (((x - w) / m.exp(w)) ** 2 / 2 + w).mean()


def root_mean_square(m: Any, x: Any, w: Any) -> Any:
    return (m.log(1 + m.exp(x / m.sqrt((x * x).mean(1)[:, None] + 1) * w))).sum()


def hmm(m: Any, emissions: Any, transitions: Any) -> Any:
    alpha = emissions[0]
    for t in range(1, len(emissions)):
        alpha = m.logsumexp(alpha[:, None] + transitions, 0) + emissions[t]
    return m.logsumexp(alpha, 0)


def read_rows(m: Any, x: Any) -> Any:
    return sum((x[t] * x[t]).sum() for t in range(len(x)))


def write_rows(m: Any, x: Any) -> Any:
    rows = torch.zeros_like(x) if m is torch else np.zeros(x.shape, x.dtype, like=x)
    for t in range(1, len(x)):
        rows[t] = rows[t - 1] / 2 + x[t]
    return rows.sum()


def gradients(f: Callable[..., Any], *arrays: np.ndarray, peers: str = "torch autograd") -> Any:
    every, tensors = tuple(range(len(arrays))), [torch.tensor(a).requires_grad_() for a in arrays]
    field = {
        "numbact": partial(numbact.grad(partial(f, NUMBACT), every), *arrays),
        "torch": lambda: torch.autograd.grad(f(torch, *tensors), tensors),
        "autograd": partial(autograd.grad(partial(f, HIPS), every), *arrays),
    }
    return {name: field[name] for name in ("numbact", *peers.split())}


def built_in(name: str, dtype: str, rows: int) -> Any:
    x = normal(rows, 1024).astype(FORMATS[dtype].dtype)
    f, backward, grad = getattr(numbact, name), getattr(numbact, f"{name}_backward"), x[::-1].copy()
    peer, tensor = getattr(torch.nn.functional, name), torch.tensor(normal(rows, 1024))
    tensor = tensor.to(getattr(torch, dtype)).requires_grad_()
    seed, options = tensor.detach().clone(), [-1] * (name == "softmax")

    def on_tape() -> Any:
        y, pullback = numbact.vjp(f, x)
        return y, pullback(grad)

    return {
        "numbact": on_tape,
        "torch": lambda: (y := peer(tensor, *options), torch.autograd.grad(y, tensor, seed)),
        "by_hand": lambda: (f(x), backward(grad, x)),
    }


def jacobian() -> Any:
    def residuals(m: Any, t: Any, p: Any) -> Any:
        return p[0] * m.exp(-p[1] * t) + p[2] * m.exp(-p[3] * t) + p[4]

    t, p = np.linspace(0, 1, 2000), np.arange(1.0, 6)
    peer = torch.func.jacfwd(partial(residuals, torch, torch.tensor(t)))
    return {
        "numbact": partial(numbact.jacobian(partial(residuals, np, t)), p),
        "torch": partial(peer, torch.tensor(p)),
        "autograd": partial(autograd.jacobian(partial(residuals, HIPS, t)), p),
    }


def cases() -> Iterator[tuple[str, Any]]:
    for name, f in ("Gaussian likelihood", gaussian), ("norm and softplus", root_mean_square):
        for rows in (16, 2048):
            yield f"{name}, {rows} × 1024", gradients(f, normal(rows, 1024), normal(1024))
    yield "HMM, 300 steps of 3 states", gradients(hmm, normal(300, 3), normal(3, 3))
    # PyTorch makes a whole gradient for each row, and HIPS autograd takes no assignments.
    for name, f, also in ("Reading", read_rows, "autograd"), ("Assigning", write_rows, ""):
        yield f"{name} 1,000 rows of 256", gradients(f, normal(1000, 256), peers=f"torch {also}")
        yield f"{name} 10,000 rows of 256", gradients(f, normal(10_000, 256), peers=also)
    yield "A 2000 × 5 Jacobian", jacobian()
    for name, rows in ("relu", 2048), ("relu", 16_384), ("gelu", 2048), ("softmax", 2048):
        for dtype in FORMATS:
            yield f"{name}, {rows} × 1024, {dtype}", built_in(name, dtype, rows)


def measure(name: str, field: Any) -> records.Row:
    row = {"case": name, **records.microseconds(race(field, 5 if "rows" in name else 25), COLUMNS)}
    print(*row.values(), flush=True)
    return row


if __name__ == "__main__":
    # A full collection would spend 0.1 s on PyTorch's modules, in whichever race it fell.
    gc.freeze()
    path = Path(sys.argv[1] if sys.argv[1:] else "tape.csv")
    records.write(path, (measure(*case) for case in cases()), ["autograd", "torch"])
    print(summary.tape(path))
