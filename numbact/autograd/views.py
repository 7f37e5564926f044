"""Track which watched values would share memory in NumPy, so that in-place updates reach them.

The tape never writes to an array that it has handed out or been given. An in-place update gives a
`Storage` a new value, and each of its views is recomputed from that value when it is next read.

A loop that assigns rows would then copy the whole array for each. So a copy that an assignment has
made is private, and later ones write into it. Views of it are read as copies, which keeps it
private until it is read whole.
"""

from collections.abc import Callable, Sequence

import numpy as np

from numbact.autograd.graph import Rule
from numbact.autograd.trace import Trace, Traced, apply, latest, plain, snapshot
from numbact.autograd.types import Like, Value
from numbact.core.dtypes import Array


class Storage:
    """The array that owns the memory."""

    __slots__ = ("aliased_on", "is_private", "value", "version")

    def __init__(self, value: Value) -> None:
        self.value, self.version, self.is_private = value, 0, False
        # The tapes on which an array that is not one of the views may share this memory.
        self.aliased_on: Sequence[Trace] = ()

    def write(self, value: Value, *, is_private: bool = False) -> None:
        for trace in self.aliased_on:
            trace.add_stale(plain(self.value))
        self.aliased_on = ()
        self.value, self.version, self.is_private = value, self.version + 1, is_private


class View:
    """How to compute a value from a storage: an operation on a parent view, or the whole array."""

    __slots__ = ("_index", "is_writable", "layout", "origin", "storage", "value", "version")

    def __init__(self, storage: Storage, layout: Array, origin: "Origin | None" = None) -> None:
        self.storage, self.origin, self.is_writable = storage, origin, True
        # An array with the strides that NumPy's would have: they decide whether a reshape copies.
        self.layout = layout
        self.value: Value  # set by `cache`, and valid while `version` is the storage's
        self.version = -1
        self._index: tuple[Array, ...] | None = None

    def cache(self, value: Value) -> None:
        self.value, self.version = value, self.storage.version

    def read(self) -> Value:
        if self.origin is None:
            self.storage.is_private = False
        view, outdated = self, []
        while view.origin is not None and view.version != self.storage.version:
            outdated.append((view, view.origin))
            view = view.origin[0]
        value = self.storage.value if view.origin is None else view.value
        for view, (parent, forward, rule) in reversed(outdated):
            view.cache(value := apply(parent.guarded(forward), rule, value))
        return value

    def is_private(self) -> bool:
        return self.origin is None and self.storage.is_private

    def guarded(self, forward: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """`forward`, with a result that later assignments in place cannot change."""
        return (lambda array: forward(array).copy("K")) if self.is_private() else forward

    def index(self) -> tuple[Array, ...]:
        """Where its elements are in the storage, as an array of positions for each axis."""
        if self._index is None:  # behind a reshape it is as large as the view
            self._index = self._traced_back()
        return self._index

    def _traced_back(self) -> tuple[Array, ...]:
        view, steps = self, []
        while view.origin is not None:
            view, forward, _ = view.origin
            steps.append(forward)
        index = np.broadcast_arrays(*np.indices(view.layout.shape, sparse=True))
        for forward in reversed(steps):
            index = tuple(map(forward, index))
        return tuple(index)


Origin = tuple[View, Callable[[Array], Array], Rule]


def view_of(value: Like) -> View:
    if value._view is None:
        storage = Storage(type(value)(value._inner, value._trace, value._node))
        storage.aliased_on = (value._trace,) if value._is_argument else ()
        value._view = View(storage, plain(value._inner))
    view: View = value._view
    return view


def is_outdated_view(value: Traced) -> bool:
    """Whether this view was recomputed after an update, so that later uses bypass its node."""
    view = value._view
    if view is None or view.origin is None:
        return False
    present = latest(value)
    return not isinstance(present, Traced) or present._node is not value._node


def is_number(value: object) -> bool:
    """Whether this would be a scalar off the tape, and so have no aliases."""
    if isinstance(value, Traced):
        return not value._node.shape and (value._is_number or is_number(plain(value)))
    return isinstance(value, float | int | np.generic)


def mark_aliased(trace: Trace, *values: object) -> None:
    """Record that these share memory, so that after one is updated, using another raises."""
    for value in values:
        if isinstance(value, Traced) and not is_number(value):
            storage = view_of(value).storage
            storage.aliased_on = [*{trace, *(each for each in storage.aliased_on if each.is_live)}]


def apply_view(
    forward: Callable[[Array], Array], rule: Rule, a: Value, *, writable: bool = True
) -> Value:
    """`apply`, for an operation whose result NumPy may leave in its operand's memory."""
    if not isinstance(a, Traced) or not a._node.shape:
        if is_number(a):
            return apply(lambda x: forward(x[()]), rule, a)
        if not isinstance(a, Traced):
            return forward(a)
    parent = a._view
    if parent is not None and parent.storage.is_private and parent.origin is None:
        result = apply(parent.guarded(forward), rule, parent.storage.value)
    else:
        result = apply(forward, rule, a)
    if not isinstance(result, Traced) or (not result._node.shape and is_number(result)):
        return result
    parent = parent or view_of(a)
    is_updated = parent.storage.version
    layout = forward(parent.layout) if is_updated else plain(result._inner)
    if np.may_share_memory(layout, parent.layout):
        view = View(parent.storage, layout, (parent, forward, rule))
        view.is_writable = writable and parent.is_writable
        if is_updated:
            view.cache(snapshot(result))
        result._view = view
    return result
