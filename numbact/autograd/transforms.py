"""Functions that turn a function into its derivative."""

from collections.abc import Callable, Sequence

import numpy as np

from numbact.autograd import recording
from numbact.autograd.trace import Node, Trace, current, plain, refuse_stale, snapshot
from numbact.autograd.trees import leaves, map_leaves
from numbact.autograd.types import Tree, Value
from numbact.core.operands import checked_integer

# Not a ParamSpec: a derivative also takes lists and numbers where f is annotated to take arrays.
Function = Callable[..., object]


def _record(f: Function, tree: Tree, others: Tree = ()) -> tuple[Value, Node | None, Tree]:
    """Watch `tree` and run f on it. Returns y, its node and the watched tree.

    `others` are the arguments that f uses without their being watched.
    """
    trace = Trace()
    try:
        watched = recording.watch(trace, tree)
        # Pass f copies of the lists and dicts, because it may change them.
        y, output = recording.unwrap_output(trace, f(*map_leaves(lambda leaf: leaf, watched)))
        if trace.stale:
            refuse_stale(trace, leaves(others))
    finally:
        trace.finish()
    y = snapshot(current(y))
    return y[()] if isinstance(plain(y), np.ndarray) and not y.shape else y, output, watched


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
        y, output, watched = _record(with_watched, tuple(arguments[n] for n in positions), others)
        if grad is None and y.shape:
            raise ValueError(
                f"f must return a scalar; got shape {y.shape}: "
                "sum it, or use elementwise_grad or vjp"
            )
        gradients = recording.gradients(output, recording.seed_for(y, grad), watched, release=True)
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

    >>> y, pullback = vjp(relu, np.array([-1.0, 2.0]))
    >>> pullback(np.array([5.0, 7.0]))
    (array([0., 7.]),)
    """
    y, output, watched = _record(f, arguments)

    def pullback(grad: object = None) -> Tree:
        return recording.gradients(output, recording.seed_for(y, grad), watched, release=False)

    # Return a copy, because the pullback needs y and the caller may change it.
    return y.copy() if y.shape else y, pullback
