"""Functions that turn a function into its derivative."""

from collections.abc import Callable, Sequence

import numpy as np

from numbact.autograd import recording
from numbact.autograd.trace import (
    Member,
    Node,
    Trace,
    Traced,
    current,
    plain,
    refuse_stale,
    snapshot,
)
from numbact.autograd.trees import leaves, leaves_like, map_leaves, with_leaves
from numbact.autograd.types import Tree, Value
from numbact.core.dtypes import is_float
from numbact.core.operands import checked_integer

# Not a ParamSpec: a derivative also takes lists and numbers where f is annotated to take arrays.
Function = Callable[..., object]


def _record(
    f: Function, tree: Tree, others: Tree = (), *, is_for_vjp: bool = False
) -> tuple[Tree, list[Node | None], Tree]:
    """Watch `tree` and run f on it. Returns y, the node of each of its leaves and the watched tree.

    `others` are the arguments that f uses without their being watched.
    """
    trace = Trace()
    trace.may_look_ahead = not is_for_vjp
    try:
        watched = recording.watch(trace, tree)
        # Pass f copies of the lists and dicts, because it may change them.
        y = f(*map_leaves(lambda leaf: leaf, watched))
        # A list of plain numbers is one array.
        is_tree = is_for_vjp and not isinstance(y, Traced)
        is_tree = is_tree and (isinstance(y, dict) or any(isinstance(p, Traced) for p in leaves(y)))
        outputs: list[tuple[Tree, Node | None]] = [
            (part, None)
            if is_tree and isinstance(part, np.ndarray | np.generic) and not is_float(part.dtype)
            else recording.unwrap_output(trace, part)
            for part in (leaves(y) if is_tree else [y])
        ]
        if trace.stale:
            refuse_stale(trace, leaves(others))
    finally:
        trace.finish()
    values, nodes = [], []
    for value, node in outputs:
        value = snapshot(current(value)) if isinstance(value, Traced) else value
        values.append(
            value if value.shape or not isinstance(plain(value), np.ndarray) else value[()]
        )
        nodes.append(node)
    return with_leaves(y, values) if is_tree else values[0], nodes, watched


def _differentiator(
    f: Function, argnums: int | Sequence[int], grad: float | None
) -> Callable[..., tuple[Value, Tree]]:
    if not callable(f):
        raise TypeError(f"f must be a function; got {type(f).__name__}")
    several = isinstance(argnums, Sequence)
    numbers = [
        checked_integer("argnums", n)
        for n in (argnums if isinstance(argnums, Sequence) else [argnums])
    ]

    def value_and_gradient(*arguments: object, **keywords: object) -> tuple[Value, Tree]:
        count = len(arguments)
        positions = [number % count for number in numbers if -count <= number < count]
        if len(set(positions)) != len(numbers):
            raise ValueError(
                f"argnums must name distinct ones of the {count} positional arguments; "
                f"got {argnums}"
            )

        def with_watched(*watched: object) -> object:
            given = dict(enumerate(arguments)) | dict(zip(positions, watched, strict=True))
            return f(*given.values(), **keywords)

        others = [keywords, *(each for n, each in enumerate(arguments) if n not in positions)]
        chosen = tuple([arguments[n] for n in positions])
        y, (output,), watched = _record(with_watched, chosen, others)
        if grad is None and y.shape:
            raise ValueError(
                f"f must return a scalar; got shape {y.shape}: "
                "sum it, or use elementwise_grad or vjp"
            )
        gradients = recording.gradients(
            [(output, recording.seed_for(y, grad))], watched, release=True
        )
        return y, gradients if several else gradients[0]

    return value_and_gradient


def value_and_grad(
    f: Function, argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Tree, Tree]]:
    """The function that gives (f's scalar value, its gradient), as SciPy's `jac=True` takes it.

    >>> value, gradient = value_and_grad(lambda x: x * x)(3.0)
    >>> print(value, gradient)
    9.0 6.0
    """
    return _differentiator(f, argnums, None)


def grad(f: Function, argnums: int | Sequence[int] = 0) -> Callable[..., Tree]:
    """The gradient of a scalar function at argument `argnums`, or a tuple of them for several.

    An argument may be a list, tuple or dict of arrays. Its gradient has the same structure.

    >>> print(grad(grad(lambda x: x**3))(2.0))
    12.0
    """
    both = _differentiator(f, argnums, None)
    return lambda *arguments, **keywords: both(*arguments, **keywords)[1]


def elementwise_grad(f: Function, argnums: int | Sequence[int] = 0) -> Callable[..., Tree]:
    """The gradient of the sum of f's results: for an elementwise f, its slope at each element.

    >>> elementwise_grad(hardswish)(np.array([-3.0, 0.0, 3.0]))
    array([0. , 0.5, 1. ])
    """
    both = _differentiator(f, argnums, 1.0)
    return lambda *arguments, **keywords: both(*arguments, **keywords)[1]


def vjp(f: Function, *arguments: object) -> tuple[Tree, Callable[..., Tree]]:
    """(y, pullback) for y = f(*arguments).

    `pullback(grad)` gives a tuple with a gradient for each argument, and can be called again.
    Where y is a list, tuple or dict, `grad` has its structure, with None for a part that has none.

    >>> y, pullback = vjp(relu, np.array([-1.0, 2.0]))
    >>> pullback(np.array([5.0, 7.0]))
    (array([0., 7.]),)
    """
    y, outputs, watched = _record(f, arguments, is_for_vjp=True)
    values, outline = leaves(y), map_leaves(lambda _: None, y)

    def pullback(grad: object = None) -> Tree:
        seeds = [
            (output, recording.seed_for(value, own))
            for output, value, own in zip(outputs, values, leaves_like(outline, grad), strict=True)
            if own is not None or outline is None
        ]
        return recording.gradients(seeds, watched, release=False)

    # The caller may change y, so it gets a copy, unless no step can have kept the array.
    copies = [
        value if not value.shape or (type(node) is Member and node.uses == 1) else value.copy()
        for value, node in zip(values, outputs, strict=True)
    ]
    return with_leaves(outline, copies), pullback
