"""From a kernel's source to a kernel on a device, once for each process.

Numba's disk cache is left off: it serves stale code once a helper in another file has changed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numba import types

from numbact.codegen.compilation import compiling
from numbact.cuda import toolkit
from numbact.cuda.driver import Launcher

Capability = tuple[int, int]

_OLDEST = (7, 5)
_CODES = {types.int64: "q", types.float32: "f", types.float64: "d"}


@dataclass(frozen=True, eq=False)
class KernelSpec:
    name: str
    signature: tuple[Any, ...]  # scalars and tuples of them, which a launch passes flat
    source: Callable[..., None]
    # Where it differs for devices before sm_80, which cannot round to 16 bits in pairs.
    older_source: Callable[..., None] | None = None

    def function(self, capability: Capability) -> Callable[..., None]:
        function = self.older_source if self.older_source and capability < (8, 0) else self.source
        function.__name__ = function.__qualname__ = self.name
        return function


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


def _scalars(kinds: Any) -> Iterator[Any]:
    for kind in kinds:
        yield from _scalars(kind) if isinstance(kind, types.BaseTuple) else [kind]
