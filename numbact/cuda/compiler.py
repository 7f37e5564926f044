"""From a kernel's source to a kernel on a device, once for each process.

Numba's disk cache is left off: it serves stale code once a helper in another file has changed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numba
from numba import types

from numbact.codegen.bridge import as_intrinsic
from numbact.codegen.compilation import compiling
from numbact.codegen.symbolic import Value
from numbact.core.dtypes import Format
from numbact.cuda import toolkit
from numbact.cuda.driver import Launcher

Capability = tuple[int, int]

_OLDEST = (7, 5)
_CODES = {types.int64: "q", types.float32: "f", types.float64: "d"}


@dataclass(frozen=True, eq=False)
class KernelSpec:
    name: str
    signature: tuple[types.Type, ...]  # scalars and tuples of them, which a launch passes flat
    source: Callable[[Capability], Callable[..., None]]  # gives a function for `@cuda.jit`

    def function(self, capability: Capability) -> Callable[..., None]:
        function = self.source(capability)
        function.__name__ = function.__qualname__ = self.name
        return function


def traced_kernel(
    name: str, body: Callable[..., None], words: Sequence[int], numbers: int, fmt: Format
) -> KernelSpec:
    """`body` gets the capability, a list of integers for each of `words`, and a list of floats.

    The lists have those lengths, and the floats are of the compute type.
    """
    kinds = [types.int64] * sum(words) + [numba.from_dtype(fmt.compute)] * numbers

    def source(capability: Capability) -> Callable[..., None]:
        def grouped(*values: Value) -> None:
            rest = iter(values)
            body(capability, *([*islice(rest, length)] for length in (*words, numbers)))

        traced = as_intrinsic(grouped, types.none, *kinds)

        def kernel(arguments: tuple[float, ...]) -> None:
            traced(arguments)

        return kernel

    return KernelSpec(name, (types.Tuple(kinds),), source)


LAUNCHERS: dict[tuple[KernelSpec, int], Launcher] = {}


def launcher_for(spec: KernelSpec, device: int) -> Launcher:
    """The device must be current."""
    key = spec, device
    if key not in LAUNCHERS:
        with compiling():
            if key not in LAUNCHERS:
                LAUNCHERS[key] = _compiled(spec, device)
    return LAUNCHERS[key]


def _compiled(spec: KernelSpec, device: int) -> Launcher:
    cuda = toolkit.runtime()
    capability = tuple(cuda.gpus[device].compute_capability)
    if capability < _OLDEST:
        raise toolkit.CudaUnavailableError(
            "numbact needs a GPU of compute capability {}.{} or later; ".format(*_OLDEST)
            + "got {}.{}".format(*capability)
        )
    # Without link-time optimisation, the PTX that the tests execute is the PTX that runs.
    kernel = cuda.jit(spec.function(capability), lto=False, debug=False).compile(spec.signature)
    return Launcher(kernel, [_CODES[each] for each in _scalars(spec.signature)])


def _scalars(kinds: Sequence[types.Type]) -> Iterator[types.Type]:
    for kind in kinds:
        yield from _scalars(kind) if isinstance(kind, types.BaseTuple) else [kind]
