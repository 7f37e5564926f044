"""One tape's record, as both `Tape` and the function transforms use it."""

from typing import Any

import numpy as np

from numbact.autograd.sweep import sweep
from numbact.autograd.trace import Node, Trace, Traced, current
from numbact.autograd.trees import leaves, map_leaves, with_leaves
from numbact.autograd.variable import Variable
from numbact.operands import check_broadcast, format_of, real_array


def as_real(name: str, value: Any) -> Any:
    """A watched value, or an array in one of the four floating-point types."""
    if isinstance(value := current(value), Traced):
        return value
    array = real_array(name, value)
    return array.astype(format_of(array).dtype, copy=False)


def watch(trace: Trace, tree: Any) -> Any:
    def watch_leaf(leaf: Any) -> Variable:
        value = as_real("a watched value", leaf)
        if isinstance(value, Variable) and value._trace is trace:
            return value
        if isinstance(value, Traced) and value._trace.level > trace.level:
            raise ValueError("a tape cannot watch a value of a tape that was entered after it")
        return Variable(value, trace, Node(value))

    return map_leaves(watch_leaf, tree)


def locate(trace: Trace, y: Any) -> tuple[Any, Node | None]:
    """y as earlier tapes see it, and its place on this one, if it has any."""
    while isinstance(y, Traced) and y._trace.level > trace.level:
        if y._trace.is_open:
            raise ValueError(
                "y is watched by a tape that was entered later and is still open, and which "
                "would miss this gradient: leave its with block first"
            )
        y = y._inner
    if isinstance(y, Traced) and y._trace is trace:
        return y._inner, y._node
    return as_real("y", y), None


def seed_for(y: Any, grad: Any) -> Any:
    if grad is None:
        if y.shape:
            raise ValueError(
                f"y must be a scalar; got shape {y.shape}: sum it, or give its gradient as grad"
            )
        return np.ones((), y.dtype)
    seed = as_real("grad", grad)
    check_broadcast("grad", seed, y.shape, "y")
    return np.broadcast_to(seed, y.shape)


def gradients(end: Node | None, seed: Any, sources: Any, *, release: bool) -> Any:
    nodes = [source._node for source in leaves(sources)]
    return with_leaves(sources, sweep(end, seed, nodes, release=release))
