"""Matrix products, `einsum` and convolution, which are linear in each operand."""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numbact.autograd.graph import Rule
from numbact.autograd.operations.composition import by_formula, composed
from numbact.autograd.rules import as_array, cast, each, is_16_bit, refuse, widened
from numbact.autograd.trace import apply, implements, plain, snapshot
from numbact.autograd.types import Gradients, Like, Value
from numbact.autograd.unused import may_have_nan
from numbact.autograd.views import apply_view
from numbact.core.operands import namespace

Product = Callable[..., Like]

# Below this, finding a good order for an einsum takes longer than the einsum.
_WORTH_PLANNING = 1 << 13


def _of_gradient(product: Product, g: Like, *others: Like) -> Like:
    """`product(g, *others)`, where an inf or a NaN counts only if it meets a g other than 0."""
    part = product(g, *others)
    if namespace(plain(part)) is not np or not may_have_nan(part) or not np.isnan(part).any():
        return part
    are_finite = [np.isfinite(other) for other in others]
    finite = [np.where(mask, other, 0) for mask, other in zip(are_finite, others, strict=True)]
    used, ones = np.float64(g != 0), [np.ones(mask.shape) for mask in are_finite]
    is_reached = product(used, *ones) != product(used, *map(np.float64, are_finite))
    return np.where(is_reached, part, product(g, *finite))


def _in_float32(function: Product, *arrays: Like) -> Like:
    """A product of 16-bit arrays accumulates in float32, and rounds once."""
    if not any(map(is_16_bit, arrays)):
        return function(*arrays)
    dtype = reduce(
        lambda a, b: np.multiply.resolve_dtypes((a, b, None))[-1], (a.dtype for a in arrays)
    )
    return cast(function(*map(widened, arrays)), dtype)


def _left_gradient(g: Like, b: Like) -> Like:
    if b.ndim == 1:
        return _of_gradient(np.multiply, g[..., None], b)
    return _of_gradient(np.matmul, g, b.swapaxes(-1, -2))


def _right_gradient(g: Like, a: Like, is_vector: bool, is_stack: bool) -> Like:
    if not is_stack and a.ndim > 2:  # one large product, and no sum over a stack of them
        rows = math.prod(a.shape[:-1])
        a, g = a.reshape(rows, a.shape[-1]), g.reshape(rows, *g.shape[a.ndim - 1 :])
    if a.ndim == 1:
        return _of_gradient(np.multiply, g, a if is_vector else a[:, None])
    return _of_gradient(lambda g, a: a.swapaxes(-1, -2) @ g, g, a)


_MATRIX_RULES = {
    rank: each(
        _left_gradient,
        lambda g, a, *, rank=rank: _right_gradient(g, a, rank == 1, rank > 2),
        is_elementwise=False,
    )
    for rank in (1, 2, 3)
}
_matrix_product = partial(_in_float32, np.matmul)


@implements(np.matmul, np.linalg.matmul)
def matmul(a: Like, b: Like) -> Value:
    a, b = as_array(a), as_array(b)
    if a.ndim == 1 and b.ndim > 2:
        return snapshot(matmul(a[None], b)[..., 0, :])  # NumPy's result is not a view
    return apply(_matrix_product, _MATRIX_RULES[min(max(b.ndim, 1), 3)], a, b)


@implements(np.dot)
def dot(a: Like, b: Like, out: object = None) -> Like:
    refuse("dot", out=out)
    a, b = as_array(a), as_array(b)
    if a.ndim == 0 or b.ndim == 0:
        return (a * b).copy("C" if a.ndim + b.ndim == 2 else "K")  # the layout of NumPy's result
    return (
        matmul(a, b) if b.ndim <= 2 else by_formula(np.dot, partial(tensordot, axes=(-1, -2)), a, b)
    )


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Like, b: Like, axes: Like = 2) -> Like:
    a, b = as_array(a), as_array(b)
    pair = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = (normalize_axis_tuple(own, x.ndim) for own, x in zip(pair, (a, b), strict=True))
    if (lengths := [a.shape[n] for n in left]) != [b.shape[n] for n in right]:
        raise ValueError(f"tensordot cannot sum axes {left} of {a.shape} with {right} of {b.shape}")
    rows, columns = (
        [n for n in range(x.ndim) if n not in own] for x, own in ((a, left), (b, right))
    )
    front, back, inner = (
        [a.shape[n] for n in rows],
        [b.shape[n] for n in columns],
        math.prod(lengths),
    )
    first = a.transpose([*rows, *left]).reshape(math.prod(front), inner)
    second = b.transpose([*right, *columns]).reshape(inner, math.prod(back))
    return snapshot(matmul(first, second).reshape([*front, *back]))


@implements(np.outer, np.linalg.outer)
def outer(a: Like, b: Like, out: object = None) -> Like:
    refuse("outer", out=out)
    return as_array(a).ravel()[:, None] * as_array(b).ravel()


@composed(np.inner)
def _inner(a: Like, b: Like) -> Like:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else np.multiply(a, b)


composed(np.vdot)(lambda a, b: np.ravel(a) @ np.ravel(b))
composed(np.linalg.multi_dot)(lambda arrays: reduce(matmul, arrays))


@composed(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Like, b: Like, axis: int = -1) -> Like:
    return (np.moveaxis(as_array(a), axis, -1) * np.moveaxis(as_array(b), axis, -1)).sum(-1)


