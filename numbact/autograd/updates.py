"""Augmented assignment, such as `x += y`, with NumPy's semantics."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from numbact.autograd.indexing import assign
from numbact.autograd.rules import cast
from numbact.autograd.trace import Traced, plain, snapshot
from numbact.autograd.types import Value
from numbact.autograd.views import View, view_of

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
        values = assign(whole, index, values if index else values.reshape(()))
    elif not values.shape or plain(values).strides != plain(whole).strides:
        values = assign(whole, (...,), values)
    view.storage.write(values)
