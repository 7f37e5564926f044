"""The few calls into the CUDA driver. None of them waits for the device."""

import ctypes
import importlib
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from numbact.codegen.internals import cuda_function_handle
from numbact.cuda import toolkit

DEFAULT_STREAM = 1  # the legacy one, which is ordered with every other default stream
BLOCK = 256
_MOST_ARGUMENTS = 512  # a kernel can take 4 KiB of them


@cache
def _api() -> Any:
    toolkit.runtime()
    return importlib.import_module("cuda.bindings.driver")


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    outcome = function(*arguments)
    if outcome[0]:
        raise RuntimeError(f"the CUDA driver's {function.__name__} failed: {outcome[0].name}")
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


@cache
def _context(device: int) -> Any:
    """The primary context, which CuPy, PyTorch and Numba share."""
    return toolkit.runtime().gpus[device].get_primary_context().handle


def enter(device: int) -> bool:
    """Make the device current on this thread. True if `leave` must undo that."""
    api, context = _api(), _context(device)
    if int(_call(api.cuCtxGetCurrent)) == int(context):
        return False
    _call(api.cuCtxPushCurrent, context)
    return True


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


class _Slots(threading.local):
    """Eight bytes for each argument of a launch, and the table of their addresses."""

    def __init__(self) -> None:
        self.values = (ctypes.c_int64 * _MOST_ARGUMENTS)()
        first = ctypes.addressof(self.values)
        self.table = (ctypes.c_void_p * _MOST_ARGUMENTS)(
            *range(first, first + 8 * _MOST_ARGUMENTS, 8)
        )
        self.address = ctypes.addressof(self.table)


_slots = _Slots()


class Launcher:
    """Launches a loaded kernel. Numba's own way costs tens of microseconds of Python."""

    def __init__(self, kernel: Any, codes: Sequence[str]) -> None:
        """`codes` has `struct`'s letter for each scalar that the kernel takes."""
        self.kernel = kernel  # owns the code
        self._function = _api().CUfunction(cuda_function_handle(kernel))
        self._launch = _api().cuLaunchKernel
        padded = (f"{code}{8 - struct.calcsize(code)}x" for code in codes)
        self._pack = struct.Struct("<" + "".join(padded)).pack_into

    def __call__(self, stream: int, threads: int, arguments: Sequence[float]) -> None:
        self._pack(_slots.values, 0, *arguments)
        blocks, table = -(-threads // BLOCK), _slots.address
        _call(self._launch, self._function, blocks, 1, 1, BLOCK, 1, 1, 0, stream, table, 0)
