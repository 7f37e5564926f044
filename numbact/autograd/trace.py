"""Tracing: values that remember how they were computed.

Each tape is a `Trace`, and a later one is an inner one. A value that several tapes watch is
wrapped once for each, the innermost tape outside. An operation unwraps that tape's operands and
calls itself, so every tape records it, and none mistakes another's variables for its own.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any, ClassVar

from numbact.dtypes import format_for, is_float

# (the gradient of the result, the result, the operands, positions) -> a gradient for each position.
# A gradient may still have the result's shape, and None stands for zero.
Pullback = Callable[[Any, Any, Sequence[Any], Sequence[int]], Iterable[Any]]

_clock = count()


class Trace:
    __slots__ = ("is_live", "is_open", "level")

    def __init__(self) -> None:
        self.level = next(_clock)
        self.is_open = True  # its with block, or the function being differentiated, is running
        self.is_live = True  # it records


class Node:
    """A result's place in the graph. It is younger than its parents, which orders the sweep."""

    __slots__ = ("birth", "form", "parents", "shape", "step")

    def __init__(self, value: Any, parents: Sequence["Node"] = (), step: Any = None) -> None:
        self.birth = next(_clock)
        self.shape, self.form = value.shape, format_for(value.dtype)
        self.parents = parents
        self.step: tuple[Pullback, Any, Sequence[Any], Sequence[int]] | None = step


class Traced:
    """A value on one tape. `inner` is an array, or a value on an earlier tape."""

    __slots__ = ("_inner", "_node", "_trace")
    # What each NumPy function does with such values. The modules of rules fill it.
    _operations: ClassVar[dict[Any, Callable[..., Any]]] = {}

    def __init__(self, inner: Any, trace: Trace, node: Node) -> None:
        self._inner, self._trace, self._node = inner, trace, node


def implements(*keys: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        Traced._operations.update(dict.fromkeys(keys, function))
        return function

    return register


def plain(value: Any) -> Any:
    """`value` as no tape sees it."""
    while isinstance(value, Traced):
        value = value._inner
    return value


def current(value: Any) -> Any:
    """`value` without the wrappers of finished tapes."""
    while isinstance(value, Traced) and not value._trace.is_live:
        value = value._inner
    return value


def apply(forward: Callable[..., Any], pullback: Pullback, *operands: Any) -> Any:
    """`forward` on the plain operands, recorded on every tape that watches one of them."""
    values, top = list(operands), None
    for position, value in enumerate(operands):
        if isinstance(value, Traced):
            value = values[position] = current(value)
            if isinstance(value, Traced) and (top is None or value._trace.level > top._trace.level):
                top = value
    if top is None:
        return forward(*values)
    trace, positions, parents = top._trace, [], []
    for position, value in enumerate(values):
        if isinstance(value, Traced) and value._trace is trace:
            positions.append(position)
            parents.append(value._node)
            values[position] = value._inner
    result = apply(forward, pullback, *values)
    if not is_float(result.dtype):
        name = getattr(forward, "__name__", "this operation")
        raise TypeError(f"{name} gave dtype {result.dtype}; the tape takes real floats only")
    return type(top)(result, trace, Node(result, parents, (pullback, result, values, positions)))
