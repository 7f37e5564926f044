"""Time the CUDA kernels beside a copy, PyTorch and CuPy, the most telling cells first."""

import argparse
import math
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import numbact
from bench.expressions import EXPRESSIONS, library
from devtools.cuda.machine import EMULATOR
from devtools.markdown import table
from devtools.results import records
from devtools.results.cells import KINDS, add_selection, further_arguments, size_label
from numbact.core.definition import CATALOGUE, ElementLoss, RowFunction, of_kind
from numbact.core.dtypes import FORMATS, Shape
from numbact.cuda import toolkit

NAMES = ("numbact", "numbact_on_cupy", "torch", "cupy", "copy")
FUSED = {name.lower().replace(" ", "_"): each for name, each in EXPRESSIONS.items()}
LABELS = [*CATALOGUE, *FUSED]
PASSES = ("forward", "backward")
# One function for each kind of kernel, and the activations that are used most.
HEADLINES = ("gelu", "relu", "softmax", "swiglu", "prelu", "silu", "tanh", "log_softmax")
DTYPES = ("float32", "bfloat16", "float16", "float64")
# (the length of the last axis, the axis of a row)
ROWS = [(4096, 1), (10, 1), (128, 1), (50_000, 1), (65_536, 0)]
LAST_AXIS_ONLY = "cross_entropy", "layer_norm", "rms_norm"
# The time of a call on so few elements is all Python's and the driver's.
LAUNCH_SHAPE = (2, 4)
ROUNDS = 3
# Only a batch's first launch is not hidden behind a kernel, and it is about 1% of this.
BATCH_SECONDS = 0.01

Field = dict[str, Callable[[], Any]]


class Cell(NamedTuple):
    label: str
    dtype: str
    shape: Shape
    axis: int
    pass_name: str

    def row(self) -> records.Row:
        size = size_label(self.shape, self.axis)
        return {"function": self.label, "dtype": self.dtype, "size": size, "pass": self.pass_name}


class Device(NamedTuple):
    name: str  # as PyTorch knows it
    description: str
    synchronize: Callable[[], None]
    as_cupy: Callable[[Any], Any]
    as_ours: Callable[[Any], Any]  # a tensor as numbact is given it


def real_device() -> Device:
    import cupy
    import torch

    description = f"{toolkit.state()}, CuPy {cupy.__version__}"
    return Device("cuda", description, torch.cuda.synchronize, cupy.from_dlpack, lambda x: x)


def emulated_device() -> Device:
    """PyTorch computes on the CPU, and numbact is given arrays of the stand-in for CuPy."""
    import torch

    from devtools.cuda.emulator import cupy

    def as_cupy(tensor: Any) -> Any:
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        return cupy.asarray(
            tensor.reshape(-1).view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)
        )

    sys.modules["cupy"] = cupy
    return Device("cpu", toolkit.state(), lambda: None, as_cupy, as_cupy)


