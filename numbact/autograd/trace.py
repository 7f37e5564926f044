"""Tracing: values that remember how they were computed.

Each tape is a `Trace`, and a later one is an inner one. A value that several tapes watch is
wrapped once for each, the innermost tape outside. An operation unwraps that tape's operands and
calls itself, so every tape records it, and none mistakes another's variables for its own.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from numbact.autograd.checksums import checksum
from numbact.core.dtypes import format_for, is_float
from numbact.core.operands import namespace

if TYPE_CHECKING:
    from numbact.autograd.views import View

# (the gradient of the result, the result, the operands, positions) -> a gradient for each position.
# A gradient may still have the result's shape, and None stands for zero.
Pullback = Callable[[Any, Any, Sequence[Any], Sequence[int]], Iterable[Any]]

# (the pullback, the result, the operands, the watched positions, the arrays read with checksums)
Step = tuple[Pullback, Any, Sequence[Any], Sequence[int], Sequence[tuple[Any, int]]]

RESULT = -1

_clock = count()


class Rule(NamedTuple):
    """How to differentiate an operation. What the pullback does not read reaches it as None."""

    pullback: Pullback
    # From the watched positions, those of the operands that it reads, and perhaps RESULT.
    # Without this it reads every operand.
    reads: Callable[[Sequence[int]], Iterable[int]] | None = None


class Trace:
    __slots__ = ("is_live", "is_open", "level", "stale")

    def __init__(self) -> None:
        self.level = next(_clock)
        self.is_open = True  # its with block, or the function being differentiated, is running
        self.is_live = True  # it records
        # Arrays that NumPy would have overwritten, and that the tape left as they were.
        # They are listed under the id of the memory's owner.
        self.stale: dict[int, list[Any]] = {}

    def finish(self) -> None:
        self.is_live = self.is_open = False
        self.stale.clear()

    def add_stale(self, array: Any) -> None:
        if self.is_live:
            self.stale.setdefault(_owner(array), []).append(array)


class Node:
    """A result's place in the graph. It is younger than its parents, which orders the sweep."""

    __slots__ = ("birth", "fmt", "parents", "shape", "step")

    def __init__(
        self, value: Any, parents: Sequence["Node"] = (), step: Step | None = None
    ) -> None:
        self.birth = next(_clock)
        self.shape, self.fmt = value.shape, format_for(value.dtype)
        self.parents = parents
        self.step = step


class Traced:
    """A value on one tape. `inner` is an array, or a value on an earlier tape.

    `inner` and `node` never change. After an update in place, `view` has the present value.
    """

    __slots__ = ("_inner", "_is_number", "_labels", "_node", "_trace", "_view")
    # What each NumPy function does with such values. The modules of rules fill it.
    _operations: ClassVar[dict[Any, Callable[..., Any]]] = {}

    def __init__(self, inner: Any, trace: Trace, node: Node) -> None:
        self._inner, self._trace, self._node = inner, trace, node
        self._view: View | None = None
        self._labels: Any = None  # the pandas or xarray object that it would be off the tape
        self._is_number = False  # a number was watched, which `inner` holds as an array


def implements(*keys: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        Traced._operations.update(dict.fromkeys(keys, function))
        return function

    return register


def latest(value: Any) -> Any:
    """`value` after every update in place of it, its aliases or its views."""
    if isinstance(value, Traced) and (view := value._view) is not None and view.storage.version:
        return view.read()
    return value


def plain(value: Any) -> Any:
    """`value` as no tape sees it."""
    value = latest(value)
    while isinstance(value, Traced):
        value = value._inner
    return value


def current(value: Any) -> Any:
    """`value` without the wrappers of finished tapes."""
    value = latest(value)
    while isinstance(value, Traced) and not value._trace.is_live:
        value = value._inner
    return value


def snapshot(value: Any) -> Any:
    """The present value, in a wrapper of its own that no update of `value` reaches."""
    value = latest(value)
    if not isinstance(value, Traced):
        return value
    return type(value)(value._inner, value._trace, value._node)


def apply(forward: Callable[..., Any], rule: Rule, *operands: Any) -> Any:
    """`forward` on the plain operands, recorded on every tape that watches one of them."""
    values, top = list(operands), None
    for position, value in enumerate(operands):
        if isinstance(value, Traced):
            if value._view is not None or not value._trace.is_live:
                value = values[position] = current(value)
            if isinstance(value, Traced) and (top is None or value._trace.level > top._trace.level):
                top = value
    if top is None:
        return forward(*values)
    trace, positions, parents, is_nested = top._trace, [], [], False
    for position, value in enumerate(values):
        if isinstance(value, Traced):
            if value._trace is trace:
                positions.append(position)
                parents.append(value._node)
                value = values[position] = value._inner
            else:
                values[position] = snapshot(value)
            is_nested = is_nested or isinstance(value, Traced)
    if trace.stale:
        refuse_stale(trace, values)
    result = apply(forward, rule, *values) if is_nested else forward(*values)
    if not is_float(dtype := getattr(result, "dtype", np.dtype(object))):
        name = getattr(forward, "__name__", "this operation")
        raise TypeError(f"{name} gave dtype {dtype}; the tape takes real floats only")
    return type(top)(result, trace, Node(result, parents, _step(rule, result, values, positions)))


def _step(rule: Rule, result: Any, operands: list[Any], positions: list[int]) -> Step:
    values = [*operands, result]
    kept: list[Any] = [None] * len(values)
    checksums = []
    for position in range(len(operands)) if rule.reads is None else rule.reads(positions):
        array = kept[position] = values[position]
        if isinstance(array, Traced):
            array = plain(array)
        # A number cannot change, and reading a device's array would wait for the device.
        if isinstance(array, np.ndarray):
            checksums.append((array, checksum(array)))
    return rule.pullback, kept.pop(), kept, positions, checksums


def overlap(a: Any, b: Any) -> bool:
    """Whether two plain values have an element in the same memory."""
    both = all(hasattr(each, "strides") and not np.isscalar(each) for each in (a, b))
    return both and namespace(a) is namespace(b) and bool(np.shares_memory(a, b))


def _owner(array: Any) -> int:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return id(array)


def refuse_stale(trace: Trace, values: Iterable[Any]) -> None:
    arrays = [array for array in map(plain, values) if hasattr(array, "strides")]
    if any(overlap(a, stale) for a in arrays for stale in trace.stale.get(_owner(a), ())):
        raise TypeError(
            "this array shares memory with a watched value that was updated in place, and the "
            "tape cannot carry the update over to it: write x = x + y in place of x += y"
        )
