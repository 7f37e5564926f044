"""Time the calls that `speed.py` leaves out: `python -m bench.calls [FILE.csv]`. Needs PyTorch."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import numbact
from bench.timing import race
from devtools.results import records
from numbact.core.definition import REGISTRY, Activation
from numbact.core.maps import Cost

ROUNDS = 15


class Case(NamedTuple):
    group: str
    description: str
    ours: Callable[[], Any]
    rival: Callable[[], Any]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def calls_of(activation: Activation, x: np.ndarray, **out: np.ndarray) -> dict[str, Any]:
    forward, backward = (getattr(numbact, activation.name + end) for end in ("", "_backward"))
    given = x, *activation.example_arguments().values()
    return {
        "forward": partial(forward, *given, **out),
        "backward": partial(backward, normal(x.size).astype(x.dtype), *given, **out),
    }


def layouts() -> Iterator[Case]:
    def case(name: str, description: str, *arrays: np.ndarray) -> Case:
        theirs = getattr(torch, name, None) or getattr(functional, name)
        rival = partial(theirs, *map(torch.from_numpy, arrays))
        return Case(
            "layouts", f"{name}, {description}", partial(getattr(numbact, name), *arrays), rival
        )

    x = normal(2048, 1024)
    for name in ("relu", "sigmoid", "gelu"):
        yield case(name, "8 elements", x[0, :8])
        yield case(name, "8 elements, strided", x[0, :16:2])
        yield case(name, "2²¹, transposed", x.T)
        yield case(name, "2²⁰, half of each row", x[:, :512])
        yield case(name, "2²⁰, every second element", x[:, ::2])
        yield case(name, "2¹⁹, every third element", x[:, ::3])
    yield case("prelu", "2¹⁰, a weight per column", normal(16, 64), x[0, :64])
    yield case("prelu", "2²¹, a weight per column", x, x[0])
    yield case("prelu", "2²¹, a weight per channel", x.reshape(32, 64, 32, 32), x[0, :64])


def small_calls() -> Iterator[Case]:
    x, y = normal(2, 8)
    lambd, mask = abs(x), x > 0
    for description, call in {
        "sigmoid(1.0)": partial(numbact.sigmoid, 1.0),
        "relu_backward(1.0, x)": partial(numbact.relu_backward, 1.0, x),
        "reglu(a, b, out=y)": partial(numbact.reglu, x, lambd, out=y),
        "softshrink(x, array, out=y)": partial(numbact.softshrink, x, lambd, out=y),
        "softmax(x, where=m)": partial(numbact.softmax, x, where=mask),
    }.items():
        yield Case("small calls", description, call, partial(numbact.relu, x))


def in_place() -> Iterator[Case]:
    # These two leave ordinary numbers however often they are applied.
    for function in (numbact.relu, numbact.sigmoid):
        for size in (8, 2**16, 2**22):
            x, description = normal(size), f"{function.__name__}, {size} elements"
            yield Case("in place", description, partial(function, x, out=x), partial(function, x))


def bandwidth() -> Iterator[Case]:
    x, out = normal(2**26), normal(2**26)
    copy = partial(torch.from_numpy(out).copy_, torch.from_numpy(x))
    for label, activation in REGISTRY.items():
        if activation.cost is Cost.SLIGHT:
            yield Case("bandwidth", label, calls_of(activation, x, out=out)["forward"], copy)


def awkward_inputs() -> Iterator[Case]:
    """For each kind of input, the function and pass that it slows most."""
    ordinary = 2 * normal(2**14)
    for dtype, reach in ((np.float32, 105), (np.float64, 746)):
        kinds = {
            "a deviation of 50": 25 * ordinary,
            "tails": np.sign(ordinary) * np.geomspace(10, reach, ordinary.size),
            "results near underflow": -np.linspace(0.8 * reach, reach, ordinary.size),
            "subnormal": ordinary * np.float64(np.finfo(dtype).smallest_normal / 16),
            "NaN": ordinary * np.nan,
        }
        for kind, values in kinds.items():
            cases = []
            for label, activation in REGISTRY.items():
                odd = values if np.isinf(activation.domain[0]) else abs(values)
                usual = calls_of(activation, activation.within_domain(ordinary).astype(dtype))
                for name, call in calls_of(activation, odd.astype(dtype)).items():
                    description = f"{dtype.__name__}, {kind}: {label} {name}"
                    cases.append(Case("awkward inputs", description, call, usual[name]))
            yield max(cases, key=slowdown)


def wide_rows() -> Iterator[Case]:
    """For each axis, the row function and pass that wide data slows most."""
    x = normal(128, 128)
    for (dtype, deviation), axis in product(((np.float32, 50), (np.float64, 400)), (1, 0)):
        cases, data = [], [(each * x).astype(dtype) for each in (deviation, 2)]
        for name in ("softmax", "log_softmax", "logsumexp"):
            grad = (x[0] if name == "logsumexp" else x.T.copy()).astype(dtype)
            for label, first in ((name, ()), (f"{name}_backward", (grad,))):
                calls = (partial(getattr(numbact, label), *first, each, axis) for each in data)
                description = f"{dtype.__name__}, a deviation of {deviation}: {label}, axis {axis}"
                cases.append(Case("awkward inputs", description, *calls))
        yield max(cases, key=slowdown)


def slowdown(case: Case) -> float:
    field = {"ours": case.ours, "rival": case.rival}
    races = [race(field, 1, pause=0, batch=0.0005) for _ in range(5)]
    return median(seconds["ours"] / seconds["rival"] for seconds in races)


def start_up() -> Iterator[Case]:
    def process(code: str) -> Callable[[], Any]:
        # As after an installation, Python's bytecode is on disk.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        return partial(subprocess.run, [sys.executable, "-c", code], check=True, env=environment)

    ours = process("import numbact, numpy; numbact.gelu(numpy.ones(8, 'float32'))")
    yield Case("start-up", "import and a first gelu", ours, process("import torch"))


def measured(case: Case) -> records.Row:
    seconds = race({"numbact": case.ours, "rival": case.rival}, ROUNDS)
    times = records.microseconds(seconds, seconds)
    print(f"{case.group}: {case.description}: {seconds['rival'] / seconds['numbact']:.2f}", times)
    return {"group": case.group, "case": case.description, **times}


if __name__ == "__main__":
    groups = layouts, small_calls, in_place, bandwidth, awkward_inputs, wide_rows, start_up
    rows = (measured(case) for group in groups for case in group())
    records.write(Path(sys.argv[1] if sys.argv[1:] else "calls.csv"), rows, ["torch"])
