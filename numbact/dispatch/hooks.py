"""Operands that take a call over: values on the tape, and other libraries' containers."""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from numbact.core.call import Call
from numbact.core.operands import USUAL_TYPES, along_axis

# Other libraries' classes, which cannot be given a `__numbact__` method, by (package, name).
# Each has a module in `interop`. One that can hold another comes before it.
_CONTAINERS = {
    "xarray": {("xarray", "DataArray"), ("xarray", "Dataset"), ("xarray", "Variable")},
    "pandas": {("pandas", "DataFrame"), ("pandas", "Series")},
    "dask": {("dask", "Array")},
    "masked": {("numpy", "MaskedArray")},
}


def align_by_position(weight: Any, x: Any, axis: int) -> object:
    """`along_axis`, for which a labelled weight counts as its values."""
    has_reshape = callable(getattr(weight, "reshape", None))
    return along_axis(weight if has_reshape else np.asarray(weight), x, axis)


class Hook(NamedTuple):
    rank: int  # the lowest is handed the call; 0 is a class's own method
    handle: Callable[[object, Call], object]  # is given the operand that has the hook
    # Takes (weight, an x of this class, axis). Without one, `handle` gets an `Aligned` as it is.
    align_weight: Callable[[object, object, int], object] | None


@lru_cache(256)
def _hook_of_kind(kind: type) -> Hook | None:
    if handle := getattr(kind, "__numbact__", None):
        return Hook(0, handle, getattr(kind, "_align_weight", align_by_position))
    lineage = {(each.__module__.partition(".")[0], each.__name__) for each in kind.__mro__}
    for rank, (module, classes) in enumerate(_CONTAINERS.items(), 1):
        if lineage & classes:
            adapter = import_module(f"numbact.interop.{module}")
            return Hook(rank, adapter.handle, getattr(adapter, "align_weight", align_by_position))
    return None


def hook_of(value: object) -> Hook | None:
    kind: type = type(value)
    return None if kind in USUAL_TYPES else _hook_of_kind(kind)
