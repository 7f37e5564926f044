"""Tracing: values that record how they were computed.

Each tape is a `Trace`, and a tape that is entered later is nested inside the earlier ones. A value
that several tapes watch has one wrapper for each, and the innermost tape's wrapper is on the
outside. `apply` removes that wrapper and calls itself. So every tape records the operation, and
none mistakes another tape's variables for its own.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeVar, cast, overload

import numpy as np

from numbact.autograd.checksums import checksum
from numbact.autograd.types import Gradients, Operand, Value
from numbact.core.dtypes import Array, Format, format_for, is_float
from numbact.core.operands import namespace

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from numbact.autograd.variable import Variable
    from numbact.autograd.views import View

_Function = TypeVar("_Function", bound=Callable[..., object])

# (the gradient of the result, the result, the operands, positions) -> a gradient for each position.
# A gradient may still have the result's shape, and None stands for zero.
Pullback = Callable[[Value, Value, Sequence[Value], Sequence[int]], Gradients]

# What a node saves for the backward pass: (the pullback, the result, the operands, the positions of
# the watched operands, each array that the pullback reads with its checksum).
Step = tuple[Pullback, Value, Sequence[Value], Sequence[int], Sequence[tuple[Array, int]]]

# The pullback of a kernel with any number of results, which converts as it reads and writes:
# (the gradient of each result that has one, in any format, the operands, the format that is wanted
# for the gradient at each position) -> those gradients.
JointPullback = Callable[[Mapping[int, Value], Sequence[Value], Mapping[int, Format]], Gradients]

RESULT = -1

_counter, _OBJECT = count(), np.dtype(object)


class Rule(NamedTuple):
    """How to differentiate an operation. Values that it does not read are passed as None."""

    pullback: Pullback
    # Maps the positions of the watched operands to those of the values that the pullback reads,
    # where RESULT stands for the result. By default it reads every operand.
    reads: Callable[[Sequence[int]], Iterable[int]] | None = None


class Trace:
    """The state of one tape. A higher `level` is a more deeply nested tape."""

    __slots__ = ("is_live", "is_open", "level", "may_look_ahead", "stale")

    def __init__(self) -> None:
        self.level = next(_counter)
        self.is_open = True  # its with block, or the function being differentiated, is running
        self.is_live = True  # it still records operations
        # Its gradient is sure to be taken, once, so a step may compute its share beforehand.
        self.may_look_ahead = False
        # Arrays that an in-place update would have overwritten in NumPy. The tape left them
        # unchanged, so using one is an error. The key is the id of the object that owns the memory.
        self.stale: dict[int, list[Array]] = {}

    def finish(self) -> None:
        self.is_live = self.is_open = False
        self.stale.clear()

    def add_stale(self, array: Array) -> None:
        if self.is_live:
            self.stale.setdefault(_owner(array), []).append(array)


class Node:
    """A node of the graph. Its sequence number is above its parents', a topological order."""

    __slots__ = ("fmt", "is_leaf", "parents", "sequence_number", "shape", "step", "uses")

    def __init__(
        self, value: Value, parents: Sequence["Node"] = (), step: Step | None = None
    ) -> None:
        self.sequence_number = next(_counter)
        self.shape, self.fmt = value.shape, format_for(value.dtype)
        self.parents, self.is_leaf = parents, not parents
        self.step = step
        self.uses = 0  # as an operand, or as a result of the whole function


class Joint(Node):
    """A step with several results, each of which is a `Member`."""

    __slots__ = ()

    def __init__(self, parents: Sequence[Node], step: Step) -> None:
        self.sequence_number, self.parents, self.step, self.uses = next(_counter), parents, step, 0


class Member(Node):
    __slots__ = ("number",)

    def __init__(self, value: Value, joint: Joint, number: int) -> None:
        Node.__init__(self, value, (joint,))
        self.number = number


def gradient_format(node: Node, uses: int = 0) -> Format:
    """A gradient that nothing is added to, and that goes no further, can be rounded at once.

    `uses` are those that are yet to be recorded.
    """
    return node.fmt if node.is_leaf and node.uses + uses == 1 else node.fmt.computing


class Traced:
    """A value on one tape. `inner` is an array, or a value on an earlier tape.

    `inner` and `node` never change. After an update in place, `view` has the present value.
    """

    __slots__ = ("_inner", "_is_argument", "_is_number", "_labels", "_node", "_trace", "_view")
    # The tape's version of each NumPy function. The rule modules fill it through `implements`.
    _operations: ClassVar[dict[object, Callable[..., object]]] = {}

    def __init__(self, inner: Value, trace: Trace, node: Node) -> None:
        self._inner, self._trace, self._node = inner, trace, node
        self._view: View | None = None
        # The pandas or xarray object that this value would be without the tape.
        self._labels: pd.Series | pd.DataFrame | xr.DataArray | None = None
        self._is_number = False  # a number was watched, which `inner` holds as an array
        self._is_argument = False  # it stands for an array that the caller may still use


def implements(*keys: object) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        Traced._operations.update(dict.fromkeys(keys, function))
        return function

    return register


@overload
def latest(value: Value | Traced) -> Value: ...
@overload
def latest(value: object) -> object: ...
def latest(value: object) -> object:
    """The present value, after all in-place updates of it, its aliases and its views."""
    if isinstance(value, Traced) and (view := value._view) is not None and view.storage.version:
        return view.read()
    return value


