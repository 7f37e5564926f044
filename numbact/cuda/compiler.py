"""From a kernel's source to a kernel on a device, through the compile cache.

As on the CPU, a kernel's key is a hash of its traced IR. Numba's own disk cache is left off: it
serves stale code once a helper in another file has changed.
"""

import hashlib
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numba
import numpy as np
from numba import types

from numbact.codegen import internals
from numbact.codegen.bridge import as_intrinsic
from numbact.codegen.cache import current_store
from numbact.codegen.compilation import compiling
from numbact.codegen.compiler import traced_code
from numbact.codegen.symbolic import Value
from numbact.core.dtypes import Format
from numbact.cuda import toolkit
from numbact.cuda.driver import Code, Kernel

Capability = tuple[int, int]

_TRIPLE = "nvptx64-nvidia-cuda"
_OLDEST = (7, 5)
_CODES = {types.int64: "q", types.float32: "f", types.float64: "d"}


@dataclass(frozen=True, eq=False)
class KernelSpec:
    name: str
    kinds: tuple[types.Type, ...]  # of its scalar arguments
    body: Callable[..., None]  # traced code, which takes the capability and then those

    @property
    def signature(self) -> tuple[types.Type, ...]:
        """One tuple, which a launch passes flat."""
        return (types.Tuple(self.kinds),)

    def function(self, capability: Capability) -> Callable[..., None]:
        """For `@cuda.jit`."""
        traced = as_intrinsic(partial(self.body, capability), types.none, *self.kinds)

        def kernel(arguments: tuple[float, ...]) -> None:
            traced(arguments)

        kernel.__name__ = kernel.__qualname__ = self.name
        return kernel


def traced_kernel(
    name: str, body: Callable[..., None], words: Sequence[int], numbers: int, fmt: Format
) -> KernelSpec:
    """`body` gets the capability, a list of integers for each of `words`, and a list of floats.

    The lists have those lengths, and the floats are of the compute type.
    """

    def grouped(capability: Capability, *values: Value) -> None:
        rest = iter(values)
        body(capability, *([*islice(rest, length)] for length in (*words, numbers)))

    kinds = [types.int64] * sum(words) + [numba.from_dtype(fmt.compute)] * numbers
    return KernelSpec(name, tuple(kinds), grouped)


LOADED: dict[tuple[KernelSpec, int], Kernel] = {}


def loaded_kernel(spec: KernelSpec, device: int) -> Kernel:
    """The device must be current."""
    key = spec, device
    if key not in LOADED:
        with compiling():
            if key not in LOADED:
                LOADED[key] = _compiled(spec, device)
    return LOADED[key]


def _compiled(spec: KernelSpec, device: int) -> Kernel:
    capability = tuple(toolkit.runtime().gpus[device].compute_capability)
    if capability < _OLDEST:
        raise toolkit.CudaUnavailableError(
            "numbact needs a GPU of compute capability {}.{} or later; ".format(*_OLDEST)
            + "got {}.{}".format(*capability)
        )
    return Kernel(_code(spec, capability), [_CODES[each] for each in spec.kinds])


def _code(spec: KernelSpec, capability: Capability) -> Code:
    """A user's own code is not in the traced IR, so its kernels are never stored."""

    def body(*values: Value) -> int:
        spec.body(capability, *values)
        return 0

    dtypes = [np.dtype(kind.name) for kind in spec.kinds]
    text, calls_user_code = traced_code(body, dtypes[0], dtypes, _TRIPLE)
    key = hashlib.sha256(f"{toolkit.versions()} {capability} {text}".encode()).hexdigest()
    name, store = f"cuda_{spec.name}_{key[:32]}", None if calls_user_code else current_store()
    if store and (payload := store.read(name)):
        return Code(*pickle.loads(payload))
    toolkit.check_linker(capability)
    # Without link-time optimisation, the PTX that the tests execute is the PTX that runs.
    function = toolkit.runtime().jit(spec.function(capability), lto=False, debug=False)
    parts = internals.cuda_code(function.compile(spec.signature))
    if store:
        store.write(name, pickle.dumps(parts))
    return Code(*parts)
