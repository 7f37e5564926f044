"""`primitive`, which puts a user's own forward and backward on the tape."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import wraps

import numpy as np

from numbact.autograd.checksums import changed, checksummer
from numbact.autograd.constants import refuse_unknown
from numbact.autograd.graph import Rule
from numbact.autograd.labels import label, labels_of
from numbact.autograd.recording import as_real
from numbact.autograd.rules import cast
from numbact.autograd.trace import Traced, apply, current, overlap, plain, snapshot
from numbact.autograd.trees import leaves
from numbact.autograd.types import Gradients, Tree, Value
from numbact.autograd.views import is_number, mark_aliased
from numbact.core.operands import broadcasts_to, namespace


def primitive(
    forward: Callable[..., object], backward: Callable[..., object]
) -> Callable[..., Tree]:
    """`forward` as a function that the tape can differentiate.

    `backward(grad, *inputs)` returns the input's gradient, or a tuple if there are several inputs,
    with None for those that have none. Keyword arguments go to both.

    >>> arctan = primitive(np.arctan, lambda grad, x: grad / (1 + x * x))
    >>> print(grad(arctan)(2.0))
    0.2
    """
    for argument, function in (("forward", forward), ("backward", backward)):
        if not callable(function):
            raise TypeError(f"{argument} must be a function; got {type(function).__name__}")
    name = getattr(forward, "__name__", "the primitive")

    @wraps(forward, updated=())
    def differentiable(*inputs: Tree, **keywords: object) -> object:
        nested = [keywords, *(each for each in inputs if isinstance(each, list | tuple | dict))]
        if any(map(_is_watched, leaves(nested))):
            raise TypeError(
                f"{name} takes watched values only as positional arguments of their own"
            )
        if not any(map(_is_watched, inputs)):
            return forward(*map(current, inputs), **keywords)

        # Take the checksums before the forward runs, because it may write to its inputs.
        checksums = _checksums([each for each in inputs if _is_watched(each)])
        raw_result = None

        def run(*arrays: object) -> Value:
            nonlocal raw_result
            raw_result = result = forward(*arrays, **keywords)
            if isinstance(result, tuple):
                raise TypeError(f"{name} must return one array; got a tuple")
            if _is_watched(result):
                raise TypeError(f"{name} used a watched value that is not one of its inputs")
            refuse_unknown(result)
            array = as_real(f"the result of {name}", result)
            return array[()] if is_number(result) else array

        def pullback(
            g: Value, y: Value, operands: Sequence[Value], positions: Sequence[int]
        ) -> Gradients:
            for value, expected in checksums:
                if checksummer()(array := np.asarray(value)) != expected:
                    raise changed([array], expected)
            copied = (constants.get(n, snapshot(current(each))) for n, each in enumerate(operands))
            given = backward(_contiguous_copy(cast(g, dtype)), *copied, **options)
            parts = _gradient_per_input(name, given, len(operands))
            return [_checked_gradient(name, parts[each], operands[each], g) for each in positions]

        y = apply(run, Rule(pullback), *inputs)
        assert isinstance(y, Traced)  # because an input is
        dtype, options = y.dtype, _copied(keywords)
        constants = {n: _copied(v) for n, v in enumerate(inputs) if not isinstance(v, Traced)}
        checksums += _checksums([constants, options])
        # The forward only saw plain arrays. Off the tape, it might have passed the inputs' pandas
        # or xarray labels on to its result.
        same_shape = [each for each in inputs if _is_watched(each) and each.shape == y.shape]
        label(
            y,
            next((each for each in (raw_result, *same_shape) if labels_of(each) is not None), None),
        )
        raw_result = None
        for each in inputs:
            if overlap(plain(y), plain(each)):  # the forward returned an input, or a view of one
                mark_aliased(y._trace, y, each)
        return y

    return differentiable


def _copied(value: Tree) -> Tree:
    """Copy nested lists, dicts and sets, but not the arrays in them."""
    if not isinstance(value, list | dict | set):
        return tuple(map(_copied, value)) if type(value) is tuple else value
    copied = copy.copy(value)
    if not isinstance(copied, set):
        for key in copied if isinstance(copied, dict) else range(len(copied)):
            copied[key] = _copied(copied[key])
    return copied


def _checksums(tree: Tree) -> list[tuple[object, bytes]]:
    """Checksums of the host arrays in `tree`, which a backward may read later."""
    arrays = [
        each
        for each in map(plain, leaves(tree))
        if isinstance(each, np.ndarray) or labels_of(each) is not None
    ]
    # The bytes of objects are addresses, which differ between conversions.
    return [(v, checksummer()(a)) for v in arrays if not (a := np.asarray(v)).dtype.hasobject]


def _is_watched(value: object) -> bool:
    return isinstance(current(value), Traced)


def _contiguous_copy(grad: Value) -> Value:
    """A copy for the user's code, because gradients may be shared or be broadcast views."""
    return grad.copy() if _is_watched(grad) else namespace(grad).array(grad, order="C")


def _gradient_per_input(name: str, given: object, count: int) -> Sequence[object]:
    parts = given if isinstance(given, tuple) else (given,)
    if len(parts) != count:
        raise ValueError(
            f"the backward of {name} must return a tuple of {count}, one for each input; "
            f"got {len(parts)}"
        )
    if given is None:
        raise TypeError(f"the backward of {name} must return a gradient; got None")
    return parts


def _checked_gradient(name: str, part: object, operand: Value, y: Value) -> Value | None:
    if part is None:
        return None
    part = as_real(f"a gradient from the backward of {name}", part)
    is_broadcast = part.shape == y.shape and broadcasts_to(operand.shape, y.shape)
    if part.shape != operand.shape and not is_broadcast:
        raise ValueError(
            f"the backward of {name} must return a gradient of its input's shape, "
            f"{operand.shape}; got {part.shape}"
        )
    # It may be one of the inputs. Return a view, which the backward pass copies before it hands it
    # to the user.
    return part[...]