def cells(arguments: argparse.Namespace) -> list[Cell]:
    """Launch costs, then the headline functions in two dtypes, then the rest by dtype."""
    labels, dtypes, size = arguments.functions or LABELS, arguments.dtype, 2**arguments.log2_size

    def layouts(label: str) -> list[tuple[Shape, int]]:
        if label in FUSED:
            return [((max(size // 1024, 1), 1024), 1)]
        if not isinstance(CATALOGUE[label], RowFunction):
            return [((size,), 0)]
        # PyTorch's norms take the last axis alone, and so does the loss of its peer.
        own = [each for each in ROWS if each[1] or label not in LAST_AXIS_ONLY]
        return [((size // length, length), axis) for length, axis in own if length <= size]

    def rank(cell: Cell) -> tuple[bool, int, int]:
        function, dtype = (*HEADLINES, cell.label).index(cell.label), DTYPES.index(cell.dtype)
        return not (cell.label in HEADLINES and dtype < 2), dtype, function

    large = [
        Cell(label, dtype, *layout, name)
        for label, dtype in product(labels, dtypes)
        for layout, name in product(layouts(label), PASSES)
    ]
    launches = [
        Cell(label, min(dtypes, key=DTYPES.index), LAUNCH_SHAPE, 1, name)
        for label, name in product(HEADLINES, PASSES)
        if label in labels
    ]
    return launches + sorted(large, key=rank)


def race(field: Field, synchronize: Callable[[], None]) -> dict[str, float]:
    """The median over interleaved rounds of the seconds per call, until the device is done."""

    def seconds_per_call(call: Callable[[], Any], count: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        synchronize()
        return (time.perf_counter() - start) / count

    for call in field.values():
        call()  # compiles
    counts = {n: math.ceil(BATCH_SECONDS / seconds_per_call(call, 1)) for n, call in field.items()}
    rounds = [{n: seconds_per_call(field[n], counts[n]) for n in field} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in field}


def fused_contestants(cell: Cell, device: Device) -> Field:
    """The backward goes through each library's tape, so numbact is given CuPy's arrays."""
    import torch

    expression, dtype = FUSED[cell.label], getattr(torch, cell.dtype)
    normal, letters = partial(torch.randn, dtype=dtype, device=device.name), expression.arguments
    inputs = [normal(cell.shape[letter == "C" :]) for letter in letters]
    ours = numbact.fuse(partial(expression.function, library(numbact, np.log)))
    theirs = partial(expression.function, library(torch.nn.functional, torch.log), *inputs)
    if cell.pass_name == "forward":
        return {"numbact": partial(ours, *map(device.as_ours, inputs)), "torch": theirs}
    arrays, count = [*map(device.as_cupy, inputs)], sum(map(str.isupper, letters))
    y, pullback = numbact.vjp(lambda *watched: ours(*watched, *arrays[count:]), *arrays[:count])
    grads = [normal(each.shape) for each in (y if isinstance(y, tuple) else [y])]
    seeds = tuple(map(device.as_cupy, grads))
    leaves = [each.requires_grad_() for each in inputs[:count]]
    return {
        "numbact": partial(pullback, seeds if isinstance(y, tuple) else seeds[0]),
        "torch": partial(torch.autograd.grad, theirs(), leaves, grads, retain_graph=True),
    }


def contestants(cell: Cell, device: Device) -> Field:
    if cell.label in FUSED:
        return fused_contestants(cell, device)
    import torch

    from bench.composite_peers import peers_of
    from bench.peers import WEIGHT

    definition, dtype = CATALOGUE[cell.label], getattr(torch, cell.dtype)
    WEIGHT[dtype] = WEIGHT[dtype].to(device.name)
    normal = partial(torch.randn, dtype=dtype, device=device.name)
    inputs = [2 * normal(cell.shape) for _ in range(definition.inputs)]
    if definition.domain[0] == 0:
        inputs[0].sigmoid_()
    inputs += [normal(cell.shape[-1:]) for _ in getattr(definition, "learned", ())]
    if cell.label == "cross_entropy":
        inputs.append(torch.randint(cell.shape[1], cell.shape[:1], device=device.name))
    elif isinstance(definition, ElementLoss):
        inputs.append(normal(cell.shape).sigmoid_())
    further = further_arguments(definition, cell.axis)
    forward = getattr(numbact, definition.name)
    grad = normal(forward(*map(device.as_ours, inputs), **further).shape)

    def ours(convert: Callable[[Any], Any]) -> Callable[[], Any]:
        if cell.pass_name == "forward":
            return partial(forward, *map(convert, inputs), **further)
        backward = getattr(numbact, f"{definition.name}_backward")
        return partial(backward, *map(convert, (grad, *inputs)), **further)

    def theirs(forward: Any, backward: Any, grad: Any, *inputs: Any) -> Callable[[], Any]:
        call = partial(forward, *inputs)
        call = call if cell.pass_name == "forward" else partial(backward, grad, *inputs, call())
        call()
        return call

    field = {"numbact": ours(device.as_ours), "copy": inputs[0].clone}
    peers = peers_of(definition, cell.axis)
    if peers:
        field["torch"] = theirs(peers.torch_forward, peers.torch_backward, grad, *inputs)
    try:
        if cell.shape == LAUNCH_SHAPE:
            field["numbact_on_cupy"] = ours(device.as_cupy)
        if peers and peers.numpy_forward:
            arrays = map(device.as_cupy, (grad, *inputs))
            field["cupy"] = theirs(peers.numpy_forward, peers.numpy_backward, *arrays)
    except Exception as error:  # CuPy lacks some functions, above all in bfloat16
        print(f"CuPy is left out: {error!r:.100}")
    return field


def results(chosen: Sequence[Cell], device: Device) -> Iterator[records.Row]:
    """A cell that raises has no times, and the next one is tried."""
    for cell in chosen:
        print(*cell.row().values())
        try:
            seconds = race(contestants(cell, device), device.synchronize)
        except Exception:
            seconds = {}
            traceback.print_exc()
        yield cell.row() | records.microseconds(seconds, NAMES)


def summary(rows: list[records.Row]) -> str:
    def against(peer: str, chosen: list[records.Row], weight: float = 1) -> str:
        ratios = [weight * float(r[peer]) / float(r["numbact_us"]) for r in chosen if r[peer]]
        return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""

    launches = records.where(rows, size=size_label(LAUNCH_SHAPE, 1))
    large = [row for row in rows if row["numbact_us"] and row not in launches]
    lines = []
    kinds = {title: of_kind(kind) for title, kind in KINDS.items()} | {"fused": FUSED}
    for (title, labels), dtype, name in product(kinds.items(), FORMATS, PASSES):
        chosen = records.where(large, dtype=dtype, **{"pass": name})
        if chosen := [row for row in chosen if row["function"] in labels]:
            # An elementwise backward moves three arrays, and a copy two.
            bandwidth = against("copy_us", chosen, 1.5 if name == "backward" else 1)
            peers = (against(peer, chosen) for peer in ("torch_us", "cupy_us"))
            lines.append([title, dtype, name, bandwidth * (title == "elementwise"), *peers])
    columns = ["function", "pass", "numbact_us", "torch_us", "numbact_on_cupy_us", "cupy_us"]
    return "\n\n".join(
        [
            "Geometric means, with the worst cell in brackets:",
            table(["Kind", "dtype", "Pass", "Of a copy's bandwidth", "× PyTorch", "× CuPy"], lines),
            f"A call on {math.prod(LAUNCH_SHAPE)} elements, in µs:",
            table(
                ["Function", "Pass", "numbact on PyTorch", "PyTorch", "numbact on CuPy", "CuPy"],
                [[row[column] for column in columns] for row in launches],
            ),
        ]
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, LABELS)
    size = 12 if EMULATOR else 28
    parser.add_argument("--log2-size", type=int, default=size, help="default: %(default)s")


def command(arguments: argparse.Namespace, table: Path) -> list[str]:
    selection = [*arguments.functions, f"--log2-size={arguments.log2_size}"]
    return ["-m", "bench.device.speed", str(table), *selection, "--dtype", *arguments.dtype]


def report(arguments: argparse.Namespace, rows: list[records.Row]) -> tuple[list[str], str]:
    outcomes = ["timed" if row["numbact_us"] else "failed" for row in rows]
    return outcomes + ["not run"] * (len(cells(arguments)) - len(rows)), summary(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    add_arguments(parser)
    arguments = parser.parse_args()
    device = emulated_device() if EMULATOR else real_device()
    records.write(arguments.table, results(cells(arguments), device), ["torch"], device.description)


if __name__ == "__main__":
    main()
