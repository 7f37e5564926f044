"""Who runs a call: an operand's own hook, a device, or the host."""

from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from numbact.core.operands import USUAL_TYPES, along_axis, is_on_device, namespace, real_array
from numbact.cpu.call import HostCall

# Other libraries' classes, which cannot be given a `__numbact__` method, by (package, name).
# Each has a module in `interop`. One that can hold another comes before it.
_CONTAINERS = {
    "xarray": {("xarray", "DataArray"), ("xarray", "Dataset"), ("xarray", "Variable")},
    "pandas": {("pandas", "DataFrame"), ("pandas", "Series")},
    "dask": {("dask", "Array")},
    "masked": {("numpy", "MaskedArray")},
}


class Hook(NamedTuple):
    rank: int  # the lowest is handed the call; 0 is a class's own method
    handle: Callable[[Any, Any], Any]  # (the operand, the request)
    align_weight: Callable[[Any, Any, int], Any] = along_axis  # for an x of this class


@lru_cache(256)
def _hook_of_kind(kind: Any) -> Hook | None:
    if hasattr(kind, "__numbact__"):
        return Hook(0, kind.__numbact__, getattr(kind, "_align_weight", along_axis))
    lineage = {(each.__module__.partition(".")[0], each.__name__) for each in kind.__mro__}
    for rank, (module, classes) in enumerate(_CONTAINERS.items(), 1):
        if lineage & classes:
            container = import_module(f"numbact.interop.{module}")
            return Hook(rank, container.handle, getattr(container, "align_weight", along_axis))
    return None


def hook_of(value: Any) -> Hook | None:
    kind: Any = type(value)
    return None if kind in USUAL_TYPES else _hook_of_kind(kind)


def submit(request: Any, *operands: Any) -> Any:
    """Run it, or hand it to an operand that has a hook."""
    chosen = None
    for value in operands:
        if (hook := hook_of(value)) and (chosen is None or hook.rank < chosen[0].rank):
            chosen = hook, value
    return request.run() if chosen is None else chosen[0].handle(chosen[1], request)


def operand(name: str, value: Any) -> Any:
    """`value` as something that has a shape, as NumPy's arrays do, wherever its elements are."""
    if type(value) is np.ndarray:
        return real_array(name, value)
    if hook_of(value):
        return value
    if not is_on_device(value):
        return real_array(name, value)
    return cuda("libraries").view_of(name, value) if namespace(value) is np else value


def call_for(*operands: Any) -> Any:
    """A `DeviceCall` if any operand is on a device, and otherwise a `HostCall`."""
    return cuda("call").DeviceCall() if any(map(is_on_device, operands)) else HostCall()


@cache
def cuda(module: str) -> Any:
    return import_module(f"numbact.cuda.{module}")
