"""Functions that turn a function into its derivative."""

from collections.abc import Callable, Sequence
from functools import partial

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
from numbact.autograd.types import Tree
from numbact.core.dtypes import is_float
from numbact.core.operands import checked_integer

# Not a ParamSpec: a derivative also takes lists and numbers where f is annotated to take arrays.
Function = Callable[..., object]
# (arguments, keywords) -> (f as a function of those that argnums names, those, all the others)
Chooser = Callable[[Sequence[object], Tree], tuple[Function, Tree, Tree]]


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
        if isinstance(y, list | tuple):
            is_tree &= any(isinstance(part, Traced | np.ndarray) for part in leaves(y))
        else:
            is_tree &= y is not None and not any(part is y for part in leaves(y))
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


def chosen_arguments(f: Function, argnums: int | Sequence[int]) -> Chooser:
    if not callable(f):
        raise TypeError(f"f must be a function; got {type(f).__name__}")
    numbers = [
        checked_integer("argnums", n)
        for n in (argnums if isinstance(argnums, Sequence) else [argnums])
    ]

    def choose(arguments: Sequence[object], keywords: Tree) -> tuple[Function, Tree, Tree]:
        count = len(arguments)
        positions = [number % count for number in numbers if -count <= number < count]
        if len(set(positions)) != len(numbers):
            raise ValueError(
                f"argnums must name distinct ones of the {count} positional arguments; "
                f"got {argnums}"
            )

        def of_chosen(*watched: object) -> object:
            given = dict(enumerate(arguments)) | dict(zip(positions, watched, strict=True))
            return f(*given.values(), **keywords)

        others = [keywords, *(each for n, each in enumerate(arguments) if n not in positions)]
        return of_chosen, tuple([arguments[n] for n in positions]), others

    return choose


def _differentiator(
    f: Function, argnums: int | Sequence[int], grad: float | None, has_aux: bool = False
) -> Callable[..., tuple[Tree, Tree]]:
    choose, several = chosen_arguments(f, argnums), isinstance(argnums, Sequence)

    def value_and_gradient(*arguments: object, **keywords: object) -> tuple[Tree, Tree]:
        function, chosen, others = choose(arguments, keywords)
        aux: list[Tree] = []
        if has_aux:
            function = partial(_without_aux, function, aux)
        y, (output,), watched = _record(function, chosen, others)
        if grad is None and y.shape:
            raise ValueError(
                f"f must return a scalar; got shape {y.shape}: "
                "sum it, or use elementwise_grad or vjp"
            )
        seeds = [(output, recording.seed_for(y, grad))]
        gradients = recording.gradients(seeds, watched, release=True)
        value = (y, map_leaves(_released, *aux)) if aux else y
        return value, (gradients if several else gradients[0])

    return value_and_gradient


def _without_aux(f: Function, aux: list[Tree], *arguments: object) -> object:
    if not isinstance(result := f(*arguments), tuple | list) or len(result) != 2:
        raise TypeError(
            f"with has_aux, f must return a pair, (y, aux); got {type(result).__name__}"
        )
    aux.append(result[1])
    return result[0]


def _released(value: Tree) -> Tree:
    """Without the wrappers of finished tapes. What has no axes becomes a scalar."""
    if not isinstance(value, Traced):
        return value
    value = snapshot(current(value))
    return value if value.shape or not isinstance(plain(value), np.ndarray) else value[()]


def value_and_grad(
    f: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Tree, Tree]]:
    """The function that gives (f's scalar value, its gradient), as SciPy's `jac=True` takes it.

    With `has_aux`, f returns (y, aux), and the function gives ((y, aux), the gradient).

    >>> value, gradient = value_and_grad(lambda x: x * x)(3.0)
    >>> print(value, gradient)
    9.0 6.0
    """
    return _differentiator(f, argnums, None, has_aux)


def grad(
    f: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Tree]:
    """The gradient of a scalar function at argument `argnums`, or a tuple of them for several.

    An argument may be a list, tuple, dict or dataclass of arrays. Its gradient has the same
    structure. With `has_aux`, f returns (y, aux), and the function gives (the gradient, aux).

    >>> print(grad(grad(lambda x: x**3))(2.0))
    12.0
    """
    both = _differentiator(f, argnums, None, has_aux)

    def gradient(*arguments: object, **keywords: object) -> Tree:
        value, result = both(*arguments, **keywords)
        return (result, value[1]) if has_aux else result

    return gradient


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
    return with_pullback(f, arguments)


def with_pullback(f: Function, tree: Tree, others: Tree = ()) -> tuple[Tree, Callable[..., Tree]]:
    """`vjp`, told of the arguments that f uses without their being watched."""
    y, outputs, watched = _record(f, tree, others, is_for_vjp=True)
    values, outline = leaves(y), map_leaves(lambda _: ..., y)

    def pullback(grad: object = None) -> Tree:
        seeds = [
            (output, recording.seed_for(value, own))
            for output, value, own in zip(
                outputs, values, leaves_like(outline, grad, "grad", "y"), strict=True
            )
            if own is not None or outline is ...
        ]
        return recording.gradients(seeds, watched, release=False)

    # The caller may change y, so it gets a copy, unless no step can have kept the array.
    copies = [
        value if not value.shape or (type(node) is Member and node.uses == 1) else value.copy()
        for value, node in zip(values, outputs, strict=True)
    ]
    return with_leaves(outline, copies), pullback
