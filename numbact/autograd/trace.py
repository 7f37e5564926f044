"""Tracing: values that record how they were computed.

Each tape is a `Trace`, and a tape that is entered later is nested inside the earlier ones. A value
that several tapes watch has one wrapper for each, and the innermost tape's wrapper is on the
outside. `apply` removes that wrapper and calls itself. So every tape records the operation, and
none mistakes another tape's variables for its own.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, ClassVar, Literal, TypeVar, cast, overload

import numpy as np

from numbact.autograd.checksums import checksummer
from numbact.autograd.graph import Kernel, Node, NotRealError, Reads, Rule, Saved, Step
from numbact.autograd.types import Like, Operand, Value
from numbact.core.dtypes import Array, is_float
from numbact.core.operands import namespace

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from numbact.autograd.views import View

_Function = TypeVar("_Function", bound=Callable[..., object])

_NOTHING_SAVED: Saved = None, (), (), b""
_levels = count()


class Trace:
    """The state of one tape. A higher `level` is a more deeply nested tape."""

    __slots__ = ("is_live", "is_nested", "is_open", "level", "may_look_ahead", "stale")

    def __init__(self) -> None:
        self.level = next(_levels)
        self.is_open = True  # its with block, or the function being differentiated, is running
        self.is_live = True  # it still records operations
        self.is_nested = False  # it has met a value of an earlier tape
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


# Every tape is nested inside this one, which has no values.
_NO_TAPE = Trace()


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


def apply(forward: Callable[..., Value], rule: Rule | Kernel, *operands: Operand | None) -> Value:
    """Run `forward` on the plain operands, and record it on each tape that watches one."""
    values: list[Like] = [*operands]
    trace = _NO_TAPE  # the innermost so far
    positions: list[int] = []
    parents: list[Node] = []
    value: Like
    kind: Like
    for position, value in enumerate(operands):
        if not isinstance(value, Traced):
            continue
        if (value._view is not None and value._view.storage.version) or not value._trace.is_live:
            value = values[position] = current(value)
            if not isinstance(value, Traced):
                continue
        if value._trace is not trace:
            if value._trace.level < trace.level:  # it is a constant of the inner tape
                values[position], trace.is_nested = snapshot(value), True
                continue
            if positions:  # and so are all before it
                for earlier, node in zip(positions, parents, strict=True):
                    values[earlier] = snapshot(operands[earlier])
                    node.uses -= 1
                positions, parents, value._trace.is_nested = [], [], True
            trace, kind = value._trace, type(value)
        values[position] = value._inner
        positions.append(position)
        parents.append(node := value._node)
        node.uses += 1
    if not positions:
        return forward(*values)
    if trace.stale:
        refuse_stale(trace, values)
    result: Like = apply(forward, rule, *values) if trace.is_nested else forward(*values)

    saved = (
        _NOTHING_SAVED
        if rule.reads is None
        else _saved(rule.reads, values, result, positions, trace.is_nested)
    )
    step: Step = rule, tuple(positions), saved, *parents
    if type(result) is tuple and isinstance(rule, Kernel):
        several: Value = _each_result(kind, trace, result, step)
        return several
    try:
        watched: Value = kind(result, trace, Node(result, step))
    except (NotRealError, AttributeError):
        if isinstance(rule, Kernel):
            return cast("Value", result)  # a fused function may give booleans
        name = getattr(forward, "__name__", "this operation")
        dtype = getattr(result, "dtype", "object")
        raise TypeError(f"{name} gave dtype {dtype}; the tape takes real floats only") from None
    return watched


def _saved(
    reads: Reads | Literal["operands"],
    values: list[Like],
    result: Like,
    positions: list[int],
    is_nested: bool,
) -> Saved:
    y = None
    if reads != "operands":
        given = [*values, result]
        values = [None] * len(given)
        for position in reads(positions):
            values[position] = given[position]
        y = values.pop()
    # Only host arrays get a checksum. A number cannot change, and reading a device array would
    # wait for the device.
    read = (*map(plain, values), plain(y)) if is_nested else (*values, y)
    return y, tuple(values), read, checksummer()(*read)


def _each_result(
    kind: Callable[[Value, Trace, Node], object], trace: Trace, results: Sequence[Value], step: Step
) -> Like:
    wrapped: list[object] = [*results]
    for number, each in enumerate(results):
        if is_float(each.dtype):
            node = Node(each, step)
            node.number = number
            wrapped[number] = kind(each, trace, node)
    return tuple(wrapped)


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
