"""The steps that `Tape` and the function transforms share: watch, seed and differentiate."""

from collections.abc import Iterable
from typing import cast

import numpy as np

from numbact.autograd.backward_pass import backward_pass
from numbact.autograd.constants import refuse_unknown
from numbact.autograd.labels import label
from numbact.autograd.trace import (
    Node,
    Trace,
    Traced,
    current,
    latest,
    plain,
    refuse_stale,
    snapshot,
)
from numbact.autograd.trees import leaves, map_leaves, with_leaves
from numbact.autograd.types import Tree, Value
from numbact.autograd.variable import Variable
from numbact.autograd.views import is_number, mark_aliased
from numbact.core.dtypes import Array, is_float
from numbact.core.operands import check_broadcast, check_real, format_of, namespace, real_array


def as_real(name: str, value: object) -> Value:
    """`value` unchanged if it is watched, and otherwise as a floating-point array."""
    if type(value) is np.ndarray and is_float(value.dtype) and value.dtype.isnative:
        return value
    if isinstance(value := current(value), Variable):
        return value
    array = real_array(name, value) if namespace(value) is np else cast(Array, value)  # or CuPy's
    check_real(name, array.dtype, value)
    return array.astype(format_of(array).dtype, copy=False)


def watch(trace: Trace, tree: Tree) -> Tree:
    """Wrap each leaf of `tree` in a Variable of this tape."""

    def watch_leaf(leaf: Tree) -> Value:
        if type(leaf) is np.ndarray:  # it has no labels, no arithmetic of its own and no other tape
            watched = Variable(value := as_real("a watched value", leaf), trace, Node(value))
            watched._is_argument = True
            return watched
        refuse_unknown(leaf)
        value = as_real("a watched value", leaf)
        if isinstance(value, Variable) and value._trace is trace:
            return leaf if leaf._trace is trace else snapshot(value)
        if isinstance(value, Traced) and value._trace.level > trace.level:
            raise ValueError("a tape cannot watch a value of a tape that was entered after it")
        watched = Variable(snapshot(value), trace, Node(value))
        watched._is_number = is_number(leaf)
        label(watched, leaf)
        mark_aliased(trace, watched, leaf)
        return watched

    return map_leaves(watch_leaf, tree)


def unwrap_output(trace: Trace, y: object) -> tuple[Value, Node | None]:
    """Remove this tape's wrapper from y. Returns the inner value and its node, if it has one."""
    y = latest(y)
    if trace.stale:
        refuse_stale(trace, [y])
    while isinstance(y, Traced) and y._trace.level > trace.level:
        if y._trace.is_open:
            raise ValueError(
                "y is watched by a tape that was entered later and is still open, and which "
                "would miss this gradient: leave its with block first"
            )
        y = y._inner
    if isinstance(y, Traced) and y._trace is trace:
        y._node.uses += 1
        return snapshot(y._inner), y._node
    return snapshot(as_real("y", y)), None


def seed_for(y: Value, grad: object) -> Value:
    """The gradient of y that starts the backward pass: `grad` broadcast to y, or 1."""
    if type(y) is type(grad) is np.ndarray and y.shape == grad.shape:
        return as_real("grad", grad)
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


def gradients(seeds: Iterable[tuple[Node | None, Value]], sources: Tree, *, release: bool) -> Tree:
    """The gradients in the structure of `sources`, with zeros for a source that was not used."""
    watched = leaves(sources)
    found = backward_pass(
        [(node, seed) for node, seed in seeds if node],
        [source._node for source in watched],
        release=release,
    )
    for number, source in enumerate(watched):
        if found[number] is None:
            found[number] = namespace(plain(source)).zeros(source.shape, source.dtype)[()]
    return with_leaves(sources, found)
