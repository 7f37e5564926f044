"""Forward mode and whole matrices of derivatives, all from `vjp`.

A pullback is linear in its gradient. So the pullback of a pullback is the Jacobian itself.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from numbact.autograd.recording import as_real
from numbact.autograd.rules import cast
from numbact.autograd.trace import plain
from numbact.autograd.transforms import Function, chosen_arguments, grad, vjp, with_pullback
from numbact.autograd.trees import flattened, leaves, map_leaves, with_leaves
from numbact.autograd.types import Like, Tree
from numbact.core.dtypes import format_for, is_float
from numbact.core.operands import namespace


def _irregular(like: Like) -> Like:
    """A gradient that cancels to 0 nowhere, as its product with an infinite slope would be 0."""
    numbers = np.random.default_rng(0).uniform(1, 2, like.shape)
    return namespace(like).asarray(numbers.astype(like.dtype))


def _pushforward(y: Tree, pullback: Callable[..., Tree]) -> Callable[[list[Like]], list[Like]]:
    """From a tangent, or None, for each leaf of the arguments, to one for each leaf of y."""
    parts = leaves(y)
    floats = [number for number, each in enumerate(parts) if is_float(each.dtype)]

    def gradients(*given: Like) -> dict[int, Like]:
        seeds = dict(zip(floats, given, strict=True))
        return dict(enumerate(leaves(pullback(with_leaves(y, map(seeds.get, range(len(parts))))))))

    _, transposed = vjp(gradients, *(_irregular(plain(parts[n])) for n in floats))

    def push(tangents: list[Like]) -> list[Like]:
        changes = dict(zip(floats, transposed(dict(enumerate(tangents))), strict=True))
        return [changes.get(number) for number in range(len(parts))]

    return push


def jvp(f: Function, arguments: Sequence[object], tangents: Sequence[object]) -> tuple[Tree, Tree]:
    """(y, the change of y) for y = f(*arguments), where the arguments change by `tangents`.

    >>> y, change = jvp(lambda a, b: a * b, (2.0, 3.0), (1.0, 0.5))
    >>> print(y, change)
    6.0 4.0
    """
    if not isinstance(arguments, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("arguments and tangents must be tuples, with an item for each argument")
    inputs, outline = flattened(tuple(arguments))
    given = [*outline.leaves_of(tuple(tangents), "tangents", "the arguments")]
    for tangent, x in zip(given, inputs, strict=True):
        if tangent is not None and np.shape(tangent) != np.shape(x):
            raise ValueError(
                f"a tangent must have its argument's shape, {np.shape(x)}; got {np.shape(tangent)}"
            )
    y, pullback = vjp(f, *arguments)
    return y, with_leaves(y, _pushforward(y, pullback)(given))


def _units(like: Like) -> Iterator[Like]:
    """Arrays that are 1 at one element, in C order."""
    arrays, size = namespace(plain(like)), math.prod(like.shape)
    return ((arrays.arange(size) == n).astype(like.dtype).reshape(like.shape) for n in range(size))


def _joined(parts: list[Like], axis: int, y: Like, x: Like) -> Like:
    dtype = np.promote_types(*(format_for(each.dtype).compute for each in (x, y)))
    dtype = x.dtype if x.dtype == y.dtype else dtype
    if not parts:
        return np.zeros(y.shape + x.shape, dtype)
    return cast(np.stack(parts, axis), dtype).reshape(y.shape + x.shape)[()]


def jacobian(f: Function, argnums: int | Sequence[int] = 0) -> Callable[..., Tree]:
    """The function that gives f's Jacobian, of shape y.shape + x.shape.

    It takes about min(y.size, x.size) passes, and fits SciPy's `least_squares(jac=)`.

    >>> jacobian(lambda x: x * x.sum())(np.array([1.0, 2.0]))
    array([[4., 1.],
           [2., 5.]])
    """
    choose = chosen_arguments(f, argnums)

    def evaluate(*arguments: object, **keywords: object) -> Tree:
        function, chosen, others = choose(arguments, keywords)
        y, pullback = with_pullback(function, chosen, others)
        if not hasattr(y, "shape"):
            raise TypeError(f"f must return one array; got {type(y).__name__}: join its parts")
        inputs = [as_real("an argument", each) for each in leaves(chosen)]
        blocks = None
        if sum(each.size for each in inputs) < y.size:
            blocks = _by_columns(y, pullback, inputs)
        if blocks is None:
            rows = [leaves(pullback(unit)) for unit in _units(y)]
            blocks = [_joined([row[n] for row in rows], 0, y, x) for n, x in enumerate(inputs)]
        result = with_leaves(chosen, blocks)
        return result if isinstance(argnums, Sequence) else result[0]

    return evaluate


def _by_columns(y: Like, pullback: Callable[..., Tree], inputs: list[Like]) -> list[Like] | None:
    """None if the tape cannot follow the backward of one of the user's primitives."""
    try:
        push = _pushforward(y, pullback)
    except (TypeError, AttributeError, ValueError):
        return None

    def column(number: int, unit: Like) -> Like:
        return push([unit if n == number else None for n in range(len(inputs))])[0]

    return [_joined([column(n, u) for u in _units(x)], -1, y, x) for n, x in enumerate(inputs)]


