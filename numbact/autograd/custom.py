"""Users' own operations."""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from numbers import Real
from typing import Any

import numpy as np

from numbact.autograd.checksums import checksum, verify
from numbact.autograd.constants import labels_of, refuse_unknown
from numbact.autograd.recording import as_real
from numbact.autograd.rules import cast
from numbact.autograd.trace import Rule, Traced, apply, current, overlap, plain, snapshot
from numbact.autograd.trees import leaves
from numbact.autograd.views import share
from numbact.operands import broadcasts_to, namespace


def primitive(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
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
    def differentiable(*inputs: Any, **keywords: Any) -> Any:
        nested = [keywords, *(each for each in inputs if isinstance(each, list | tuple | dict))]
        if any(map(_is_watched, leaves(nested))):
            raise TypeError(
                f"{name} takes watched values only as positional arguments of their own"
            )
        if not any(map(_is_watched, inputs)):
            return forward(*map(current, inputs), **keywords)

        # Before the forward runs, because it may write to its own inputs.
        checksums = [(each, checksum(np.asarray(each))) for each in _data([inputs, keywords])]
        labels = None

        def run(*arrays: Any) -> Any:
            nonlocal labels
            result = forward(*arrays, **keywords)
            if isinstance(result, tuple):
                raise TypeError(f"{name} must return one array; got a tuple")
            if _is_watched(result):
                raise TypeError(f"{name} used a watched value that is not one of its inputs")
            array = as_real(f"the result of {name}", result)
            refuse_unknown(result)
            labels = labels_of(result)
            return array

        def pullback(g: Any, y: Any, operands: Sequence[Any], positions: Sequence[int]) -> Any:
            for value, expected in checksums:
                verify(value, expected)
            own = (snapshot(current(each)) for each in operands)
            parts = _one_for_each(
                name, backward(_dense(cast(g, dtype)), *own, **keywords), len(operands)
            )
            return [_fitting(name, parts[each], operands[each], g) for each in positions]

        y = apply(run, Rule(pullback), *inputs)
        dtype, y._labels = y.dtype, labels
        for each in inputs:
            if overlap(plain(y), plain(each)):  # the forward returned an input, or a view of one
                share(y._trace, y, each)
        return y

    return differentiable


def _data(tree: Any) -> Iterator[Any]:
    """The arrays on the host, and the lists of numbers, that a backward may read."""
    if isinstance(tree, list) and tree and all(isinstance(item, Real) for item in tree):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _data(item)
    elif isinstance(array := plain(tree), np.ndarray) or labels_of(array) is not None:
        yield array


def _is_watched(value: Any) -> bool:
    return isinstance(current(value), Traced)


def _dense(grad: Any) -> Any:
    """The sweep shares gradients and passes broadcast views. A user's code gets one of its own."""
    return grad.copy() if _is_watched(grad) else namespace(grad).array(grad, order="C")


def _one_for_each(name: str, given: Any, count: int) -> Sequence[Any]:
    parts = given if isinstance(given, tuple) else (given,)
    if len(parts) != count:
        raise ValueError(
            f"the backward of {name} must return a tuple of {count}, one for each input; "
            f"got {len(parts)}"
        )
    if given is None:
        raise TypeError(f"the backward of {name} must return a gradient; got None")
    return parts


def _fitting(name: str, part: Any, operand: Any, y: Any) -> Any:
    if part is None:
        return None
    part = as_real(f"a gradient from the backward of {name}", part)
    is_broadcast = part.shape == y.shape and broadcasts_to(operand.shape, y.shape)
    if part.shape != operand.shape and not is_broadcast:
        raise ValueError(
            f"the backward of {name} must return a gradient of its input's shape, "
            f"{operand.shape}; got {part.shape}"
        )
    # As a view, so that the sweep copies it before handing it out: it may be one of the inputs.
    return part[...]