if hasattr(np, "matvec"):  # from NumPy 2.2
    composed(np.matvec)(lambda a, b: matmul(a, as_array(b)[..., None]))
    composed(np.vecmat)(lambda a, b: matmul(as_array(a)[..., None, :], b))


@composed(np.kron)
def _kron(a: Like, b: Like) -> Like:
    ndim = max(np.ndim(a), np.ndim(b))
    first, second = ((1,) * (ndim - np.ndim(x)) + np.shape(x) for x in (a, b))
    a = np.reshape(a, [n for length in first for n in (length, 1)])
    return a * np.reshape(b, [n for length in second for n in (1, length)])


@composed(np.cross, np.linalg.cross)
def _cross(a: Like, b: Like, axis: int = -1) -> Like:
    a, b = (np.moveaxis(as_array(x), axis, -1) for x in (a, b))
    refuse("cross", length=None if a.shape[-1] == b.shape[-1] == 3 else 2)
    following, last = [1, 2, 0], [2, 0, 1]
    return np.moveaxis(
        a[..., following] * b[..., last] - a[..., last] * b[..., following], -1, axis
    )


def _subscripts(arguments: Sequence[Like]) -> tuple[str, list[Like]]:
    """From either of einsum's two forms."""
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), [*map(as_array, arguments[1:])]
    letters = string.ascii_uppercase + string.ascii_lowercase
    lists = [*arguments[1::2], *arguments[len(arguments) // 2 * 2 :]]
    terms = ["".join("..." if n is ... else letters[n] for n in own) for own in lists]
    arrays = [*map(as_array, arguments[: len(arguments) // 2 * 2 : 2])]
    return "->".join([",".join(terms[: len(arrays)]), *terms[len(arrays) :]]), arrays


def _explicit(text: str, ranks: Sequence[int]) -> tuple[list[str], str, str]:
    """(a letter for each axis of each operand, the same for the result, the unused letters)."""
    inputs, arrow, output = text.partition("->")
    terms, spare = inputs.split(","), "".join(c for c in string.ascii_letters if c not in text)
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    shared = spare[: max(counts)]
    terms = [
        t.replace("...", shared[len(shared) - n :]) for t, n in zip(terms, counts, strict=True)
    ]
    return terms, output.replace("...", shared), spare[len(shared) :]


@implements(np.einsum)
def einsum(*arguments: Like, out: object = None, **options: Like) -> Value:
    refuse("einsum", out=out)
    text, arrays = _subscripts(arguments)
    shapes = [array.shape for array in arrays]

    def gradient(number: int, g: Like, operands: Sequence[Like]) -> Like:
        terms, output, spare = _explicit(text, [*map(len, shapes)])
        own, letters = terms.pop(number), ""
        others = [cast(x, g.dtype) for n, x in enumerate(operands) if n != number]
        lengths = {
            c: n
            for t, x in zip([output, *terms], [g, *others], strict=True)
            for c, n in zip(t, x.shape, strict=True)
            if n != 1
        }
        arrays, fixed = namespace(plain(g)), []
        for letter, length, unused in zip(own, shapes[number], spare, strict=False):
            if letter in letters:  # a diagonal
                terms.append(letter + unused)
                fixed.append(arrays.eye(length, dtype=g.dtype))
                letter = unused
            elif lengths.get(letter, 1) == 1 or length == 1:  # summed alone, or broadcast
                letter = unused if length == 1 else letter
                terms.append(letter)
                fixed.append(arrays.ones(length, g.dtype))
            letters += letter
        is_large = math.prod(lengths.values()) >= _WORTH_PLANNING
        spelled = f"{','.join([output, *terms])}->{letters}"
        return _of_gradient(
            lambda *v: np.einsum(spelled, *v, *fixed, optimize=is_large), g, *others
        )

    def pullback(
        g: Value, y: object, operands: Sequence[Value], watched: Sequence[int]
    ) -> Gradients:
        return [gradient(number, g, operands) for number in watched]

    def forward(*operands: Like) -> Like:
        contract = partial(np.einsum, text, **options)
        if not operands[1:] and np.may_share_memory(view := contract(*operands), *operands):
            return view
        return _in_float32(contract, *operands)

    def reads(watched: Sequence[int]) -> Sequence[int]:
        return [n for n in range(len(arrays)) if [n] != [*watched]]

    return (apply if arrays[1:] else apply_view)(forward, Rule(pullback, reads), *arrays)


def _full_convolution(a: Like, v: Like) -> Value:
    def gradient(g: Like, other: Like) -> Like:
        return _of_gradient(partial(np.convolve, mode="valid"), g, other[::-1])

    rule = each(lambda g, b: gradient(g, b), lambda g, a: gradient(g, a), is_elementwise=False)
    return apply(np.convolve, rule, a, v)


@composed(np.convolve)
def _convolve(a: Like, v: Like, mode: str = "full") -> Like:
    a, v = np.atleast_1d(as_array(a)), np.atleast_1d(as_array(v))
    mode = mode if isinstance(mode, str) else ("valid", "same", "full")[mode]
    short, long = sorted((len(a), len(v)))
    start, length = {"same": ((short - 1) // 2, long), "valid": (short - 1, long - short + 1)}.get(
        mode, (0, long + short - 1)
    )
    return _full_convolution(a, v)[start : start + length]


@composed(np.correlate)
def _correlate(a: Like, v: Like, mode: str = "valid") -> Like:
    a, v = as_array(a), as_array(v)
    return _convolve(a, v[::-1], mode) if len(a) >= len(v) else _convolve(v, a[::-1], mode)[::-1]
