"""The few calls into the CUDA driver."""

import importlib
import struct
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from numbact.cuda import toolkit

DEFAULT_STREAM = 1  # the legacy one, which is ordered with every other default stream
PER_THREAD_STREAM = 2
BLOCK = 256


@cache
def _api() -> Any:
    toolkit.runtime()
    return importlib.import_module("cuda.bindings.driver")


def failure(name: str, status: Any) -> RuntimeError:
    return RuntimeError(f"the CUDA driver's {name} failed: {_api().CUresult(status).name}")


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    outcome = function(*arguments)
    if outcome[0]:
        raise failure(function.__name__, outcome[0])
    return outcome[-1]


def device_of(name: str, address: int) -> int:
    api = _api()
    attribute = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, device = api.cuPointerGetAttribute(attribute, address)
    if status:
        raise ValueError(
            f"{name} must lie in CUDA memory; got address {address:#x} ({status.name})"
        )
    return int(device)


def current_device() -> int:
    return int(toolkit.runtime().get_current_device().id)


# Each device's primary context, which CuPy, PyTorch and Numba share, when it was last asked for.
_contexts: dict[int, int] = {}


def enter(device: int) -> bool:
    """Make the device current on this thread. True if `leave` must undo that."""
    api = _api()
    if (current := int(_call(api.cuCtxGetCurrent))) == _contexts.get(device):
        return False
    # It is asked for again, because `cuda.close()` may have replaced it.
    context = toolkit.runtime().gpus[device].get_primary_context().handle
    _contexts[device] = int(context)
    if current != int(context):
        _call(api.cuCtxPushCurrent, context)
    return current != int(context)


def leave() -> None:
    _call(_api().cuCtxPopCurrent)


def order(first: int, then: int) -> None:
    """Hold later work on stream `then` back until `first` has done what it has been given."""
    api = _api()
    event = _call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    try:
        _call(api.cuEventRecord, event, first)
        _call(api.cuStreamWaitEvent, then, event, 0)
    finally:
        _call(api.cuEventDestroy, event)


def marker(stream: int) -> Any:
    """An event after all that the stream has been given, for `wait_for`."""
    api = _api()
    flags = api.CUevent_flags.CU_EVENT_DISABLE_TIMING | api.CUevent_flags.CU_EVENT_BLOCKING_SYNC
    event = _call(api.cuEventCreate, flags)
    _call(api.cuEventRecord, event, stream)
    return event


def wait_for(event: Any) -> None:
    """The one call that waits. An error means that the work will never run, so it is ignored."""
    _api().cuEventSynchronize(event)
    _api().cuEventDestroy(event)


def allocate(size: int, stream: int) -> int | None:
    """Memory that is there for the stream's later work. None if the device has no memory pools."""
    api = _api()
    status, address = api.cuMemAllocAsync(size, stream)
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"the CUDA device has no room for {size:,} bytes")
    return None if status else int(address)


def free(address: int, stream: int) -> None:
    """After the work on `stream`, and on every stream that is ordered with the default one."""
    if stream > PER_THREAD_STREAM:
        order(stream, DEFAULT_STREAM)
    _call(_api().cuMemFreeAsync, address, DEFAULT_STREAM)


@cache
def launch_address() -> int:
    """That of cuLaunchKernel, for compiled code. Every CUDA since 4.0 has the same one."""
    status, address, _ = _api().cuGetProcAddress(b"cuLaunchKernel", 4000, 0)
    if status or not address:
        raise failure("cuGetProcAddress", status)
    return int(address)


class Code(NamedTuple):
    """A compiled kernel."""

    entry: str
    ptx: str
    cubin: bytes


class Kernel:
    """A loaded kernel, for `LaunchSequence`. Numba's own launch costs tens of microseconds."""

    def __init__(self, code: Code, codes: Sequence[str]) -> None:
        """`codes` has `struct`'s letter for each scalar that the kernel takes."""
        api, self.code = _api(), code
        # A library belongs to no context, so it outlives `cuda.close()`.
        library = _call(api.cuLibraryLoadData, code.cubin, None, None, 0, None, None, 0)
        self.handle = int(_call(api.cuLibraryGetKernel, library, code.entry.encode()))
        self._format = "<" + "".join(f"{code}{8 - struct.calcsize(code)}x" for code in codes)

    def packed(self, arguments: Sequence[float]) -> Sequence[int]:
        """A word for each."""
        return array("q", struct.pack(self._format, *arguments))