def hessian(f: Function, argnums: int = 0) -> Callable[..., Tree]:
    """The function that gives a scalar f's Hessian, of shape x.shape + x.shape.

    It fits SciPy's `minimize(hess=)`. x is one array: `flatten` makes one of several.

    >>> hessian(lambda x: x[0] * x[1] ** 2)(np.array([1.0, 3.0]))
    array([[0., 6.],
           [6., 2.]])
    """
    if isinstance(argnums, Sequence):
        raise TypeError(f"argnums must be one integer; got {argnums}: use numbact.flatten")
    gradient = grad(f, argnums)

    def as_one_array(*arguments: object, **keywords: object) -> Tree:
        if not hasattr(result := gradient(*arguments, **keywords), "shape"):
            raise TypeError(
                f"hessian takes one array; got {type(result).__name__}: "
                "use np.array, or numbact.flatten"
            )
        return result

    return jacobian(as_one_array, argnums)


def hvp(f: Function) -> Callable[..., Tree]:
    """`h(x, v, *args)`: a scalar f's Hessian times v, as SciPy's `minimize(hessp=)` takes it.

    >>> hvp(lambda x: x[0] * x[1] ** 2)(np.array([1.0, 3.0]), np.array([1.0, 0.0]))
    array([0., 6.])
    """
    gradient = grad(f)

    def product(x: Tree, v: Tree, *arguments: object, **keywords: object) -> Tree:
        def by_leaf(x: Tree) -> dict[int, Like]:
            return dict(enumerate(leaves(gradient(x, *arguments, **keywords))))

        return vjp(by_leaf, x)[1](dict(enumerate(flattened(x)[1].leaves_of(v, "v", "x"))))[0]

    return product


def flatten(tree: Tree) -> tuple[Like, Callable[[Like], Tree]]:
    """(vector, unflatten): all the leaves as one vector, and the way back, watched or not.

    >>> vector, unflatten = flatten({"w": np.eye(2), "b": 5.0})
    >>> vector, unflatten(2 * vector)["w"].tolist()
    (array([1., 0., 0., 1., 5.]), [[2.0, 0.0], [0.0, 2.0]])
    """
    parts, outline = [as_real("a leaf", each) for each in leaves(tree)], map_leaves(id, tree)
    kinds = [(each.shape, each.dtype) for each in parts]
    dtypes = {dtype for _, dtype in kinds} or {np.dtype(float)}
    common = np.result_type(*(format_for(d).compute if len(dtypes) > 1 else d for d in dtypes))
    edges = np.cumsum([0, *(each.size for each in parts)]).tolist()

    def unflatten(vector: Like) -> Tree:
        if (vector := as_real("vector", vector)).shape != (edges[-1],):
            raise ValueError(f"vector must have shape ({edges[-1]},); got {vector.shape}")
        # A wider vector, such as SciPy's or gradcheck's, keeps its digits.
        return with_leaves(
            outline,
            (
                vector[start:end]
                .reshape(shape)
                .astype(own if vector.dtype == common else vector.dtype)[()]
                for start, end, (shape, own) in zip(edges, edges[1:], kinds, strict=False)
            ),
        )

    vector = np.concatenate([cast(p, common).ravel() for p in parts] or [np.empty(0)])
    return vector, unflatten