@overload
def plain(value: Value | Traced) -> Array: ...
@overload
def plain(value: object) -> object: ...
def plain(value: object) -> object:
    """The present value without any tape's wrapper."""
    if isinstance(value, Traced) and value._view is not None:
        value = latest(value)
    while isinstance(value, Traced):
        value = value._inner
    return value


@overload
def current(value: Value | Traced) -> Value: ...
@overload
def current(value: object) -> object: ...
def current(value: object) -> object:
    """`value` without the wrappers of finished tapes."""
    if isinstance(value, Traced) and value._view is not None:
        value = latest(value)
    while isinstance(value, Traced) and not value._trace.is_live:
        value = value._inner
    return value


@overload
def snapshot(value: Value | Traced) -> Value: ...
@overload
def snapshot(value: object) -> object: ...
def snapshot(value: object) -> object:
    """The present value in a new wrapper, which later in-place updates do not affect."""
    if not isinstance(value, Traced) or not isinstance(value := latest(value), Traced):
        return value
    return type(value)(value._inner, value._trace, value._node)


def apply(forward: Callable[..., Value], rule: Rule, *operands: Operand | None) -> Value:
    """Run `forward` on the plain operands, and record it on each tape that watches one."""
    values = list(operands)
    if (innermost := _innermost(values)) is None:
        return forward(*values)
    positions, parents, is_nested = _unwrap(innermost._trace, values)
    result = apply(forward, rule, *values) if is_nested else forward(*values)
    if not is_float(dtype := getattr(result, "dtype", _OBJECT)):
        name = getattr(forward, "__name__", "this operation")
        raise TypeError(f"{name} gave dtype {dtype}; the tape takes real floats only")
    node = Node(result, parents, _step(rule, result, values, positions))
    return type(innermost)(result, innermost._trace, node)


def apply_jointly(
    results: tuple[Value, ...], pullback: JointPullback, operands: Sequence[Operand | None]
) -> tuple[Value, ...]:
    """Record a kernel that has run. Its results are fresh, and its pullback does not read them."""
    values = list(operands)
    if (innermost := _innermost(values)) is None:
        return results
    kind, trace = type(innermost), innermost._trace
    positions, parents, is_nested = _unwrap(trace, values)
    results = apply_jointly(results, pullback, values) if is_nested else results
    joint = Joint(parents, _step(Rule(cast("Pullback", pullback)), None, values, positions))
    return tuple(
        [
            kind(each, trace, Member(each, joint, number)) if is_float(each.dtype) else each
            for number, each in enumerate(results)
        ]
    )


def _innermost(values: list[Operand | None]) -> "Variable | None":
    """One on the most deeply nested tape. This also replaces each value by its present one."""
    innermost = None
    for position, value in enumerate(values):
        if isinstance(value, Traced):
            if value._view is not None or not value._trace.is_live:
                value = values[position] = current(value)
            if isinstance(value, Traced) and (
                innermost is None or value._trace.level > innermost._trace.level
            ):
                innermost = value
    return innermost


def _unwrap(trace: Trace, values: list[Operand | None]) -> tuple[list[int], list[Node], bool]:
    """Remove this tape's wrappers. Gives their positions and nodes, and whether others are left."""
    positions, parents, is_nested = [], [], False
    for position, value in enumerate(values):
        if isinstance(value, Traced):
            if value._trace is trace:
                positions.append(position)
                parents.append(value._node)
                value._node.uses += 1
                value = values[position] = value._inner
            else:
                values[position] = snapshot(value)
            is_nested = is_nested or isinstance(value, Traced)
    if trace.stale:
        refuse_stale(trace, values)
    return positions, parents, is_nested


def _step(
    rule: Rule, result: Value | None, operands: list[Operand | None], positions: list[int]
) -> Step:
    values = [*operands, result]
    kept: list[Operand | None] = [None] * len(values)
    checksums = []
    for position in range(len(operands)) if rule.reads is None else rule.reads(positions):
        array = kept[position] = values[position]
        while isinstance(array, Traced):
            array = array._inner
        # Only host arrays get a checksum. A number cannot change, and reading a device array would
        # wait for the device.
        if isinstance(array, np.ndarray):
            checksums.append((array, checksum(array)))
    # A pullback is typed for the values that it reads. It never touches the None of the others.
    return rule.pullback, kept.pop(), kept, positions, checksums  # type: ignore[return-value]


def overlap(a: object, b: object) -> bool:
    """Whether two plain values have an element in the same memory."""
    both = all(hasattr(each, "strides") and not np.isscalar(each) for each in (a, b))
    return both and namespace(a) is namespace(b) and bool(np.shares_memory(a, b))


def _owner(array: object) -> int:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return id(array)


def refuse_stale(trace: Trace, values: Iterable[object]) -> None:
    """Raise if a value shares memory with an array that an in-place update has made stale."""
    if not trace.stale:
        return
    arrays = [array for array in map(plain, values) if hasattr(array, "strides")]
    if any(overlap(a, stale) for a in arrays for stale in trace.stale.get(_owner(a), ())):
        raise TypeError(
            "this array shares memory with a watched value that was updated in place, and the "
            "tape cannot carry the update over to it: write x = x + y in place of x += y"
        )
