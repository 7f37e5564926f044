"""The steps that `Tape` and the function transforms share: watching, results and seeds."""

from collections.abc import Iterable
from functools import lru_cache
from typing import cast

import numpy as np

from numbact.autograd.constants import refuse_unknown
from numbact.autograd.graph import Node
from numbact.autograd.labels import label
from numbact.autograd.trace import Trace, Traced, current, latest, plain, refuse_stale, snapshot
from numbact.autograd.types import Tree, Value
from numbact.autograd.variable import Variable
from numbact.autograd.views import is_number, mark_aliased
from numbact.core.dtypes import Array, DType, is_float
from numbact.core.operands import check_broadcast, check_real, format_of, namespace, real_array


@lru_cache(64)
def _is_native_float(dtype: DType) -> bool:
    return is_float(dtype) and dtype.isnative


def as_real(name: str, value: object) -> Value:
    """`value` unchanged if it is watched, and otherwise as a floating-point array."""
    if type(value) is np.ndarray and _is_native_float(value.dtype):
        return value
    if isinstance(value := current(value), Variable):
        return value
    array = real_array(name, value) if namespace(value) is np else cast(Array, value)  # or CuPy's
    check_real(name, array.dtype, value)
    return array.astype(format_of(array).dtype, copy=False)


def watch(trace: Trace, leaves: Iterable[Tree]) -> list[Variable]:
    """Each leaf as a Variable of this tape."""
    variables = []
    for leaf in leaves:
        if type(leaf) is np.ndarray:  # it has no labels, no arithmetic of its own and no other tape
            value = leaf if _is_native_float(leaf.dtype) else as_real("a watched value", leaf)
            variables.append(watched := Variable(value, trace, Node(value)))
            watched._is_argument = True
        else:
            variables.append(_watched(trace, leaf))
    return variables


def _watched(trace: Trace, leaf: Tree) -> Tree:
    refuse_unknown(leaf)
    value = as_real("a watched value", leaf)
    if isinstance(value, Traced):
        if value._trace is trace:
            return leaf if leaf._trace is trace else snapshot(value)
        if value._trace.level > trace.level:
            raise ValueError("a tape cannot watch a value of a tape that was entered after it")
        trace.is_nested = True
    watched = Variable(snapshot(value), trace, Node(value))
    watched._is_number = is_number(leaf)
    label(watched, leaf)
    mark_aliased(trace, watched, leaf)
    return watched


def unwrap_output(trace: Trace, y: object) -> tuple[Value, Node | None]:
    """Remove this tape's wrapper from y. Returns the inner value and its node, if it has one."""
    if not isinstance(y, Traced) or y._trace is not trace or y._view is not None or trace.stale:
        y = _without_later_tapes(trace, y)
        if not isinstance(y, Traced) or y._trace is not trace:
            return snapshot(as_real("y", y)), None
    (node := y._node).uses += 1
    return snapshot(y._inner) if trace.is_nested else y._inner, node


def _without_later_tapes(trace: Trace, y: object) -> object:
    refuse_stale(trace, [y := latest(y)])
    while isinstance(y, Traced) and y._trace.level > trace.level:
        if y._trace.is_open:
            raise ValueError(
                "y is watched by a tape that was entered later and is still open, and which "
                "would miss this gradient: leave its with block first"
            )
        y = y._inner
    return y


def seed_for(y: Value, grad: object) -> Value:
    """The gradient of y that starts the backward pass: `grad` broadcast to y, or 1."""
    if type(y) is type(grad) is np.ndarray and y.shape == grad.shape:
        return grad if _is_native_float(grad.dtype) else as_real("grad", grad)
    arrays = namespace(plain(y))
    if grad is None:
        if y.shape:
            raise ValueError(
                f"y must be a scalar; got shape {y.shape}: sum it, or give its gradient as grad"
            )
        one: Array = arrays.array(1, y.dtype)
        return one
    seed = as_real("grad", grad)
    check_broadcast("grad", seed, y.shape, "y")
    if namespace(plain(seed)) is not arrays:
        if arrays is np or seed.ndim or isinstance(seed, Traced):
            raise TypeError("grad must be where y is; got one on the host and one on a device")
        seed = arrays.full((), seed.item(), seed.dtype)
    return np.broadcast_to(seed, y.shape)
