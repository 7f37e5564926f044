"""`x += y` and `x[index] = y`, with NumPy's semantics."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from numbact.autograd.accumulation import assign, index_arrays
from numbact.autograd.constants import refuse_unknown
from numbact.autograd.operations.indexing import frozen_index
from numbact.autograd.rules import as_array, as_operand, cast
from numbact.autograd.trace import Traced, plain, snapshot
from numbact.autograd.types import Index, Like, Operand, Value
from numbact.autograd.views import Storage, View, is_number, view_of

if TYPE_CHECKING:
    from numbact.autograd.variable import Variable


def update(
    target: "Variable", binary: Callable[[Value, object], "Variable"], other: object
) -> Value:
    """Give the target, its aliases and its views the value of `binary(target, other)`.

    The result is a new alias. So when `target` itself is the source of a gradient, it still stands
    for the old value.
    """
    view = view_of(target)
    if not view.is_writable:
        raise ValueError("a broadcast value is read-only: write x = x + y in place of x += y")
    # Copy a view first: a step that saved it would keep the whole old array alive.
    result = binary(target if view.origin is None else target.copy("K"), other)
    if result.shape != target.shape:
        raise ValueError(
            f"an update in place must keep the shape {target.shape}; got a result of shape "
            f"{result.shape}: write x = x + y in place of x += y"
        )
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(
            f"an update in place must keep the dtype {target.dtype}; got a result of dtype "
            f"{result.dtype}, which NumPy does not cast to it"
        )
    _write(view, cast(snapshot(result), target.dtype))
    alias = snapshot(view.read())
    if isinstance(alias, Traced):
        alias._view, alias._labels = view, result._labels
    return alias


def _write(view: View, values: Value) -> None:
    whole = view.storage.value
    if view.origin is not None:
        index = view.index()
        _assign(view.storage, index, values if index else values.reshape(()))
    elif not values.shape or plain(values).strides != plain(whole).strides:
        _assign(view.storage, (...,), values)
    else:
        view.storage.write(values)


def _assign(storage: Storage, index: Index, values: Operand) -> None:
    storage.write(
        assign(storage.value, index, values, in_place=storage.is_private), is_private=True
    )


def set_item(target: "Variable", index: Like, values: Like) -> None:
    """`target[index] = values`, for the target, its aliases and its views."""
    if is_number(target) or target._labels is not None:
        kind = "number" if is_number(target) else "pandas or xarray object: watch its .to_numpy()"
        raise TypeError(f"the tape cannot assign to an item of a {kind}")
    view, index = view_of(target), frozen_index(index)
    if not view.is_writable:
        raise ValueError("assignment destination is read-only: assign to a copy")
    refuse_unknown(values)
    values = snapshot(as_operand(values))
    if isinstance(values, Traced):
        values = _as_assigned(as_array(values), target, index)
    if view.origin is None:
        _assign(view.storage, index, values)
    elif positions := view.index():
        _assign(view.storage, tuple(each[index] for each in positions), values)
    else:  # without axes, the storage has no index that selects nothing
        _write(view, assign(view.read(), index, values))


def _as_assigned(values: Value, target: "Variable", index: Index) -> Value:
    """Without spare axes in front, and without a gradient where a later value overwrites one."""
    places = np.empty(target.shape, np.intp) if index_arrays(index) else None
    shape = np.broadcast_to(0, target.shape)[index].shape if places is None else places[index].shape
    if values.ndim > len(shape) and set(values.shape[: values.ndim - len(shape)]) == {1}:
        values = snapshot(values.reshape(values.shape[values.ndim - len(shape) :]))
    if places is None:
        return values
    places[index] = order = np.arange(math.prod(shape)).reshape(shape)
    is_last = places[index] == order
    return values if is_last.all() else np.where(is_last, values, plain(values))
