"""Time the CUDA kernels beside a copy, PyTorch and CuPy. Needs a GPU, CuPy and the bench extra."""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from rich.progress import track

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numbact
from bench import records
from bench.cells import KINDS, add_selection, further_arguments, size_label
from numbact.cuda import toolkit
from numbact.definition import CATALOGUE, Activation, Definition, RowFunction, of_kind
from numbact.dtypes import FORMATS
from tools.markdown import table

NAMES = ("numbact", "torch", "cupy", "copy")
PASSES = ("forward", "backward")
# (the length of the last axis, the axis of a row)
ROWS = [(10, 1), (128, 1), (4096, 1), (50_000, 1), (65_536, 0)]
Field = dict[str, Callable[[], Any]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection(parser, CATALOGUE, Path("gpu.csv"))
    parser.add_argument("--log2-size", type=int, default=28)
    return parser.parse_args()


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


def contestants(
    definition: Definition, is_backward: bool, axis: int, grad: Any, *inputs: Any
) -> Field:
    import cupy

    from bench.composite_peers import peers_of

    def theirs(forward: Any, backward: Any, grad: Any, *inputs: Any) -> Callable[[], Any]:
        call = partial(forward, *inputs)
        call = partial(backward, grad, *inputs, call()) if is_backward else call
        call()
        return call

    given = (*inputs, *further_arguments(definition, axis))
    ours = partial(getattr(numbact, definition.name), *given)
    shape = ours().shape
    grad = grad[: math.prod(shape)].view(shape)
    if is_backward:
        ours = partial(getattr(numbact, f"{definition.name}_backward"), grad, *given)
    field = {"numbact": ours, "copy": inputs[0].clone}
    if peers := peers_of(definition, axis):
        field["torch"] = theirs(peers.torch_forward, peers.torch_backward, grad, *inputs)
        try:
            arrays = map(cupy.from_dlpack, (grad, *inputs))
            field["cupy"] = theirs(peers.numpy_forward, peers.numpy_backward, *arrays)
        except Exception as error:  # CuPy lacks some functions, above all in bfloat16
            print(f"no CuPy for {definition.label}: {error!r:.100}", file=sys.stderr)
    return field


def problems(definition: Definition, x: Any, b: Any) -> list[tuple[int, tuple[Any, ...]]]:
    """(axis, inputs) for each cell of a function."""
    if isinstance(definition, RowFunction):
        return [(axis, (x[: len(x) // n * n].view(-1, n),)) for n, axis in ROWS]
    if definition.domain[0] == 0:
        x = x.sigmoid()
    return [(0, (x, b)[: definition.inputs])]


def results(arguments: argparse.Namespace) -> Iterator[records.Row]:
    import torch

    for dtype in arguments.dtype:
        options = {"dtype": getattr(torch, dtype), "device": "cuda"}
        grad, x, b = (s * torch.randn(2**arguments.log2_size, **options) for s in (1, 2, 2))
        cells = list(product(arguments.functions or CATALOGUE, PASSES))
        for label, name in track(cells, f"{dtype:9}", auto_refresh=False):
            for axis, inputs in problems(definition := CATALOGUE[label], x, b):
                field = contestants(definition, name == "backward", axis, grad, *inputs)
                seconds = race(field, 4, torch.cuda.synchronize)
                size = size_label(inputs[0].shape, axis)
                cell = {"function": label, "dtype": dtype, "size": size, "pass": name}
                yield cell | records.microseconds(seconds, NAMES)


def summary(rows: list[records.Row]) -> str:
    def against(peer: str, chosen: list[records.Row], weight: float = 1) -> str:
        ratios = [weight * float(r[peer]) / float(r["numbact_us"]) for r in chosen if r[peer]]
        return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""

    lines = []
    for (title, kind), dtype, name in product(KINDS.items(), FORMATS, PASSES):
        chosen = records.where(rows, dtype=dtype, **{"pass": name})
        if chosen := [row for row in chosen if row["function"] in of_kind(kind)]:
            # An elementwise backward moves three arrays, and a copy two.
            bandwidth = against("copy_us", chosen, 1.5 if name == "backward" else 1)
            peers = (against(peer, chosen) for peer in ("torch_us", "cupy_us"))
            lines.append([title, dtype, name, bandwidth * (kind is Activation), *peers])
    return table(["Kind", "dtype", "Pass", "Of a copy's bandwidth", "× PyTorch", "× CuPy"], lines)


def main() -> None:
    arguments = parse_arguments()
    try:
        toolkit.runtime()
        import cupy
        import torch

        from bench.peers import WEIGHT
    except (toolkit.CudaUnavailableError, ModuleNotFoundError) as error:
        sys.exit(str(error))
    WEIGHT.update({dtype: weight.to("cuda") for dtype, weight in WEIGHT.items()})
    path, hardware = arguments.output, f"{toolkit.state()}, CuPy {cupy.__version__}"
    records.write(path, results(arguments), ["torch"], hardware)

    tensor, array = torch.ones(8, device="cuda"), cupy.ones(8, "float32")
    field = {
        "numbact on PyTorch": partial(numbact.tanh, tensor),
        "PyTorch": partial(torch.tanh, tensor),
        "numbact on CuPy": partial(numbact.tanh, array),
        "CuPy": partial(cupy.tanh, array),
    }
    costs = race(field, 2000, torch.cuda.synchronize)
    print(records.machine_of(path), "Geometric means, with the worst cell in brackets:\n")
    print(summary(records.read(path)), end="\n\n")
    print(table(["tanh of 8 elements", "µs"], [(n, f"{costs[n] * 1e6:.1f}") for n in costs]))


if __name__ == "__main__":
    main()
