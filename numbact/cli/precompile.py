"""`numbact compile`."""

import argparse
import inspect
from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

import numbact
from numbact.cli import UsageError, targets
from numbact.cli.display import print_lines, progress
from numbact.cli.options import dtype_names
from numbact.codegen import cache
from numbact.core.definition import CATALOGUE, Composite, Definition, RowFunction
from numbact.core.dtypes import FORMATS, Array, Format
from numbact.cpu import scheduler
from numbact.cuda import toolkit
from numbact.cuda.transfer import run_on_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default every built-in")
    parser.add_argument(
        "--dtype",
        nargs="+",
        action="extend",
        default=[],
        help="one or more, as in float32,bfloat16; by default all four",
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="whose kernels")
    parser.set_defaults(run=run)


def _routes(definition: Definition, fmt: Format) -> Iterator[tuple[list[Array], dict[str, object]]]:
    """(inputs, further arguments) that between them reach each of a function's usual kernels."""
    dense = np.full((128, 128), 0.5, fmt.dtype)
    for x in (dense, dense[:, ::2]):
        yield [x] * definition.inputs, {}
    if isinstance(definition, Composite):
        learned = dict.fromkeys(definition.learned, dense[0])
        yield [dense], learned
        if isinstance(definition, RowFunction):
            takes_mask = "where" in inspect.signature(getattr(numbact, definition.name)).parameters
            yield [dense], {"axis": 0, **learned, **({"where": dense[0] > 0} if takes_mask else {})}
        return
    names = [parameter.name for parameter in definition.parameters]
    for chosen in (each for n in range(len(names)) for each in combinations(names, n + 1)):
        for dtype in (fmt.dtype, fmt.compute, np.dtype(np.float64)):
            yield [dense], dict.fromkeys(chosen, np.full((128, 1), 0.25, dtype))


def _size_classes(
    definition: Definition, fmt: Format
) -> Iterator[tuple[list[Array], dict[str, object]]]:
    """A device has kernels for rows that fill a power of two, and for those that fall short."""
    if isinstance(definition, RowFunction):
        for length in (each << bits for bits in range(1, 12) for each in (3, 4)):
            x = np.full((2, length), 0.5, fmt.dtype)
            yield [x], dict.fromkeys(definition.learned, x[0])


def _compile(label: str, fmt: Format, is_device: bool) -> None:
    def call(inputs: list[Array], arguments: dict[str, object], *, has_variants: bool) -> None:
        forward, examples = targets.load(label, inputs[0])
        backward = getattr(numbact, f"{forward.__name__}_backward")
        if is_device:
            forward, backward = run_on_device(forward), run_on_device(backward)
        y = forward(*inputs, **examples | arguments)
        backward(y, *inputs, **examples | arguments)
        if has_variants:
            forward(*inputs, **examples | arguments, out=np.stack([y, y], -1)[..., 0])
            for grad in (y.astype(fmt.compute), 1.0):
                backward(grad, *inputs, **examples | arguments)

    for route in _routes(CATALOGUE[label], fmt):
        call(*route, has_variants=True)
    for route in _size_classes(CATALOGUE[label], fmt) if is_device else ():
        call(*route, has_variants=False)


def run(arguments: argparse.Namespace) -> int:
    # Names that follow --dtype land among its values.
    words = [word for each in arguments.dtype for word in each.split(",")]
    names = arguments.names + [word for word in words if word in CATALOGUE]
    try:
        chosen = [name for word in words if word not in CATALOGUE for name in dtype_names(word)]
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"--dtype {error}") from None
    for name in names:
        if name not in CATALOGUE:
            raise UsageError(f"{name!r} is no built-in (see numbact list); only those are cached")
    labels = [k for k, each in CATALOGUE.items() if k in names or each.name in names or not names]
    if (folder := cache.writable_folder()) is None:
        raise UsageError("the cache cannot be written: set NUMBACT_CACHE_DIR to a place that can")
    formats = [fmt for fmt in FORMATS.values() if fmt.name in chosen or not chosen]
    try:
        toolkit.runtime() if arguments.device == "cuda" else scheduler.worker_loop()
    except toolkit.CudaUnavailableError as error:
        raise UsageError(str(error)) from None
    for label, fmt in progress(list(product(labels, formats)), "Compiling"):
        _compile(label, fmt, arguments.device == "cuda")
    print_lines(f"{len(list(folder.glob('*.kernel')))} kernels in {folder}")
    return 0
