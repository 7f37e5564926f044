"""Time the CUDA kernels beside a copy, PyTorch and CuPy. Needs a GPU, CuPy and the bench extra."""

import argparse
import csv
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numbact
from numbact.cuda import toolkit
from numbact.definition import REGISTRY, Activation
from numbact.dtypes import FORMATS
from tools.markdown import table

NAMES = ("numbact", "torch", "cupy", "copy")
PASSES = ("forward", "backward")
Field = dict[str, Callable[[], Any]]


def parse_arguments() -> argparse.Namespace:
    dtypes = [form.name for form in FORMATS.values()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", help="default: all")
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--log2-size", type=int, default=28)
    parser.add_argument("--output", type=Path, default=Path("gpu.csv"))
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.functions if name not in REGISTRY]:
        parser.error(f"unknown function {', '.join(unknown)}; choose from {', '.join(REGISTRY)}")
    return arguments


def race(field: Field, calls: int, synchronize: Callable[[], None]) -> dict[str, float]:
    """The median over five interleaved rounds of the seconds per call, until the device is done."""
    samples: dict[str, list[float]] = {name: [] for name in field}
    for _, (name, call) in product(range(5), field.items()):
        call()
        synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        synchronize()
        samples[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(times) for name, times in samples.items()}


def ours(activation: Activation, operands: tuple[Any, ...]) -> Callable[[], Any]:
    name = activation.name if len(operands) == 1 else f"{activation.name}_backward"
    examples = [each.example for each in activation.parameters if each.example is not None]
    return partial(getattr(numbact, name), *operands, *examples, *activation.options.values())


def contestants(activation: Activation, is_backward: bool, grad: Any, x: Any) -> Field:
    import cupy

    from bench.peers import PEERS

    def theirs(forward: Any, backward: Any, grad: Any, x: Any) -> Callable[[], Any]:
        call = partial(backward, grad, x, forward(x)) if is_backward else partial(forward, x)
        call()
        return call

    field = {"numbact": ours(activation, (grad, x) if is_backward else (x,)), "copy": x.clone}
    if peers := PEERS.get(activation.label):
        field["torch"] = theirs(peers.torch_forward, peers.torch_backward, grad, x)
        try:
            arrays = map(cupy.from_dlpack, (grad, x))
            field["cupy"] = theirs(peers.numpy_forward, peers.numpy_backward, *arrays)
        except Exception as error:  # CuPy lacks some functions, above all in bfloat16
            print(f"no CuPy for {activation.label}: {error!r:.100}", file=sys.stderr)
    return field


def summary(rows: list[dict[str, Any]]) -> str:
    def mean_and_worst(ratios: list[float]) -> str:
        return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""

    lines = []
    for dtype, name in dict.fromkeys((row["dtype"], row["pass"]) for row in rows):
        chosen = [row for row in rows if (row["dtype"], row["pass"]) == (dtype, name)]
        # A backward moves three arrays, and a copy two.
        weights = {"copy": 1.5 if name == "backward" else 1, "torch": 1, "cupy": 1}
        cells = [
            mean_and_worst([weight * row[peer] / row["numbact"] for row in chosen if peer in row])
            for peer, weight in weights.items()
        ]
        lines.append([dtype, name, *cells])
    return table(["dtype", "Pass", "Of a copy's bandwidth", "× PyTorch", "× CuPy"], lines)


def main() -> None:
    arguments = parse_arguments()
    try:
        toolkit.runtime()
        import cupy
        import torch
        from rich.progress import track

        from bench.peers import WEIGHT
    except (toolkit.CudaUnavailableError, ModuleNotFoundError) as error:
        sys.exit(str(error))
    WEIGHT.update({dtype: weight.to("cuda") for dtype, weight in WEIGHT.items()})
    machine = f"{toolkit.state()}, torch {version('torch')}, CuPy {cupy.__version__}"

    rows = []
    with arguments.output.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(
            ["function", "dtype", "size", "pass", *(f"{n}_us" for n in NAMES), "machine"]
        )
        for dtype in arguments.dtype:
            options = {"dtype": getattr(torch, dtype), "device": "cuda"}
            grad, x = (scale * torch.randn(2**arguments.log2_size, **options) for scale in (1, 2))
            cells = list(product(arguments.functions or REGISTRY, PASSES))
            for label, name in track(cells, f"{dtype:9}", auto_refresh=False):
                field = contestants(REGISTRY[label], name == "backward", grad, x)
                seconds = race(field, 4, torch.cuda.synchronize)
                times = [f"{seconds[n] * 1e6:.1f}" if n in seconds else "" for n in NAMES]
                writer.writerow([label, dtype, len(x), name, *times, machine])
                file.flush()
                rows.append({"dtype": dtype, "pass": name, **seconds})

    tensor, array = torch.ones(8, device="cuda"), cupy.ones(8, "float32")
    field = {
        "numbact on PyTorch": partial(numbact.tanh, tensor),
        "PyTorch": partial(torch.tanh, tensor),
        "numbact on CuPy": partial(numbact.tanh, array),
        "CuPy": partial(cupy.tanh, array),
    }
    costs = race(field, 2000, torch.cuda.synchronize)
    print(f"{machine}. Geometric means, with the worst cell in brackets:\n\n{summary(rows)}\n")
    print(table(["tanh of 8 elements", "µs"], [(n, f"{costs[n] * 1e6:.1f}") for n in costs]))


if __name__ == "__main__":
    main()
