"""Functions that only rearrange, select, repeat or join elements.

One rule serves them all. Run on arrays that hold each element's position, the function itself says
where each element of its result came from.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbact.autograd.accumulation import scatter
from numbact.autograd.graph import Rule
from numbact.autograd.rules import as_array, refuse, signature, with_value
from numbact.autograd.trace import Traced, apply, implements, plain
from numbact.autograd.trees import leaves, with_leaves
from numbact.autograd.types import Gradients, Like, Value
from numbact.autograd.views import apply_view
from numbact.core.operands import namespace

Function = Callable[..., Like]

# Each function, with those of its parameters that hold elements, if not just the first.
_FUNCTIONS: dict[Function, tuple[str, ...]] = {
    **dict.fromkeys([np.flip, np.fliplr, np.flipud, np.rot90, np.roll, np.tile, np.repeat], ()),
    **dict.fromkeys([np.diag, np.diagflat, np.diagonal, np.tril, np.triu, np.resize], ()),
    **dict.fromkeys([np.hstack, np.vstack, np.dstack, np.column_stack, np.block, np.delete], ()),
    **dict.fromkeys([np.take_along_axis, np.linalg.diagonal], ()),
    np.lib.stride_tricks.sliding_window_view: (),
    np.append: ("arr", "values"),
    np.insert: ("arr", "values"),
    np.compress: ("a",),
    np.extract: ("arr",),
    np.choose: ("choices",),
    np.select: ("choicelist", "default"),
}
_PAD_MODES = "constant", "edge", "wrap", "reflect", "symmetric"
_READ_ONLY = np.diag, np.diagonal, np.linalg.diagonal, np.lib.stride_tricks.sliding_window_view
# They always give views, and so add no zeros.
_VIEWS = np.flip, np.fliplr, np.flipud, np.rot90, *_READ_ONLY[1:]


def _rearranged(function: Function, names: Sequence[str], *given: Like, **named: Like) -> Value:
    name, bound = function.__name__, signature(function).bind(*given, **named)
    keys = [key for key in names or [*bound.arguments][:1] if key in bound.arguments]
    data = {key: bound.arguments.pop(key) for key in keys}
    refuse(name, out=bound.arguments.get("out"))
    if any(isinstance(each, Traced) for each in leaves(dict(bound.arguments))):
        raise TypeError(f"the tape cannot differentiate {name} by that argument: pass its .value")
    options, parts = copy.deepcopy(bound.arguments), leaves(data)
    outline, shapes = with_leaves(data, range(len(parts))), [*map(np.shape, parts)]

    def forward(*arrays: Like, **changes: object) -> Like:
        bound.arguments = with_leaves(outline, arrays) | options | changes
        return function(*bound.args, **bound.kwargs)

    def pullback(g: Value, y: object, _: object, watched: Sequence[int]) -> Gradients:
        # Position 0 stands for the zeros that a function adds, as `np.tril` does.
        arrays, edges = namespace(plain(g)), [*accumulate(map(math.prod, shapes), initial=1)]
        numbers = [
            arrays.arange(start, end).reshape(shape)
            for start, end, shape in zip(edges, edges[1:], shapes, strict=False)
        ]
        positions = forward(*numbers, **({"dtype": None} if "dtype" in options else {}))
        # An empty list among the operands makes the positions floats.
        flat = scatter(g, (positions.astype(np.intp, copy=False),), (edges[-1],))
        return [flat[edges[n] : edges[n + 1]].reshape(shapes[n]) for n in watched]

    rule = Rule(pullback, None, None, forward if function in _VIEWS else None)
    if parts[1:]:
        return apply(forward, rule, *parts)
    return apply_view(forward, rule, parts[0], writable=function not in _READ_ONLY)


for _function, _names in _FUNCTIONS.items():
    implements(_function)(partial(_rearranged, _function, _names))


@implements(np.pad)
def pad(array: Value, pad_width: Like, mode: Like = "constant", **options: Like) -> Value:
    if mode not in _PAD_MODES or options.get("reflect_type", "even") != "even":
        raise TypeError(
            f"the tape differentiates pad with mode={', '.join(map(repr, _PAD_MODES))}, "
            "and with even reflections only"
        )
    width = copy.deepcopy(pad_width)

    def pad(array: Like, mode: Like = mode) -> Like:
        return np.pad(array, width, mode)

    padded = _rearranged(pad, (), array)
    if (fill := options.get("constant_values")) is None:
        return padded
    is_inside = np.pad(np.ones(array.shape, bool), width)
    border: Like = (
        fill
        if plain(fill) is not fill and not fill.ndim
        else np.pad(plain(array), width, **options)
    )
    return np.where(is_inside, padded, border).astype(array.dtype)


@implements(np.take)
def take(
    a: Like, indices: Like, axis: int | None = None, out: Like = None, mode: Like = "raise"
) -> Like:
    refuse("take", out=out)
    a = a.ravel() if axis is None else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    if mode != "raise" or np.asarray(indices).dtype.kind not in "iu":
        indices = np.take(np.arange(a.shape[axis]), indices, mode=mode)
    taken = a[*[slice(None)] * axis, np.asarray(indices)]
    return taken if plain(taken).flags.c_contiguous else taken.copy()


@implements(np.sort)
def sort(a: Like, axis: int | None = -1, *arguments: Like, **options: Like) -> Like:
    chosen = np.take_along_axis(a, np.argsort(a, axis, *arguments, **options), axis)
    return with_value(chosen, np.sort(plain(a), axis, *arguments, **options))  # for its layout


@implements(np.partition)
def partition(a: Like, kth: Like, axis: int | None = -1, **options: Like) -> Like:
    """`np.argpartition` gives another order, so elements are matched by their ranks."""
    exact = np.partition(plain(a), kth, axis, **options)
    ranks = np.argsort(np.argsort(exact, axis), axis)
    return with_value(np.take_along_axis(sort(a, axis), ranks, axis), exact)


@implements(np.fill_diagonal)
def fill_diagonal(a: Like, val: Like, wrap: bool = False) -> None:
    refuse("fill_diagonal", wrap=wrap or None)
    count = min(a.shape)
    a[*[np.arange(count)] * a.ndim] = np.resize(as_array(val), count)


def _splitting(function: Function, axis_of: Callable[[int], int] | None = None) -> None:
    @implements(function)
    def split(ary: Value, indices_or_sections: Like, axis: int = 0) -> list[Value]:
        function(plain(ary), indices_or_sections, *([] if axis_of else [axis]))  # NumPy's errors
        axis = normalize_axis_index(axis_of(ary.ndim) if axis_of else axis, ary.ndim)
        parts = np.array_split(np.arange(ary.shape[axis]), indices_or_sections)
        spans = (slice(part[0], part[-1] + 1) if part.size else slice(0) for part in parts)
        return [ary[*[slice(None)] * axis, span] for span in spans]


_splitting(np.split)
_splitting(np.array_split)
_splitting(np.vsplit, lambda _: 0)
_splitting(np.hsplit, lambda ndim: min(1, ndim - 1))
_splitting(np.dsplit, lambda _: 2)


@implements(np.broadcast_arrays)
def broadcast_arrays(*arrays: Like, subok: bool = False) -> tuple[Value, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(
        as_array(each) if shape and np.shape(each) == shape else np.broadcast_to(each, shape)
        for each in arrays
    )


@implements(np.meshgrid)
def meshgrid(*xi: Like, copy: bool = True, sparse: bool = False, **options: Like) -> Like:
    vectors = [*map(as_array, xi)]
    models = np.meshgrid(*map(plain, vectors), sparse=True, **options)
    lines = [each.reshape(model.shape) for each, model in zip(vectors, models, strict=True)]
    grids = lines if sparse else np.broadcast_arrays(*lines)
    return tuple(each.copy() if copy else each for each in grids)


if hasattr(np, "unstack"):  # from NumPy 2.1
    implements(np.unstack)(lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)))
