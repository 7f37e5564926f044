"""Functions that turn a function into its derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from numbact.autograd.backward_pass import backward_pass
from numbact.autograd.graph import Kernel, Node
from numbact.autograd.recording import seed_for, unwrap_output, watch
from numbact.autograd.trace import Trace, Traced, current, plain, refuse_stale, snapshot
from numbact.autograd.trees import LEAF, Outline, flattened, leaves, map_leaves
from numbact.autograd.types import Tree
from numbact.core.dtypes import is_float
from numbact.core.operands import checked_integer

# Not a ParamSpec: a derivative also takes lists and numbers where f is annotated to take arrays.
Function = Callable[..., object]
# (arguments, keywords) -> (f as a function of those that argnums names, those, all the others)
Chooser = Callable[[Sequence[object], Tree], tuple[Function, Tree, Tree]]

_SEQUENCES, _ARRAYS = (list, tuple), (Traced, np.ndarray)


def _record(
    f: Function, tree: Tree, others: Tree, is_for_vjp: bool
) -> tuple[list[tuple[Tree, Node | None]], Outline, Sequence[Traced], Outline]:
    """Watch `tree` and run f on it. `others` are the arguments that f uses without that.

    Gives each leaf of y with its node, y's outline, the watched leaves, and their outline.
    """
    trace = Trace()
    trace.may_look_ahead = not is_for_vjp
    try:
        given, outline = flattened(tree)
        y = f(*outline.fill(watched := watch(trace, given)))
        parts, of_y = _parts_of(y) if is_for_vjp and not isinstance(y, Traced) else ((y,), LEAF)
        outputs: list[tuple[Tree, Node | None]] = []
        for part in parts:
            if not isinstance(part, Traced) and of_y is not LEAF and _is_whole(part):
                value, node = part, None
            else:
                value, node = unwrap_output(trace, part)
            outputs.append(
                (value if type(value) is np.ndarray and value.shape else _out(value), node)
            )
        if trace.stale:
            refuse_stale(trace, leaves(others))
    finally:
        trace.finish()
    return outputs, of_y, watched, outline


def _parts_of(y: Tree) -> tuple[Sequence[Tree], Outline]:
    """A list of plain numbers is one array."""
    parts, outline = flattened(y)
    if y is not None and not isinstance(y, _SEQUENCES):
        return parts, outline
    for part in parts:
        if isinstance(part, _ARRAYS):
            return parts, outline
    return (y,), LEAF


def _is_whole(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and not is_float(value.dtype)


def _out(value: Tree) -> Tree:
    """Without the wrappers of finished tapes. What has no axes becomes a scalar."""
    value = snapshot(current(value)) if isinstance(value, Traced) else value
    return value if value.shape or not isinstance(plain(value), np.ndarray) else value[()]


@lru_cache(256)
def _positions(numbers: tuple[int, ...], count: int) -> list[int] | None:
    """Counted from the front. None unless they are distinct and in range."""
    positions = [number % count for number in numbers if -count <= number < count]
    return positions if len(set(positions)) == len(numbers) else None


def chosen_arguments(f: Function, argnums: int | Sequence[int]) -> Chooser:
    if not callable(f):
        raise TypeError(f"f must be a function; got {type(f).__name__}")
    named = argnums if isinstance(argnums, Sequence) else [argnums]
    numbers = tuple([checked_integer("argnums", n) for n in named])

    def choose(arguments: Sequence[object], keywords: Tree) -> tuple[Function, Tree, Tree]:
        if (positions := _positions(numbers, len(arguments))) is None:
            raise ValueError(
                f"argnums must name distinct ones of the {len(arguments)} positional arguments; "
                f"got {argnums}"
            )
        others, chosen = [*arguments], []
        for position in positions:
            chosen.append(others[position])
            others[position] = None

        def of_chosen(*watched: object) -> object:
            given = [*others]
            for number, position in enumerate(positions):
                given[position] = watched[number]
            return f(*given, **keywords)

        return of_chosen, tuple(chosen), (keywords, others)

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
        ((y, output),), _, watched, outline = _record(function, chosen, others, False)
        if grad is None and y.shape:
            raise ValueError(
                f"f must return a scalar; got shape {y.shape}: "
                "sum it, or use elementwise_grad or vjp"
            )
        seeds = [(output, seed_for(y, grad))] if output else []
        gradients = outline.fill(backward_pass(seeds, watched, True))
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
    return _out(value) if isinstance(value, Traced) else value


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
    outputs, of_y, watched, outline = _record(f, tree, others, True)

    def pullback(grad: object = None) -> Tree:
        seeds = []
        for number, own in enumerate(of_y.leaves_of(grad, "grad", "y")):
            if own is not None or of_y is LEAF:
                value, node = outputs[number]
                seed = seed_for(value, own)
                if node is not None:
                    seeds.append((node, seed))
        return outline.fill(backward_pass(seeds, watched, False))

    # The caller may change y, so it gets a copy, unless no step can have kept the array.
    values = []
    for value, node in outputs:
        is_fresh = (
            node is not None and node.uses == 1 and node.step and isinstance(node.step[0], Kernel)
        )
        values.append(value if is_fresh or not value.shape else value.copy())
    return of_y.fill(values), pullback
